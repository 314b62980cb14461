"""Settles the calls of workers whose lease ran out."""

from datetime import datetime, timedelta

import msgspec
from django.db import connection
from django.db.models import OuterRef, Subquery

from gateway import metrics, models
from gateway.journal.batch import OpenCall, Placed, append
from gateway.journal.closing import evidence_keys
from gateway.journal.entries import Reconcile
from gateway.journal.errors import Busy
from gateway.journal.ids import first_id_at
from gateway.journal.leases import database_now, lease_length
from gateway.receipts.events import CallStarted, Outcome, Usage, decode_event

BATCH_CALLS = 200
# How long after a call began its worker may still come back with a correction.
CORRECTION_WINDOW = timedelta(days=7)


def reconcile_lost_calls() -> int:
    """Settle one batch of lost calls as uncertain, and return how many were taken."""
    now = database_now()
    if not _database_up_since(now - lease_length()):
        return 0  # workers have not had their chance to renew
    intent = models.Event.unscoped.filter(session=OuterRef("session_id"), seq=OuterRef("started_seq"))
    lost = list(
        models.OpenCall.unscoped.filter(lease_id__isnull=False)
        .exclude(lease_id__in=models.Lease.objects.filter(expires_at__gt=now).values("id"))
        .annotate(intent=Subquery(intent.values("text")))
        .order_by("id")
        .values_list(
            "id", "session_id", "lease_id", "attempt", "started_seq", "session__tenant_id", "intent"
        )[:BATCH_CALLS]
    )
    if not lost:
        return 0
    keys = evidence_keys(row[5] for row in lost)
    results = append(
        [
            Reconcile(keys[tenant], OpenCall(str(call), str(session), str(lease), attempt, seq), _hold(text))
            for call, session, lease, attempt, seq, tenant, text in lost
        ]
    )
    metrics.ATTEMPTS[Outcome.UNCERTAIN].inc(sum(isinstance(result, Placed) for result in results))
    return sum(not isinstance(result, Busy) for result in results)


def forget_lost_workers() -> None:
    cutoff = database_now() - CORRECTION_WINDOW
    models.Lease.objects.filter(expires_at__lt=cutoff).delete()
    models.OpenCall.unscoped.filter(lease_id=None, id__lt=first_id_at(cutoff.timestamp())).delete()


def _hold(intent: str | None) -> Usage | None:
    """None for an intent that was tampered with. Closing then quarantines its session."""
    try:
        event = decode_event(intent or "")
    except msgspec.DecodeError:
        return None
    return event.hold if isinstance(event, CallStarted) else None


def _database_up_since(moment: datetime) -> bool:
    if connection.vendor != "postgresql":
        return True
    with connection.cursor() as cursor:
        # On a promoted standby, the last replayed commit marks when it took over.
        cursor.execute(
            "SELECT greatest(pg_postmaster_start_time(), pg_last_xact_replay_timestamp()) <= %s", [moment]
        )
        return bool(cursor.fetchone()[0])
