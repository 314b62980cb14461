"""Settles the calls of workers that are gone."""

from datetime import datetime, timedelta

import msgspec
from django.db import connection
from django.db.models import OuterRef, Subquery

from gateway import metrics, models
from gateway.journal.batch import OpenCall
from gateway.journal.ids import first_id_at
from gateway.journal.leases import database_now, lease_length
from gateway.journal.settlements import Reconcile
from gateway.journal.sweeps import MAX_FOUND, commit_in_batches, evidence_keys
from gateway.receipts.events import CallStarted, Outcome, Usage, decode_event

# How long after a call began its worker may still come back with a correction.
CORRECTION_WINDOW = timedelta(days=7)


def reconcile_lost_calls() -> int:
    """Settle as uncertain the calls whose lease is gone, and return how many there were."""
    _end_lapsed_leases()
    # There are nearly always none. On PostgreSQL under load, the query that also reads their intents
    # takes half a second to find that out.
    leased = models.OpenCall.unscoped.filter(lease_id__isnull=False)
    orphaned = leased.exclude(lease_id__in=models.Lease.objects.values("id"))
    ids = list(orphaned.values_list("id", flat=True)[:MAX_FOUND])
    if not ids:
        return 0
    intent = models.Event.unscoped.filter(session=OuterRef("session_id"), seq=OuterRef("started_seq"))
    calls = (
        orphaned.filter(id__in=ids)
        .annotate(intent=Subquery(intent.values(data=models.EVENT_BYTES)))
        .values_list(*OpenCall._fields, "session__tenant_id", "intent")
    )
    lost = list(calls)
    keys = evidence_keys(row[-2] for row in lost)
    settled = commit_in_batches(
        [
            Reconcile(keys[tenant], OpenCall(str(call), str(session), str(lease), *rest), _hold(text))
            for call, session, lease, *rest, tenant, text in lost
            if tenant in keys
        ]
    )
    metrics.ATTEMPTS[Outcome.UNCERTAIN].inc(settled)
    return settled


def forget_lost_calls() -> None:
    cutoff = database_now() - CORRECTION_WINDOW
    models.OpenCall.unscoped.filter(lease_id=None, id__lt=first_id_at(cutoff.timestamp())).delete()


def _end_lapsed_leases() -> None:
    """A lease also lapses when the database was away. So its worker gets a whole lease more to renew it,
    counted from a write that shows the database to be back."""
    now = database_now()
    lapsed = models.Lease.objects.filter(expires_at__lte=now)
    if lapsed.exists():
        lapsed.filter(lapse_seen_at=None).update(lapse_seen_at=now)
        if _database_up_since(now - lease_length()):
            lapsed.filter(lapse_seen_at__lte=now - lease_length()).delete()


def _hold(intent: bytes | None) -> Usage | None:
    """None for an intent that was tampered with. Closing then quarantines its session."""
    try:
        event = decode_event(intent or b"")
    except msgspec.DecodeError, UnicodeError:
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
