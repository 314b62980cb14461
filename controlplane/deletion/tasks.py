"""Carries out the deletion of tenants."""

import time
from datetime import datetime, timedelta

from celery import shared_task
from django.utils import timezone

from controlplane.deletion.erasing import Eraser
from gateway.journal.leases import database_now
from gateway.journal.reconcile import CORRECTION_WINDOW
from gateway.models import Lease, OpenCall
from tenants.suspensions import TenantDeletion

# For the requests and tasks that had already read the tenant.
GRACE = timedelta(seconds=5)
# A live worker settles a cut call at once. One that does not cannot hold a deletion up for ever.
LONGEST_WAIT = timedelta(minutes=10)
# Less than the time between runs, or overlapping ones would take up all of Celery's processes.
RUN_SECONDS = 4


@shared_task
def erase_deleted_tenants() -> None:
    now, deadline = timezone.now(), time.monotonic() + RUN_SECONDS
    due = TenantDeletion.objects.filter(finished_at=None, requested_at__lt=now - GRACE)
    for deletion in due.order_by("id"):
        if _has_settled(deletion, now) and _erase(deletion, deadline):
            due.filter(pk=deletion.pk).update(finished_at=timezone.now())


@shared_task
def erase_late_rows() -> None:
    """A worker that was lost can come back and record a call, long after its tenant went."""
    deadline = time.monotonic() + RUN_SECONDS
    for deletion in TenantDeletion.objects.filter(finished_at__gt=timezone.now() - CORRECTION_WINDOW):
        _erase(deletion, deadline)


def _has_settled(deletion: TenantDeletion, now: datetime) -> bool:
    live = Lease.objects.filter(expires_at__gt=database_now()).values("id")
    running = OpenCall.unscoped.filter(lease_id__in=live, session__tenant=deletion.former_id)
    return deletion.requested_at < now - LONGEST_WAIT or not running.exists()


def _erase(deletion: TenantDeletion, deadline: float) -> bool:
    """False if time ran out first."""
    for seconds in Eraser(deletion).batches():
        if time.monotonic() > deadline:
            return False
        time.sleep(seconds)  # leaves the database to the calls for most of the time
    return True
