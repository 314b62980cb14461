"""A session's row, as one transaction holds it."""

import hmac
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import astuple

from gateway.journal.content import Piece
from gateway.journal.sql import MAX_BIGINT, Row
from gateway.receipts.chain import event_hash
from gateway.receipts.content import salted_digest
from gateway.receipts.events import CallRefused, Event, ToolChecked, encode_event
from gateway.receipts.receipt import Totals
from tenants.snapshot import EvidenceKeys, Principal

OPEN, CLOSING, CLOSED, QUARANTINED = "open", "closing", "closed", "quarantined"

_VERDICTS = (CallRefused, ToolChecked)
_pack = msgspec.msgpack.Encoder().encode


class Head(msgspec.Struct, gc=False):
    """The columns that the session's MAC covers.

    Stored MACs depend on this order. Empty values at the end are left out, so a column that is added at
    the end, and is empty for older sessions, leaves theirs valid.
    """

    id: str
    tenant_id: int
    agent_id: int
    subject_key: str
    name: str
    name_key: str
    generation: int
    previous_id: str | None
    secret: bytes
    state: str = OPEN
    stop_reason: str = ""
    running_calls: int = 0
    event_count: int = 0
    head: str = ""
    histories: bytes = b""


_HEAD_COLUMNS = Head.__struct_fields__
_READ_COLUMNS = (*_HEAD_COLUMNS, *Totals.__struct_fields__, "head_mac")
_CHANGING_COLUMNS = (*_READ_COLUMNS[_READ_COLUMNS.index("state") :], "active_at")

SELECT_SESSIONS = f"SELECT {', '.join(_READ_COLUMNS)} FROM gateway_session WHERE id IN ({{}})"
UPSERT_SESSIONS = (
    f"INSERT INTO gateway_session ({', '.join(_READ_COLUMNS)}, active_at, opened_at) VALUES {{}}"
    f" ON CONFLICT (id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _CHANGING_COLUMNS)}"
)


def name_key(keys: EvidenceKeys, principal: Principal, name: str) -> str:
    """Identifies a name within its principal, so that names never collide or reveal each other."""
    owned_name = f"{principal.agent_id} {principal.subject_key} {name}".encode()
    return blake2b(owned_name, key=keys.journal_key, person=b"session name", digest_size=20).hexdigest()


class LockedSession:
    __slots__ = ("changed", "failed_mac", "head", "keys", "new_events", "new_pieces", "totals", "verdicts")

    def __init__(self, keys: EvidenceKeys, head: Head, totals: Totals) -> None:
        self.keys = keys
        self.head = head
        self.totals = totals
        self.new_events: list[bytes] = []
        self.new_pieces: dict[str, bytes] = {}
        # The new events that refuse a call or judge a tool.
        self.verdicts: list[CallRefused | ToolChecked] = []
        self.changed = False
        # The stored MAC, if it did not match. It is written back as it was, for whoever investigates.
        self.failed_mac: Any = None

    @classmethod
    def from_row(cls, keys: EvidenceKeys, row: Row) -> LockedSession:
        split = len(_HEAD_COLUMNS)
        session = cls(keys, Head(*row[:split]), Totals(*row[split:-1]))
        if not (isinstance(row[-1], bytes) and hmac.compare_digest(row[-1], session._mac())):
            session.failed_mac = row[-1]
        return session

    def to_row(self, now: str) -> Row:
        if self.totals.cost_usd_nanos > MAX_BIGINT:
            self.totals.cost_usd_nanos = MAX_BIGINT
        mac = self._mac() if self.failed_mac is None else self.failed_mac
        return (*astuple(self.head), *astuple(self.totals), mac, now, now)

    def append(self, event: Event, time: str) -> None:
        head = self.head
        event.seq, event.time, event.prev = head.event_count, time, head.head or None
        text = encode_event(event)
        self.new_events.append(text)
        head.event_count += 1
        head.head = event_hash(text)
        self.totals.add(event)
        if isinstance(event, _VERDICTS):
            self.verdicts.append(event)
        self.changed = True

    def store(self, pieces: Iterable[Piece]) -> list[str]:
        """Add content to the session, and return the digests by which events name it."""
        secret, digests = self.head.secret, []
        for piece in pieces:
            digests.append(digest := salted_digest(secret, piece.fingerprint))
            self.new_pieces[digest] = piece.data
        return digests

    def begin_closing(self, stop_reason: str) -> None:
        if self.head.state == OPEN:
            self.head.state, self.head.stop_reason = CLOSING, stop_reason
            self.changed = True

    def quarantine(self) -> None:
        self.head.state = QUARANTINED
        self.changed = True

    def _mac(self) -> bytes:
        covered = astuple(self.head)
        while not covered[-1]:
            covered = covered[:-1]
        return blake2b(
            _pack(covered), key=self.keys.journal_key, person=b"session head", digest_size=24
        ).digest()
