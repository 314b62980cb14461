"""Revocations. One of a subject or agent ends the present credentials; the others are for good."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from tenants.actions.agents import retire_keys
from tenants.actions.editing import Edit, append_revocation, editing
from tenants.actions.keys import find_agent
from tenants.keys import AGENT_KEY_PREFIX, REST_KEY_PREFIX
from tenants.models import AgentKey, Revocation, Tenant, revocable_name, subject_key
from tenants.roles import Actor
from tenants.validators import validate_identifier, validate_printable

Kind = Revocation.Kind
TARGETS = (Kind.KEY, Kind.TOKEN, Kind.INSTANCE, Kind.SUBJECT, Kind.AGENT)
# Whoever presents a credential may end it, and does nothing else as this actor.
_HOLDER = Actor.operator("holder")
_CREDENTIAL_PREFIXES = ("eyJ", AGENT_KEY_PREFIX, REST_KEY_PREFIX)


def revoke(edit: Edit, *, reason: str = "", **targets: Any) -> Revocation:
    """Revoke one `key` (an agent key's id), `token` (its id), `instance`, `subject` or `agent`."""
    given = [(kind, str(value)) for kind, value in targets.items() if value not in (None, "")]
    if len(given) != 1 or given[0][0] not in TARGETS:
        raise ValidationError(f"Give exactly one of: {', '.join(TARGETS)}.")
    ((kind, target),) = given
    falling, covers = what_falls(edit, kind, target), ""
    if kind == Kind.KEY:
        return _revoke_key(edit, _find_key(edit, target), reason)
    if kind == Kind.SUBJECT:
        journal_key = edit.tenant.journal_key()
        target, covers = subject_key(journal_key, target), subject_key(journal_key, revocable_name(target))
    key_ids = retire_keys(edit, falling)
    revocation = append_revocation(
        edit.tenant, edit.actor.public_name, kind, target, covers=covers, key_ids=key_ids, reason=reason
    )
    edit.saved(revocation)
    return revocation


def what_falls(edit: Edit, kind: str, target: str) -> list[AgentKey]:
    """Check the target, and find the keys that revoking it would end. It only reads."""
    try:
        (validate_printable if kind == Kind.SUBJECT else validate_identifier)(target)
    except ValidationError as error:
        raise ValidationError({kind: error.messages}) from None
    if kind != Kind.AGENT and target.startswith(_CREDENTIAL_PREFIXES):
        # It would revoke nothing, and could publish a credential in the receipt.
        raise ValidationError({kind: "Give an id or a name. /v1/revoke takes a key or token itself."})

    keys = AgentKey.active(edit.tenant).select_related("agent").order_by("id")
    match kind:
        case Kind.KEY:
            return list(keys.filter(pk=_find_key(edit, target).pk))
        case Kind.SUBJECT:
            name, subjects = revocable_name(target), keys.values_list("pk", "subject")
            return list(keys.filter(pk__in=[pk for pk, each in subjects if revocable_name(each) == name]))
        case Kind.AGENT:
            return list(keys.filter(agent=find_agent(edit, target, kind)))
    return []


def revoke_held_key(key: AgentKey) -> Revocation:
    # Looked for first, so that a dead key cannot keep taking the tenant's lock.
    if earlier := earlier_revocation(key.tenant_id, Kind.KEY, str(key.pk)):
        return earlier
    with editing(_HOLDER, key.tenant) as edit:
        return _revoke_key(edit, key, "")


@transaction.atomic
def revoke_held_token(tenant_id: int, token_id: str, issuer: str) -> Revocation:
    """Only this issuer's token of that id falls, since another could choose the same. No version rises."""
    # Locked, so that a token has one revocation however many ask at once.
    tenant = Tenant.objects.select_for_update().get(pk=tenant_id)
    return earlier_revocation(tenant_id, Kind.TOKEN, token_id, issuer) or append_revocation(
        tenant, _HOLDER.name, Kind.TOKEN, token_id, issuer=issuer
    )


def earlier_revocation(tenant_id: int, kind: str, target: str, issuer: str = "") -> Revocation | None:
    return Revocation.of(tenant_id).filter(mark=Revocation.mark_of(tenant_id, kind, target, issuer)).first()


def _find_key(edit: Edit, key_id: str) -> AgentKey:
    if key_id.isdecimal() and (key := AgentKey.of(edit.tenant).filter(pk=int(key_id)).first()):
        return key
    raise ValidationError({"key": "There is no agent key with this id."})


def _revoke_key(edit: Edit, key: AgentKey, reason: str) -> Revocation:
    edit.remove_alone(key)
    return earlier_revocation(edit.tenant.pk, Kind.KEY, str(key.pk)) or append_revocation(
        edit.tenant, edit.actor.public_name, Kind.KEY, str(key.pk), reason=reason
    )
