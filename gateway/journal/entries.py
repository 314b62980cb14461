"""What can be appended to the journal. Applying an entry twice has the effect of applying it once."""

from collections.abc import Iterable

import msgspec

from gateway.journal import heads
from gateway.journal.attempts import (
    Check,
    Intent,
    Result,
    finish_attempt,
    record_check,
    release_holds,
    start_attempt,
    store_roles,
)
from gateway.journal.batch import Batch, Needs, OpenCall, Placed
from gateway.journal.claims import Claims
from gateway.journal.content import Piece, plain_piece
from gateway.journal.errors import Held, LeaseLost, Quarantined, Stale
from gateway.journal.heads import OPEN, Head, LockedSession
from gateway.journal.ids import new_id
from gateway.journal.tool_calls import ToolIntent, settle_claims, start_tool_call
from gateway.ledgers.admission import Admission, raise_holds
from gateway.ledgers.book import decode_holds, encode_holds
from gateway.ledgers.demands import Demand, ModelDemand
from gateway.ledgers.shortfalls import Lack
from gateway.receipts.chain import ChainReader
from gateway.receipts.events import (
    UNLINKED,
    Amounts,
    CallCorrected,
    CallFinished,
    CallRefused,
    CallStarted,
    HoldRaised,
    McpOpened,
    Outcome,
    SessionOpened,
    StopReason,
    ToolChecked,
    ToolStarted,
    Usage,
)
from gateway.refusals import Refusal
from tenants.snapshot import EvidenceKeys, Principal

_EVENT_BYTES = 1024

_PLAIN = (CallRefused, McpOpened)

First = Intent | ToolIntent | Check | CallRefused | McpOpened


class Setting(msgspec.Struct, frozen=True, gc=False):
    """What a call's protocol says of where it belongs, if the request names no session."""

    # An MCP session, which must still stand as the worker knows it.
    mcp_session: str | None = None
    revision: int = 0
    # The id that a one-shot session is to have, where the client was told it early.
    one_shot_id: str | None = None


