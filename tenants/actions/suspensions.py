"""Suspending an agent or the whole tenant, and resuming."""

from django.core.exceptions import PermissionDenied, ValidationError

from tenants.actions.editing import Edit, validate
from tenants.models import Agent
from tenants.suspensions import Suspension


def suspend(edit: Edit, *, agent: str, reason: str = "") -> Suspension:
    """`agent` is a name, or WHOLE_TENANT. A suspension that stands is kept, but an operator takes it over."""
    actor, standing = edit.actor, Suspension.of(edit.tenant).filter(agent=agent).first()
    if standing and (standing.by_operator or not actor.is_operator):
        return standing
    if agent and not Agent.active(edit.tenant).filter(name=agent).exists():
        raise ValidationError({"agent": f'There is no agent "{agent}".'})
    suspension = Suspension(
        pk=standing.pk if standing else None,
        tenant=edit.tenant,
        agent=agent,
        reason=reason,
        by=actor.name,
        by_operator=actor.is_operator,
    )
    validate(suspension)
    suspension.save()
    edit.saved(suspension, standing.describe() if standing else None)
    return suspension


def resume(edit: Edit, *, agent: str) -> None:
    if suspension := Suspension.of(edit.tenant).filter(agent=agent).first():
        if suspension.by_operator and not edit.actor.is_operator:
            raise PermissionDenied("An operator made this suspension, so only an operator can lift it.")
        edit.remove(suspension)
