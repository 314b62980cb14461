"""Asking for, reading and deleting archives, for pages and REST."""

from collections.abc import Iterator
from datetime import date, timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from controlplane.archives.tables import Archive, ArchivePart
from controlplane.content_reads import Via, log_read
from gateway.journal.ids import new_id
from tenants.models import Agent, Tenant
from tenants.roles import Actor, Permission

MAX_ARCHIVES = 5
LIFETIME = timedelta(days=7)
TOO_MANY = "too_many_archives"


class NotReady(Exception):
    code = "archive_not_ready"


def kept(tenant: Tenant) -> QuerySet[Archive]:
    return Archive.of(tenant).filter(expires_at__gt=timezone.now())


def request_archive(
    actor: Actor, tenant: Tenant, *, since: date, until: date, agent: str = "", content: bool = False
) -> Archive:
    actor.require(Permission.READ_EVIDENCE, tenant.pk)
    if content:
        actor.require(Permission.READ_CONTENT, tenant.pk)
    if until < since:
        raise ValidationError({"until": "The last day is before the first."})
    if agent and not Agent.of(tenant).filter(name=agent).exists():
        raise ValidationError({"agent": "No agent has had this name."})
    with transaction.atomic():
        Tenant.objects.select_for_update(no_key=True).get(pk=tenant.pk)
        if kept(tenant).count() >= MAX_ARCHIVES:
            raise ValidationError(f"A tenant keeps at most {MAX_ARCHIVES} archives. Delete one.", TOO_MANY)
        now = timezone.now()
        return Archive.unscoped.create(
            id=new_id(),
            tenant=tenant,
            requested_by=actor.name,
            requested_at=now,
            expires_at=now + LIFETIME,
            claimed_until=now,
            since=since,
            until=until,
            agent=agent,
            content=content,
        )


def may_delete(actor: Actor, archive: Archive) -> bool:
    return actor.name == archive.requested_by or actor.may(Permission.WRITE_CONFIG, archive.tenant_id)


def delete_archive(actor: Actor, archive: Archive) -> None:
    """It is gone at once for everyone, and its builder stops. A task then clears its parts."""
    if not may_delete(actor, archive):
        raise PermissionDenied("Only whoever asked for an archive, or an admin, may delete it.")
    Archive.unscoped.filter(pk=archive.pk).update(
        expires_at=timezone.now(), state=Archive.State.FAILED, builder=""
    )


def open_archive(actor: Actor, archive: Archive) -> Iterator[bytes]:
    """The file's bytes. Whatever forbids reading them is raised here, before the first."""
    if archive.content:
        actor.require(Permission.READ_CONTENT, archive.tenant_id)
    if archive.state != Archive.State.READY:
        raise NotReady(archive.error or "This archive is still being built.")
    if archive.content:
        log_read(actor, archive.tenant, None, Via.ARCHIVE, str(archive))
    return _parts(archive)


def _parts(archive: Archive) -> Iterator[bytes]:
    parts = ArchivePart.unscoped.filter(archive=archive).order_by("section", "number")
    # Deleted during the download, it ends short of its Content-Length, which clients report.
    for key in list(parts.values_list("pk", flat=True)):
        data = ArchivePart.unscoped.filter(pk=key).values_list("data", flat=True).first()
        if data is None:
            return
        yield bytes(data)
