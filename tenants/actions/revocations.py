"""Revocations. One of a subject or agent ends the present credentials; the others are for good."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet

from tenants.actions.editing import Edit, append_revocation, editing
from tenants.actions.keys import find_agent
from tenants.models import AgentKey, Revocation, Tenant, subject_key
from tenants.roles import Actor
from tenants.validators import validate_identifier, validate_printable

Kind = Revocation.Kind
TARGETS = (Kind.KEY, Kind.TOKEN, Kind.INSTANCE, Kind.SUBJECT, Kind.AGENT)
# Whoever presents a credential may end it, and does nothing else as this actor.
_HOLDER = Actor.operator("holder")


def revoke(edit: Edit, *, reason: str = "", **targets: Any) -> Revocation:
    """Revoke one `key` (an agent key's id), `token` (its id), `instance`, `subject` or `agent`."""
    given = [(kind, str(value)) for kind, value in targets.items() if value not in (None, "")]
    if len(given) != 1 or given[0][0] not in TARGETS:
        raise ValidationError(f"Give exactly one of: {', '.join(TARGETS)}.")
    ((kind, target),) = given
    try:
        (validate_printable if kind == Kind.SUBJECT else validate_identifier)(target)
    except ValidationError as error:
        raise ValidationError({kind: error.messages}) from None

    keys = AgentKey.active(edit.tenant).select_related("agent").order_by("id")
    falling: list[AgentKey] = []
    match kind:
        case Kind.KEY:
            return _revoke_key(edit, _find_key(edit, target), reason)
        case Kind.TOKEN if target.startswith(("eyJ", "csa_", "csr_")):
            # It would revoke nothing, and publish a credential in the receipt.
            raise ValidationError({kind: "Give the token's id (jti). /v1/revoke takes the token itself."})
        case Kind.SUBJECT:
            falling = list(keys.filter(Q(subject=target) | Q(member__email=target.lower())))
            target = subject_key(edit.tenant.journal_key(), target)
        case Kind.AGENT:
            falling = list(keys.filter(agent=find_agent(edit, target, kind)))
    key_ids = [key.pk for key in falling if edit.remove_alone(key)]
    revocation = append_revocation(
        edit.tenant, edit.actor.public_name, kind, target, key_ids=key_ids, reason=reason
    )
    edit.saved(revocation)
    return revocation


def revoke_held_key(key: AgentKey) -> Revocation:
    with editing(_HOLDER, key.tenant) as edit:
        return _revoke_key(edit, key, "")


@transaction.atomic
def revoke_held_token(tenant_id: int, token_id: str, issuer: str) -> Revocation:
    """This is run-time state, so it raises no config version."""
    # Locked, so that a token has one revocation however many ask at once.
    tenant = Tenant.objects.select_for_update().get(pk=tenant_id)
    return _earlier(tenant, Kind.TOKEN, token_id, issuer).first() or append_revocation(
        tenant, _HOLDER.name, Kind.TOKEN, token_id, issuer=issuer
    )


def _find_key(edit: Edit, key_id: str) -> AgentKey:
    if key_id.isdecimal() and (key := AgentKey.of(edit.tenant).filter(pk=int(key_id)).first()):
        return key
    raise ValidationError({"key": "There is no agent key with this id."})


def _revoke_key(edit: Edit, key: AgentKey, reason: str) -> Revocation:
    edit.remove_alone(key)
    return _earlier(edit.tenant, Kind.KEY, str(key.pk)).first() or append_revocation(
        edit.tenant, edit.actor.public_name, Kind.KEY, str(key.pk), reason=reason
    )


def _earlier(tenant: Tenant, kind: str, target: str, issuer: str = "") -> QuerySet[Revocation]:
    return Revocation.of(tenant).filter(mark=Revocation.mark_of(tenant.pk, kind, target, issuer))
