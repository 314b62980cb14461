"""One transaction of the journal: read what its entries need, apply them in memory, write the result.

A tenant's ledgers change under one lock, which is taken first, in the order of tenants' ids, and waited for
only briefly. A locked session is skipped, never waited for. Every other row changes under its session's lock.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from django.db import connections, transaction

from gateway import metrics
from gateway.feed import reports
from gateway.feed.items import Item, SessionChanged, Target, decode_target
from gateway.feed.publishing import publish_with
from gateway.identity.admission import revoked_among
from gateway.journal import heads
from gateway.journal.claims import ClaimBook
from gateway.journal.errors import Busy, JournalError, Quarantined
from gateway.journal.heads import CLOSED, CLOSING, QUARANTINED, Head, LockedSession
from gateway.journal.sql import LedgersLocked, Row, Sql
from gateway.ledgers.accounts import Account
from gateway.ledgers.book import Book, decode_holds
from gateway.receipts import dsse
from gateway.receipts.chain import BrokenChain, ChainReader
from gateway.receipts.events import UNLINKED, CallFinished, SessionClosed, encode_event
from gateway.receipts.receipt import PAYLOAD_TYPE, Totals
from tenants.snapshot import EvidenceKeys

logger = logging.getLogger(__name__)

# Checking a longer chain inside a batch would hold up other calls; `closing.finish` checks it outside.
MAX_EVENTS_CHECKED_IN_BATCH = 500
_SECRET_BYTES = 32


class Placed(NamedTuple):
    """Where an entry went."""

    session_id: str
    session_name: str


class OpenCall(NamedTuple):
    id: str
    session_id: str
    lease_id: str | None
    attempt: int
    started_seq: int
    holds: bytes | None = None
    target: bytes | None = None


@dataclass(slots=True)
class Needs:
    """What a batch must read before its entries can be applied."""

    sessions: dict[str, EvidenceKeys] = field(default_factory=dict)
    names: dict[str, EvidenceKeys] = field(default_factory=dict)
    tenants: set[int] = field(default_factory=set)
    revocable: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)
    mcp_sessions: set[str] = field(default_factory=set)
    # The tenants whose ledgers may change, and the accounts that calls want to draw on.
    ledger_tenants: set[int] = field(default_factory=set)
    accounts: dict[int, Sequence[Account]] = field(default_factory=dict)  # by identity


class Entry(Protocol):
    def declare(self, needs: Needs) -> None: ...

    def apply(self, batch: Batch) -> Placed:
        """Change the batch, or raise a JournalError."""


def append(entries: Sequence[Entry], lease_id: str | None = None) -> list[Placed | JournalError]:
    """Commit entries in one transaction, and return each one's result."""
    try:
        return _append(entries, lease_id, wait_for_ledgers=True)
    except LedgersLocked:
        return _append(entries, lease_id, wait_for_ledgers=False)


def _append(
    entries: Sequence[Entry], lease_id: str | None, *, wait_for_ledgers: bool
) -> list[Placed | JournalError]:
    connection = connections["default"]
    results: list[Placed | JournalError] = []
    with transaction.atomic(), connection.wrap_database_errors:
        batch = Batch(Sql(connection), lease_id, entries, wait_for_ledgers)
        for entry in entries:
            try:
                results.append(entry.apply(batch))
            except JournalError as error:
                results.append(error.with_traceback(None))
        batch.sign_finished_sessions()
        batch.write()
    batch.report()
    return results


