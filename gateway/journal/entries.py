"""What can be appended to the journal. Applying an entry twice has the effect of applying it once."""

from collections.abc import Iterable

import msgspec

from gateway.journal import heads, histories
from gateway.journal.batch import Batch, Needs, OpenCall, Placed
from gateway.journal.content import Piece, plain_piece
from gateway.journal.errors import LeaseLost, Quarantined, Stale
from gateway.journal.heads import OPEN, Head, LockedSession
from gateway.journal.ids import new_id
from gateway.receipts.chain import ChainReader
from gateway.receipts.content import salted_digest
from gateway.receipts.events import (
    UNLINKED,
    CallCorrected,
    CallFinished,
    CallRefused,
    CallStarted,
    ContentRefs,
    Outcome,
    SessionOpened,
    StopReason,
    Usage,
)
from tenants.snapshot import EvidenceKeys, Principal

_EVENT_BYTES = 1024


class Intent(msgspec.Struct):
    """An attempt's first event, before the journal links it and fills in its digests."""

    event: CallStarted
    messages: list[Piece]
    pieces: dict[str, Piece]
    sent: bytes  # the fingerprint of the bytes that go upstream


class Result(msgspec.Struct):
    """An attempt's last event, likewise."""

    event: CallFinished
    pieces: dict[str, Piece] = {}
    received: bytes | None = None

    @classmethod
    def not_sent(cls, intent: Intent) -> "Result":
        started = intent.event
        return cls(CallFinished(*UNLINKED, started.call, started.attempt, Outcome.NOT_SENT, None))


class Begin(msgspec.Struct):
    """A call's arrival in its session: admitted with an intent, or refused."""

    keys: EvidenceKeys
    principal: Principal
    session_name: str | None
    first: Intent | CallRefused
    # The ids whose revocation would end the caller's credential.
    revocable: tuple[str, ...] = ()
    # The stop reason with which a refusal closes the session, if it does.
    ends_session: str | None = None
    # Where the last try put it, whether or not that try is known to have committed.
    written: tuple[Placed, int] | None = None
    _name_key: str = ""

    def __post_init__(self) -> None:
        if self.session_name:
            self._name_key = heads.name_key(self.keys, self.principal, self.session_name)

    @property
    def event(self) -> CallStarted | CallRefused:
        return self.first.event if isinstance(self.first, Intent) else self.first

    def size(self) -> int:
        first = self.first
        return _size_with((*first.messages, *first.pieces.values()) if isinstance(first, Intent) else ())

    def declare(self, needs: Needs) -> None:
        needs.tenants.add(self.keys.tenant_id)
        needs.revocable.update(self.revocable)
        if self._name_key:
            needs.names[self._name_key] = self.keys

    def apply(self, batch: Batch) -> Placed:
        if self.written and self._was_committed(batch, *self.written):
            return self.written[0]
        self.written = None
        if batch.versions.get(self.keys.tenant_id) != self.event.config_version:
            raise Stale
        if not batch.revoked.isdisjoint(self.revocable):
            raise Stale
        if not batch.lease_is_live:
            raise LeaseLost
        session = self._session(batch)
        placed = Placed(session.head.id, session.head.name)
        self.written = placed, session.head.event_count
        if isinstance(self.first, Intent):
            session.head.running_calls += 1
            _start_attempt(batch, session, self.first)
        else:
            session.append(self.first, batch.time)
            if self.ends_session:
                session.begin_closing(self.ends_session)
        return placed

    def retraction(self) -> "Settle | None":
        """What settles this call if it may have been admitted, but nobody is left to forward it."""
        if self.written and isinstance(self.first, Intent):
            return Settle(self.keys, self.principal, self.written[0], Result.not_sent(self.first))
        return None

    def _was_committed(self, batch: Batch, placed: Placed, seq: int) -> bool:
        rows = batch.sql.select(
            "SELECT text FROM gateway_event WHERE session_id = ? AND seq = ?", (placed.session_id, seq)
        )
        return any(f'"call":"{self.event.call}"' in text for (text,) in rows)

    def _session(self, batch: Batch) -> LockedSession:
        newest = batch.newest_named(self._name_key)
        if newest and newest.head.state == OPEN:
            return newest
        session = _open_session(
            batch,
            self.keys,
            self.principal,
            name=self.session_name,
            name_key=self._name_key,
            previous_id=newest.head.id if newest else None,
            generation=newest.head.generation + 1 if newest else 0,
        )
        if not self.session_name:
            session.begin_closing(StopReason.ONE_SHOT.value)
        return session


