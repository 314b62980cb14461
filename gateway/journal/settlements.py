"""The entries that change or end a running call. Applying one twice has the effect of applying it once."""

import msgspec

from gateway.journal.attempts import (
    Intent,
    Result,
    finish_attempt,
    release_holds,
    start_attempt,
)
from gateway.journal.batch import Batch, Needs, OpenCall, Placed
from gateway.journal.content import queued_size
from gateway.journal.errors import LeaseLost, Quarantined
from gateway.journal.heads import OPEN, LockedSession
from gateway.journal.opening import open_session
from gateway.journal.tool_calls import settle_claims
from gateway.ledgers.admission import Admission, raise_holds
from gateway.ledgers.book import decode_holds, encode_holds
from gateway.ledgers.demands import ModelDemand
from gateway.receipts.events import (
    UNLINKED,
    Amounts,
    CallCorrected,
    CallFinished,
    CallStarted,
    HoldRaised,
    Outcome,
    StopReason,
    Usage,
)
from gateway.refusals import Refusal
from tenants.snapshot import EvidenceKeys, Principal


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
        return queued_size(self.result.pieces.values()) + len(self.result.answer or b"")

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
            if charges or (event.may_have_run and (call or not batch.has_session(self.placed.session_id))):
                self._correct(batch, None, charges)
            if call and self.result.claims and not event.may_have_run:
                batch.claims.release(self.result.claims, event.call)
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
        is_last = not then or self.then_refusal is not None
        session.head.running_calls -= is_last
        batch.publish_outcome(session.head, call, event, is_last=is_last)

    def retraction(self) -> Settle | None:
        if not self.then:
            return None
        return Settle(
            self.keys, self.principal, self.placed, Result.not_sent(self.then.event), None, self.has_holds
        )

    def bare(self) -> Settle:
        """The same charge with nothing else, for when the database will not take the whole entry."""
        event = self.result.event
        plain = CallFinished(*UNLINKED, event.call, event.attempt, event.outcome, event.usage, event.rates)
        plain.is_error = event.is_error
        result = Result(plain, claims=self.result.claims)
        return Settle(self.keys, self.principal, self.placed, result, None, self.has_holds, is_bare=True)

    def _correct(self, batch: Batch, session: LockedSession | None, charges: Amounts | None = None) -> None:
        """Note what really happened to a call that can no longer be settled in its session."""
        original = self.placed.session_id
        if session is None or session.head.state != OPEN:
            session = open_session(batch, self.keys, self.principal, previous_id=original)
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
        return queued_size(())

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
        if stored and stored == call._replace(target=stored.target):
            batch.set_call(call.id, stored._replace(lease_id=None, holds=None))
            event.charges = release_holds(batch, call, event)
            session.append(event, batch.time)
            session.head.running_calls -= 1
            batch.publish_outcome(session.head, stored, event, is_last=True)
        return Placed(session.head.id, session.head.name)


def _session_of_call(batch: Batch, session_id: str, call_id: str) -> LockedSession:
    try:
        return batch.session(session_id)
    except Quarantined:
        batch.set_call(call_id, None)
        raise
