"""Ends sessions: on request, when idle, and those whose chain was too long to sign inside a batch."""

import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from django.conf import settings

from gateway.journal.batch import MAX_EVENTS_CHECKED_IN_BATCH, Batch, Needs, Placed, append
from gateway.journal.errors import Busy, Quarantined
from gateway.journal.heads import CLOSING, OPEN
from gateway.journal.leases import database_now
from gateway.journal.reading import event_pages
from gateway.journal.sweeps import MAX_FOUND, commit_in_batches, evidence_keys
from gateway.models import Receipt, Session
from gateway.receipts.chain import BrokenChain, ChainReader
from gateway.receipts.events import StopReason
from tenants.snapshot import EvidenceKeys, load_evidence_keys

_LOCK_TRIES = 200


class Close(msgspec.Struct):
    """Stops a session taking calls. The batch signs it as soon as none is running."""

    keys: EvidenceKeys
    session_id: str
    stop_reason: StopReason
    # Close only if the session still has this many events: a call may have come since it was found idle.
    if_event_count: int | None = None
    checked_chain: ChainReader | None = None

    def declare(self, needs: Needs) -> None:
        needs.sessions[self.session_id] = self.keys

    def apply(self, batch: Batch) -> Placed:
        session = batch.session(self.session_id)
        if self.if_event_count in (None, session.head.event_count):
            session.begin_closing(self.stop_reason.value)
            if self.checked_chain:
                batch.checked_chains[self.session_id] = self.checked_chain
        return Placed(session.head.id, session.head.name)


class Stop(msgspec.Struct):
    """Marks a session, and the newest of its name, as stopped. Each worker's watch then cuts their calls."""

    keys: EvidenceKeys
    session_id: str
    name_key: str

    def declare(self, needs: Needs) -> None:
        needs.sessions[self.session_id] = self.keys
        if self.name_key:
            needs.names[self.name_key] = self.keys

    def apply(self, batch: Batch) -> Placed:
        session = batch.session(self.session_id)
        for each in (session, batch.newest_named(self.name_key)):
            # One that is closing still has calls to cut, and its reason is not on record yet.
            if each and each.head.state in (OPEN, CLOSING):
                each.head.state, each.head.stop_reason = CLOSING, StopReason.STOPPED.value
                each.changed = True
        return Placed(session.head.id, session.head.name)


def stop_session(session: Session) -> None:
    """Cut a session's running calls on every worker, close it, and refuse its name from now on.

    The last call to end signs it, within about a second. A session that was already signed stays as it is,
    but a successor that is still open is stopped. Refreshes `session`.
    """
    keys = load_evidence_keys(session.tenant)
    _append_patiently(Stop(keys, str(session.id), session.name_key))
    session.refresh_from_db()
    close_session(session, keys)


def close_session(session: Session, keys: EvidenceKeys | None = None) -> None:
    """Stop a session taking calls, and sign it unless some are still running. Refreshes `session`."""
    keys = keys or load_evidence_keys(session.tenant)
    if session.state != Session.State.CLOSING and not hasattr(session, "receipt"):
        _append_patiently(Close(keys, str(session.id), StopReason.REQUESTED))
    session.refresh_from_db()
    if session.state == Session.State.CLOSING and not session.running_calls:
        _append_patiently(_finishing_entry(session, keys))
        session.refresh_from_db()
    if session.state == Session.State.QUARANTINED:
        raise Quarantined(str(session.id))


def receipt_once_closed(session: Session, keys: EvidenceKeys) -> dict[str, Any] | None:
    close_session(session, keys)
    if session.state != Session.State.CLOSED:
        return None
    try:
        return session.receipt.envelope()
    except Receipt.DoesNotExist:
        raise Quarantined(str(session.id)) from None


def close_idle_sessions() -> None:
    cutoff = database_now() - timedelta(seconds=settings.COUNTERSIGN_IDLE_SECONDS)
    idle = Session.unscoped.filter(state=Session.State.OPEN, active_at__lt=cutoff, running_calls=0)
    found = list(idle.order_by("active_at").values_list("id", "tenant_id", "event_count")[:MAX_FOUND])
    keys = evidence_keys(tenant_id for _, tenant_id, _ in found)
    commit_in_batches(
        [
            Close(keys[tenant], str(id_), StopReason.IDLE, count)
            for id_, tenant, count in found
            if tenant in keys
        ]
    )


def sign_finished_sessions() -> None:
    """Sign the closing sessions that have no running call."""
    finished = Session.unscoped.filter(state=Session.State.CLOSING, running_calls=0)
    found = list(finished.only("tenant", "event_count").order_by("id")[:MAX_FOUND])
    keys = evidence_keys(session.tenant_id for session in found)
    for session in found:
        if session.tenant_id in keys:
            commit_in_batches([_finishing_entry(session, keys[session.tenant_id])])


def _finishing_entry(session: Session, keys: EvidenceKeys) -> Close:
    """Nothing is appended to such a session any more, so a long chain can be read without a lock."""
    chain = None
    if session.event_count > MAX_EVENTS_CHECKED_IN_BATCH:
        chain = ChainReader()
        # A broken chain stops short of the head, for which the batch quarantines the session.
        with suppress(BrokenChain):
            for page in event_pages(session.id):
                for text in page:
                    chain.add(text)
    return Close(keys, str(session.id), StopReason.REQUESTED, session.event_count, chain)


def _append_patiently(entry: Close | Stop) -> None:
    for _ in range(_LOCK_TRIES):
        if not isinstance(append([entry])[0], Busy):
            return
        time.sleep(0.02)
    raise Busy
