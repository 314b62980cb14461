"""Whose use someone may see: the whole tenant's, or only their own."""

from django.db.models import QuerySet

from gateway.models import Session
from tenants.models import Tenant, subject_key
from tenants.roles import Actor, Permission


def own_subject(actor: Actor, tenant: Tenant) -> str | None:
    """The subject key of a member's personal keys. None for those who see everyone's use."""
    if actor.may(Permission.READ_EVIDENCE, tenant.pk):
        return None
    actor.require(Permission.SEE_OWN_USE, tenant.pk)
    return subject_key(tenant.journal_key(), actor.name)


def visible_sessions(actor: Actor, tenant: Tenant) -> QuerySet[Session]:
    subject = own_subject(actor, tenant)
    return Session.of(tenant) if subject is None else Session.of(tenant).filter(subject_key=subject)
