"""The transaction that every configuration change runs in.

    with editing(actor, tenant) as edit:
        save_backend(edit, name="openai", kind="openai", url="https://api.openai.com/v1")

Actions raise Django's ValidationError, keyed by field, or PermissionDenied. Either undoes the whole edit.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import models, transaction
from django.db.models.functions import Now
from django.utils import timezone

from tenants.actions.standing import hold_operator, require_unchanged
from tenants.models import Change, Configured, Key, Retirable, Revocation, Tenant
from tenants.roles import Actor, Permission

Description = dict[str, Any] | None
ALREADY_EXISTS = "already_exists"


@dataclass
class Edit:
    actor: Actor
    tenant: Tenant
    changes: list[Change] = field(default_factory=list)

    def require(self, permission: Permission) -> None:
        self.actor.require(permission, self.tenant.pk)

    def record(
        self, kind: str, name: str, before: Description, after: Description, *, secret_changed: bool = False
    ) -> None:
        """Note a change. Saving what was already there is no change, and raises no version."""
        if secret_changed or before != after or as_json(before) != as_json(after):
            self.changes.append(
                Change(
                    tenant=self.tenant,
                    version=self.tenant.config_version + 1,
                    actor=self.actor.name,
                    kind=kind,
                    name=name,
                    before=before,
                    after=after,
                    secret_changed=secret_changed,
                )
            )

    def saved(self, target: Configured, before: Description = None, *, secret_changed: bool = False) -> None:
        self.record(target.noun, str(target), before, target.describe(), secret_changed=secret_changed)

    def remove(self, target: Configured) -> None:
        """Retire what evidence may refer to, and delete the rest. Removing a key revokes it."""
        if self.remove_alone(target) and isinstance(target, Key):
            append_revocation(self.tenant, self.actor.public_name, target.revoked_as, str(target.pk))

    def remove_alone(self, target: Configured) -> bool:
        """Remove with no revocation of its own, and say whether it was still there."""
        if target.tenant_id != self.tenant.pk:
            raise ValueError(f"This {target.noun} belongs to another tenant.")
        name, before = str(target), target.describe()
        # Filtered again under the tenant's lock, so that of two removals only one is logged.
        if isinstance(target, Retirable):
            target.retired_at = timezone.now()
            removed = (
                type(target).active(self.tenant).filter(pk=target.pk).update(retired_at=target.retired_at)
            )
        else:
            removed, _ = type(target).of(self.tenant).filter(pk=target.pk).delete()
        if removed:
            self.record(target.noun, name, before, None)
        return bool(removed)


@contextmanager
def editing(actor: Actor, tenant: Tenant, permission: Permission = Permission.WRITE_CONFIG) -> Iterator[Edit]:
    """Lock the tenant and check the actor again. On success, raise the version once and log the changes."""
    actor.require(permission, tenant.pk)
    with transaction.atomic():
        if actor.is_operator:
            hold_operator(actor)
        locked = Tenant.objects.select_for_update().filter(pk=tenant.pk).first()
        if locked is None:
            raise PermissionDenied("This tenant has been deleted.")
        if not actor.is_operator:
            require_unchanged(actor, tenant.pk)
        edit = Edit(actor, locked)
        yield edit
        if edit.changes:
            Change.unscoped.bulk_create(edit.changes)
            edit.tenant.config_version += 1
            edit.tenant.save(update_fields=["config_version"])
    tenant.config_version = edit.tenant.config_version


def append_revocation(tenant: Tenant, by: str, kind: str, target: str, **details: Any) -> Revocation:
    """Save the row alone."""
    revocation = new_revocation(tenant, database_time(tenant), by, kind, target, **details)
    revocation.save()
    return revocation


def database_time(tenant: Tenant) -> datetime:
    now: datetime = Tenant.objects.annotate(now=Now()).values_list("now", flat=True).get(pk=tenant.pk)
    return now


def new_revocation(
    tenant: Tenant, now: datetime, by: str, kind: str, target: str, *, covers: str = "", **details: Any
) -> Revocation:
    """`now` is the `database_time`. `covers` is what tokens call it, if not `target`."""
    revocation = Revocation(tenant=tenant, created_at=now, by=by, kind=kind, target=target, **details)
    revocation.cutoff = int(now.timestamp())
    revocation.mark = Revocation.mark_of(tenant.pk, kind, covers or target, revocation.issuer)
    validate(revocation)
    return revocation


def as_json(value: object) -> str:
    """For comparing. Python takes 1 for true, but between two JSON Schemas that is a change."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def validate(target: models.Model) -> None:
    """Check each value. Actions resolve relations and names themselves, under the tenant's lock."""
    target.clean_fields(exclude=[column.name for column in target._meta.fields if column.is_relation])


def refuse_if_taken(namesakes: models.QuerySet[Any], field: str) -> None:
    """For callers that mean to add: the `save_*` actions would replace what has the name."""
    if taken := namesakes.first():
        message = f'The {taken.noun} "{taken}" already exists.'
        raise ValidationError({field: ValidationError(message, code=ALREADY_EXISTS)})


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the likely one, or else to the possible ones."""
    names = sorted(choices)
    if close := get_close_matches(wrong, names, n=1):
        return f'Did you mean "{close[0]}"?'
    if not names:
        return "There are none yet."
    return f"Choose from: {', '.join(names[:12])}{', …' if len(names) > 12 else '.'}"