class Begin(msgspec.Struct):
    """A call's arrival in its session: admitted with an intent, given a verdict, or refused."""

    keys: EvidenceKeys
    principal: Principal
    session_name: str | None
    first: First
    # The ids whose revocation would end the caller's credential.
    revocable: tuple[str, ...] = ()
    # The stop reason with which a refusal closes the session, if it does.
    ends_session: str | None = None
    # If only other calls' holds keep it out, it fails with Held and is not yet refused.
    may_wait: bool = True
    setting: Setting | None = None
    # Set if its ledgers or its claims refused it.
    refusal: Refusal | None = None
    # Where the last try put it, whether or not that try is known to have committed.
    written: tuple[Placed, int] | None = None
    _name_key: str = ""

    def __post_init__(self) -> None:
        if self.session_name:
            self._name_key = heads.name_key(self.keys, self.principal, self.session_name)

    @property
    def event(self) -> CallStarted | ToolStarted | ToolChecked | CallRefused | McpOpened:
        return self.first if isinstance(self.first, _PLAIN) else self.first.event

    @property
    def demand(self) -> Demand | None:
        return None if isinstance(self.first, _PLAIN) else self.first.demand

    @property
    def claims(self) -> Claims | None:
        return self.first.claims if isinstance(self.first, ToolIntent) else None

    def size(self) -> int:
        first = self.first
        if isinstance(first, Intent):
            return _size_with((*first.messages, *first.pieces.values()))
        return _size_with(() if isinstance(first, _PLAIN) else first.pieces.values())

    def declare(self, needs: Needs) -> None:
        needs.tenants.add(self.keys.tenant_id)
        needs.revocable.update(self.revocable)
        if demand := self.demand:
            needs.ledger_tenants.add(self.keys.tenant_id)
            needs.accounts[id(demand.accounts)] = demand.accounts
        if self._name_key:
            needs.names[self._name_key] = self.keys
        if setting := self.setting:
            if setting.mcp_session:
                needs.mcp_sessions.add(setting.mcp_session)
            if claims := self.claims:
                needs.marks.update(claims.marks)

    def apply(self, batch: Batch) -> Placed:
        if self.written and self._was_committed(batch, *self.written):
            return self.written[0]
        self.written = None
        if batch.versions.get(self.keys.tenant_id) != self.event.config_version:
            raise Stale
        if not batch.revoked.isdisjoint(self.revocable):
            raise Stale
        setting = self.setting
        if (
            setting
            and setting.mcp_session
            and batch.mcp_revisions.get(setting.mcp_session) != setting.revision
        ):
            raise Stale
        if not batch.lease_is_live:
            raise LeaseLost
        newest = batch.newest_named(self._name_key)
        claims = self.claims
        retry = batch.claims.retry_of(self.keys, claims) if claims else None
        admission = None if retry else self._admission(batch)
        if claims and not (retry or (admission and admission.obstacle)):
            # The last step that can fail, since it writes at once.
            batch.claims.spend(claims.approvals)
        session = newest if newest and newest.head.state == OPEN else self._new_session(batch, newest)
        placed = Placed(session.head.id, session.head.name)
        self.written = placed, session.head.event_count
        if isinstance(self.first, Intent):
            self.refusal = start_attempt(batch, session, self.first, admission)
            session.head.running_calls += self.refusal is None
        elif isinstance(self.first, ToolIntent):
            self.refusal = start_tool_call(batch, session, self.first, admission, retry)
            session.head.running_calls += self.refusal is None
        elif isinstance(self.first, Check):
            self.refusal = record_check(batch, session, self.first, admission)
        else:
            session.append(self.first, batch.time)
            if self.ends_session:
                session.begin_closing(self.ends_session)
        return placed

    def retraction(self) -> "Settle | None":
        """What settles this call if it may have been admitted, but nobody is left to forward it."""
        if self.written and isinstance(self.first, Intent | ToolIntent) and not self.refusal:
            result = Result.not_sent(self.first.event, self.claims)
            return Settle(self.keys, self.principal, self.written[0], result, has_holds=bool(self.demand))
        return None

    def _admission(self, batch: Batch) -> Admission | None:
        if not (demand := self.demand):
            return None
        batch.require_ledgers(self.keys.tenant_id)
        admission = Admission(batch.book, self.keys.tenant_id, demand)
        if self.may_wait and admission.obstacle and admission.obstacle.lack is Lack.HELD:
            raise Held(admission.obstacle.account.key)
        return admission

    def _was_committed(self, batch: Batch, placed: Placed, seq: int) -> bool:
        rows = batch.sql.select(
            "SELECT text FROM gateway_event WHERE session_id = ? AND seq = ?", (placed.session_id, seq)
        )
        return any(f'"call":"{self.event.call}"' in text for (text,) in rows)

    def _new_session(self, batch: Batch, newest: LockedSession | None) -> LockedSession:
        session = _open_session(
            batch,
            self.keys,
            self.principal,
            session_id=self.setting.one_shot_id if self.setting else None,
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
    has_holds: bool = False
    is_bare: bool = False
    # Set if its ledgers refused the next attempt, which ends the call.
    then_refusal: Refusal | None = None

    def size(self) -> int:
        return _size_with(self.result.pieces.values()) + len(self.result.answer or b"")

    def declare(self, needs: Needs) -> None:
        needs.sessions[self.placed.session_id] = self.keys
        needs.calls.add(self.result.event.call)
        if self.has_holds:
            needs.ledger_tenants.add(self.keys.tenant_id)
        if self.then and self.then.demand:
            needs.accounts[id(self.then.demand.accounts)] = self.then.demand.accounts

    def apply(self, batch: Batch) -> Placed:
        event = self.result.event
        if self.has_holds:
            batch.require_ledgers(self.keys.tenant_id)
        call = batch.call(event.call)
        try:
            session = _session_of_call(batch, self.placed.session_id, event.call)
        except Quarantined:
            # Its session is altered or gone, but what the call used must be on record somewhere.
            charges = release_holds(batch, call, event)
            if charges or (event.usage and (call or not batch.has_session(self.placed.session_id))):
                self._correct(batch, None, charges)
            raise
        if call and call.attempt == event.attempt:
            batch.set_call(call.id, None)
            if self.result.claims:
                settle_claims(batch, session, self.result)
            if call.lease_id is None:
                self._correct(batch, session)
            else:
                self._finish(batch, session, call)
        if self.then and not (self.then_refusal or ((next_ := batch.call(event.call)) and next_.lease_id)):
            raise LeaseLost
        return self.placed

    def _finish(self, batch: Batch, session: LockedSession, call: OpenCall) -> None:
        event, then = self.result.event, self.then
        for refused_tool in self.result.refused_tools:
            session.append(refused_tool, batch.time)
        event.charges = release_holds(batch, call, event)
        finish_attempt(batch, session, self.result, event)
        if then:
            demand = then.demand
            admission = Admission(batch.book, self.keys.tenant_id, demand, session.totals) if demand else None
            self.then_refusal = start_attempt(batch, session, then, admission)
        if not then or self.then_refusal:
            session.head.running_calls -= 1

    def retraction(self) -> "Settle | None":
        if not self.then:
            return None
        return Settle(
            self.keys, self.principal, self.placed, Result.not_sent(self.then.event), None, self.has_holds
        )

    def bare(self) -> "Settle":
        """The same charge with nothing else, for when the database will not take the whole entry."""
        event = self.result.event
        plain = CallFinished(*UNLINKED, event.call, event.attempt, event.outcome, event.usage, event.rates)
        return Settle(
            self.keys, self.principal, self.placed, Result(plain), None, self.has_holds, is_bare=True
        )

    def _correct(self, batch: Batch, session: LockedSession | None, charges: Amounts | None = None) -> None:
        """Note what really happened to a call that can no longer be settled in its session."""
        original = self.placed.session_id
        if session is None or session.head.state != OPEN:
            session = _open_session(batch, self.keys, self.principal, previous_id=original)
            session.begin_closing(StopReason.CORRECTION.value)
        correction = CallCorrected(**msgspec.structs.asdict(self.result.event), corrects_session=original)
        correction.charges = charges
        finish_attempt(batch, session, self.result, correction)


class RaiseHold(msgspec.Struct):
    """Holds more for a stream that has produced `seen` output tokens."""

    keys: EvidenceKeys
    placed: Placed
    started: CallStarted
    demand: ModelDemand
    seen: int
    # The hold that the attempt now has, or why it gets no more.
    answer: Usage | Refusal | None = None

    def size(self) -> int:
        return _EVENT_BYTES

    def declare(self, needs: Needs) -> None:
        needs.sessions[self.placed.session_id] = self.keys
        needs.calls.add(self.started.call)
        needs.ledger_tenants.add(self.keys.tenant_id)

    def apply(self, batch: Batch) -> Placed:
        tenant_id = self.keys.tenant_id
        batch.require_ledgers(tenant_id)
        session, call = batch.session(self.placed.session_id), batch.call(self.started.call)
        if not (call and call.holds and call.attempt == self.started.attempt):
            raise LeaseLost
        holds = decode_holds(call.holds)
        assert holds.usage
        if holds.usage.output_tokens < self.seen:
            raised = raise_holds(batch.book, tenant_id, self.demand, holds, session.totals, self.seen)
            if isinstance(raised, Refusal):
                self.answer = raised
                return self.placed
            holds = raised
            assert holds.usage
            batch.set_call(call.id, call._replace(holds=encode_holds(holds)))
            session.append(
                HoldRaised(*UNLINKED, call.id, call.attempt, holds.usage, holds.amounts), batch.time
            )
        self.answer = holds.usage
        return self.placed

    def retraction(self) -> None:
        return None


class Reconcile(msgspec.Struct):
    """Settles a lost worker's call as uncertain, at its hold."""

    keys: EvidenceKeys
    call: OpenCall
    hold: Usage | None

    def declare(self, needs: Needs) -> None:
        needs.sessions[self.call.session_id] = self.keys
        needs.calls.add(self.call.id)
        if self.call.holds:
            needs.ledger_tenants.add(self.keys.tenant_id)

    def apply(self, batch: Batch) -> Placed:
        call = self.call
        if call.holds:
            batch.require_ledgers(self.keys.tenant_id)
        hold = decode_holds(call.holds).usage if call.holds else self.hold
        event = CallFinished(*UNLINKED, call.id, call.attempt, Outcome.UNCERTAIN, hold)
        stored = batch.call(call.id)
        try:
            session = _session_of_call(batch, call.session_id, call.id)
        except Quarantined:
            release_holds(batch, stored, event)
            raise
        if stored == call:
            batch.set_call(call.id, call._replace(lease_id=None, holds=None))
            event.charges = release_holds(batch, call, event)
            session.append(event, batch.time)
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
    session_id: str | None = None,
    name: str | None = None,
    name_key: str = "",
    previous_id: str | None = None,
    generation: int = 0,
) -> LockedSession:
    session_id = session_id or new_id()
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
        opened.content = store_roles(session, {"subject": plain_piece(principal.subject)})
    session.append(opened, batch.time)
    return session
