"""Builds archives and clears old ones. A run is short, so that it shares a process or a worker fairly."""

import time

from celery import shared_task
from django.db.models import Exists, OuterRef
from django.utils import timezone

from controlplane.archives.building import build
from controlplane.archives.storage import claim_next, delete_some
from controlplane.archives.tables import Archive, ArchivePart

RUN_SECONDS = 0.8
_REST_SECONDS = 0.01


@shared_task
def build_archives() -> None:
    if archive := claim_next():
        build(archive, time.monotonic() + RUN_SECONDS)


@shared_task
def clear_archives() -> None:
    """Remove expired archives, and the parts of those that failed."""
    deadline = time.monotonic() + RUN_SECONDS
    expired = Archive.unscoped.filter(expires_at__lte=timezone.now())
    failed = Archive.unscoped.filter(
        Exists(ArchivePart.unscoped.filter(archive=OuterRef("pk"))), state=Archive.State.FAILED
    )
    for key in list((expired | failed).values_list("pk", flat=True)[:100]):
        # Stops a builder that is still at work.
        expired.filter(pk=key).update(state=Archive.State.FAILED, builder="")
        while delete_some(ArchivePart.unscoped.filter(archive=key)):
            if time.monotonic() > deadline:
                return
            # Lets calls have SQLite's write lock.
            time.sleep(_REST_SECONDS)
        expired.filter(pk=key).delete()