class Settle(msgspec.Struct):
    """An attempt's outcome. With `then`, the next attempt starts in the same commit."""

    keys: EvidenceKeys
    principal: Principal
    placed: Placed
    result: Result
    then: Intent | None = None
    is_bare: bool = False

    def size(self) -> int:
        return _size_with(self.result.pieces.values())

    def declare(self, needs: Needs) -> None:
        needs.sessions[self.placed.session_id] = self.keys
        needs.calls.add(self.result.event.call)

    def apply(self, batch: Batch) -> Placed:
        event = self.result.event
        call = batch.call(event.call)
        try:
            session = _session_of_call(batch, self.placed.session_id, event.call)
        except Quarantined:
            # Its session is altered or gone, but what the call used must be on record somewhere.
            if event.usage and (call or not batch.has_session(self.placed.session_id)):
                self._correct(batch, None)
            raise
        if call and call.attempt == event.attempt:
            batch.set_call(call.id, None)
            if call.lease_id is None:
                self._correct(batch, session)
            else:
                _finish_attempt(batch, session, self.result, event)
                if self.then:
                    _start_attempt(batch, session, self.then)
                else:
                    session.head.running_calls -= 1
        if self.then and not ((following := batch.call(event.call)) and following.lease_id):
            raise LeaseLost
        return self.placed

    def retraction(self) -> "Settle | None":
        return (
            Settle(self.keys, self.principal, self.placed, Result.not_sent(self.then)) if self.then else None
        )

    def bare(self) -> "Settle":
        """The same charge with nothing else, for when the database will not take the whole entry."""
        event = self.result.event
        plain = CallFinished(*UNLINKED, event.call, event.attempt, event.outcome, event.usage, event.rates)
        return Settle(self.keys, self.principal, self.placed, Result(plain), is_bare=True)

    def _correct(self, batch: Batch, session: LockedSession | None) -> None:
        """Note what really happened to a call that can no longer be settled. This charges nothing."""
        original = self.placed.session_id
        if session is None or session.head.state != OPEN:
            session = _open_session(batch, self.keys, self.principal, previous_id=original)
            session.begin_closing(StopReason.CORRECTION.value)
        correction = CallCorrected(**msgspec.structs.asdict(self.result.event), corrects_session=original)
        _finish_attempt(batch, session, self.result, correction)


class Reconcile(msgspec.Struct):
    """Settles a lost worker's call as uncertain, at its hold."""

    keys: EvidenceKeys
    call: OpenCall
    hold: Usage | None

    def declare(self, needs: Needs) -> None:
        needs.sessions[self.call.session_id] = self.keys
        needs.calls.add(self.call.id)

    def apply(self, batch: Batch) -> Placed:
        call = self.call
        session = _session_of_call(batch, call.session_id, call.id)
        if batch.call(call.id) == call:
            batch.set_call(call.id, call._replace(lease_id=None))
            session.append(
                CallFinished(*UNLINKED, call.id, call.attempt, Outcome.UNCERTAIN, self.hold), batch.time
            )
            session.head.running_calls -= 1
        return Placed(session.head.id, session.head.name)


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


def _size_with(pieces: Iterable[Piece]) -> int:
    size = _EVENT_BYTES
    for piece in pieces:
        size += len(piece.data)
    return size


def _session_of_call(batch: Batch, session_id: str, call_id: str) -> LockedSession:
    try:
        return batch.session(session_id)
    except Quarantined:
        batch.set_call(call_id, None)
        raise


def _open_session(
    batch: Batch,
    keys: EvidenceKeys,
    principal: Principal,
    *,
    name: str | None = None,
    name_key: str = "",
    previous_id: str | None = None,
    generation: int = 0,
) -> LockedSession:
    session_id = new_id()
    head = Head(
        id=session_id,
        tenant_id=keys.tenant_id,
        agent_id=principal.agent_id,
        subject_key=principal.subject_key,
        name=name or session_id,
        name_key=name_key,
        generation=generation,
        previous_id=previous_id,
        secret=batch.new_secret(),
    )
    session = batch.add_session(keys, head)
    opened = SessionOpened(*UNLINKED, keys.tenant, session_id, principal.agent, name, previous_id)
    if principal.subject:
        opened.subject = principal.subject_key
        opened.content = _store_roles(session, {"subject": plain_piece(principal.subject)})
    session.append(opened, batch.time)
    return session


def _store_roles(session: LockedSession, pieces: dict[str, Piece]) -> ContentRefs:
    return dict(zip(pieces, session.store(pieces.values()), strict=True))


def _start_attempt(batch: Batch, session: LockedSession, intent: Intent) -> None:
    head, event = session.head, intent.event
    event.prefix = None
    if head.name_key and intent.messages:
        fingerprints = [piece.fingerprint for piece in intent.messages]
        event.prefix, head.histories = histories.advance(
            head.histories, head.secret, head.event_count, fingerprints
        )
    new_messages = intent.messages
    if event.prefix:
        new_messages = new_messages[: event.prefix.start] + new_messages[event.prefix.count :]
    refs = _store_roles(session, intent.pieces)
    refs["messages"] = session.store(new_messages)
    event.content, event.sent = refs, salted_digest(head.secret, intent.sent)
    batch.set_call(event.call, OpenCall(event.call, head.id, batch.lease_id, event.attempt, head.event_count))
    session.append(event, batch.time)


def _finish_attempt(batch: Batch, session: LockedSession, result: Result, event: CallFinished) -> None:
    event.content = _store_roles(session, result.pieces) or None
    event.received = salted_digest(session.head.secret, result.received) if result.received else None
    session.append(event, batch.time)