class Batch:
    def __init__(
        self, sql: Sql, lease_id: str | None, entries: Sequence[Entry], wait_for_ledgers: bool
    ) -> None:
        self.sql = sql
        self.lease_id = lease_id
        now = sql.begin(lease_id)
        self._stamp = now.isoformat(" ", "microseconds").removesuffix("+00:00")
        self.time = self._stamp.replace(" ", "T") + "Z"
        # Long chains that were checked before this transaction, by session id.
        self.checked_chains: dict[str, ChainReader] = {}
        self._changed_calls: dict[str, OpenCall | None] = {}
        self._entropy = b""
        self._receipts: list[Row] = []
        self._items: list[Item] = []
        self._seconds = int(now.timestamp())

        needs = Needs()
        for entry in entries:
            entry.declare(needs)
        self._busy_ledgers = sql.lock_ledgers(needs.ledger_tenants, wait=wait_for_ledgers)
        self._read_versions(needs)
        self._lock_sessions(needs)
        self._calls = {
            row[0]: OpenCall(*row)
            for row in sql.select_each(
                f"SELECT {', '.join(OpenCall._fields)} FROM gateway_opencall WHERE id IN ({{}})", needs.calls
            )
        }
        stored_holds = {call.holds for call in self._calls.values() if call.holds}
        held = [name for holds in stored_holds for name in decode_holds(holds).amounts]
        self.book = Book(sql, now, needs.accounts.values(), held)
        self.claims = ClaimBook(sql, self._seconds, self._stamp, needs.marks)

    def require_ledgers(self, tenant_id: int) -> None:
        if tenant_id in self._busy_ledgers:
            raise Busy

    def _read_versions(self, needs: Needs) -> None:
        self.versions: dict[int, int] = dict(
            self.sql.select_each(
                "SELECT id, config_version FROM tenants_tenant WHERE id IN ({})", needs.tenants
            )
        )
        self.mcp_revisions: dict[str, int] = dict(
            self.sql.select_each(
                "SELECT id, revision FROM gateway_mcpsession WHERE id IN ({})", needs.mcp_sessions
            )
        )
        self.revoked = revoked_among(self.sql, needs.revocable)
        self.lease_is_live = bool(
            needs.tenants
            and self.sql.select(
                "SELECT 1 FROM gateway_lease WHERE id = ? AND expires_at > ?", (self.lease_id, self._stamp)
            )
        )

    def _lock_sessions(self, needs: Needs) -> None:
        newest = self.sql.select_each(
            "WITH wanted(key) AS (VALUES {}) SELECT key, (SELECT id FROM gateway_session"
            " WHERE name_key = key AND name_key > '' ORDER BY generation DESC LIMIT 1) FROM wanted",
            needs.names,
            placeholder="(?)",
        )
        self._newest: dict[str, str] = {key: session_id for key, session_id in newest if session_id}
        wanted = needs.sessions | {session_id: needs.names[key] for key, session_id in self._newest.items()}
        rows = self.sql.select_each(f"{heads.SELECT_SESSIONS} {self.sql.lock_unless_taken}", wanted)
        self._sessions = {row[0]: LockedSession.from_row(wanted[row[0]], row) for row in rows}
        self._quarantine_altered_heads()
        skipped = wanted.keys() - self._sessions.keys()
        self._busy = {
            row[0] for row in self.sql.select_each("SELECT id FROM gateway_session WHERE id IN ({})", skipped)
        }

    def _quarantine_altered_heads(self) -> None:
        altered = {
            key: s
            for key, s in self._sessions.items()
            if s.failed_mac is not None and s.head.state != QUARANTINED
        }
        signed = self.sql.select_each(
            "SELECT session_id FROM gateway_receipt WHERE session_id IN ({})", altered
        )
        for session_id, session in altered.items():
            if (session_id,) in signed:
                session.head.state = CLOSED  # its receipt vouches for it now, and its row no longer does
            else:
                session.quarantine()

    def has_session(self, session_id: str) -> bool:
        return session_id in self._sessions or session_id in self._busy

    def session(self, session_id: str) -> LockedSession:
        if session_id in self._busy:
            raise Busy
        session = self._sessions.get(session_id)
        if session is None or session.head.state == QUARANTINED:
            raise Quarantined(session_id)
        return session

    def newest_named(self, name_key: str) -> LockedSession | None:
        session_id = self._newest.get(name_key)
        return self.session(session_id) if session_id else None

    def add_session(self, keys: EvidenceKeys, head: Head) -> LockedSession:
        session = self._sessions[head.id] = LockedSession(keys, head, Totals())
        if head.name_key:
            self._newest[head.name_key] = head.id
        return session

    def new_secret(self) -> bytes:
        if not self._entropy:
            # Drawn for many sessions at once, since each system call costs this thread the GIL.
            self._entropy = os.urandom(_SECRET_BYTES * 16)
        secret, self._entropy = self._entropy[:_SECRET_BYTES], self._entropy[_SECRET_BYTES:]
        return secret

    def call(self, call_id: str) -> OpenCall | None:
        return self._changed_calls.get(call_id, self._calls.get(call_id))

    def set_call(self, call_id: str, call: OpenCall | None) -> None:
        self._changed_calls[call_id] = call

    def publish_outcome(self, head: Head, call: OpenCall, event: CallFinished, *, is_last: bool) -> None:
        target = decode_target(call.target) if call.target else self._stored_target(call)
        self._items.append(reports.attempt_finished(head, event, target, is_last, self._seconds))

    def _stored_target(self, call: OpenCall) -> Target:
        """For a call that an earlier release admitted."""
        rows = self.sql.select(
            f"SELECT {self.sql.event_bytes} FROM gateway_event WHERE session_id = ? AND seq = ?",
            (call.session_id, call.started_seq),
        )
        return reports.target_in(rows[0][0] if rows else b"")

    def sign_finished_sessions(self) -> None:
        """Sign each closing session whose last call has ended, if its whole chain holds."""
        finished = [
            session
            for session in self._sessions.values()
            if session.head.state == CLOSING and session.head.running_calls == 0
        ]
        short = {s.head.id: s for s in finished if s.head.event_count <= MAX_EVENTS_CHECKED_IN_BATCH}
        stored: dict[str, list[bytes]] = defaultdict(list)
        for session_id, text in self.sql.select_each(
            f"SELECT session_id, {self.sql.event_bytes} FROM gateway_event WHERE session_id IN ({{}})"
            " ORDER BY session_id, seq",
            [key for key, session in short.items() if session.head.event_count > len(session.new_events)],
        ):
            stored[session_id].append(text)
        for session in finished:
            if session.head.id in short:
                self._sign(session, ChainReader(), stored[session.head.id] + session.new_events)
            elif chain := self.checked_chains.get(session.head.id):
                self._sign(session, chain, session.new_events)

    def _sign(self, session: LockedSession, chain: ChainReader, unread: list[bytes]) -> None:
        head, keys = session.head, session.keys
        try:
            for text in unread:
                chain.add(text)
            intact = chain.head == head.head
        except BrokenChain:
            intact = False
        if not intact:
            session.quarantine()
            return
        if chain.has_unknown_event:
            return  # a worker of the release that wrote it will sign
        closed = SessionClosed(*UNLINKED, head.stop_reason)
        session.append(closed, self.time)
        head.state, head.histories = CLOSED, b""
        receipt = chain.tally.payload(closed, head.head)
        payload = encode_event(receipt)
        signature = dsse.sign(PAYLOAD_TYPE, payload, keys.receipt_seed)
        self._receipts.append(
            (head.id, head.tenant_id, self._stamp, receipt.complete, payload, keys.receipt_kid, signature)
        )

    def write(self) -> None:
        sql = self.sql
        # In one order everywhere, so that two workers that open the same names cannot deadlock.
        changed = sorted((s for s in self._sessions.values() if s.changed), key=lambda s: s.head.name_key)
        sql.insert(heads.UPSERT_SESSIONS, [session.to_row(self._stamp) for session in changed])
        sql.insert(
            "INSERT INTO gateway_event (session_id, seq, text) VALUES {}",
            [
                (session.head.id, seq, text.decode())
                for session in changed
                for seq, text in enumerate(
                    session.new_events, session.head.event_count - len(session.new_events)
                )
            ],
        )
        sql.insert(
            "INSERT INTO gateway_piece (session_id, digest, data) VALUES {} ON CONFLICT DO NOTHING",
            [(s.head.id, digest, data) for s in changed for digest, data in sorted(s.new_pieces.items())],
        )
        sql.insert(
            f"INSERT INTO gateway_opencall ({', '.join(OpenCall._fields)}) VALUES {{}}"
            " ON CONFLICT (id) DO UPDATE SET lease_id = excluded.lease_id, attempt = excluded.attempt,"
            " started_seq = excluded.started_seq, holds = excluded.holds, target = excluded.target",
            [call for call in self._changed_calls.values() if call],
        )
        sql.delete_each(
            "DELETE FROM gateway_opencall WHERE id IN ({})",
            [call_id for call_id, call in self._changed_calls.items() if call is None],
        )
        sql.insert(
            "INSERT INTO gateway_receipt (session_id, tenant_id, issued_at, complete, payload, kid,"
            " signature) VALUES {}",
            self._receipts,
        )
        self.claims.write()
        self.book.write(sql, self._stamp, skipped_tenants=self._busy_ledgers)
        self._publish(changed)

    def _publish(self, changed: list[LockedSession]) -> None:
        items = self._items
        for session in changed:
            head = session.head
            for event in session.verdicts:
                items.append(reports.verdict(head, event, self._seconds))
            if head.state == QUARANTINED:
                items += reports.quarantine(session.keys.tenant_id, head)
            else:
                items.append(SessionChanged(head.tenant_id, head.id, head.subject_key))
        publish_with(self.sql, items + self.book.alerts)

    def report(self) -> None:
        """Count and announce what was committed."""
        self.book.report()
        if self._receipts:
            metrics.RECEIPTS.inc(len(self._receipts))
        for session in self._sessions.values():
            if session.changed and session.head.state == QUARANTINED:
                metrics.QUARANTINES.inc()
                logger.critical(
                    "Session %s of tenant %s is quarantined: its stored evidence was altered.",
                    session.head.id,
                    session.keys.tenant,
                )
