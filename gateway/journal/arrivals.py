"""The entry with which a call arrives. Applying it twice has the effect of applying it once."""

import msgspec

from gateway import halts
from gateway.journal import heads
from gateway.journal.attempts import (
    Check,
    FirstEvent,
    Intent,
    Result,
    record_check,
    refused,
    start_attempt,
)
from gateway.journal.batch import Batch, Needs, Placed
from gateway.journal.claims import Claims
from gateway.journal.content import queued_size
from gateway.journal.errors import Held, LeaseLost, Stale
from gateway.journal.heads import OPEN, LockedSession
from gateway.journal.opening import open_session
from gateway.journal.settlements import Settle
from gateway.journal.tool_calls import ToolIntent, start_tool_call
from gateway.ledgers.admission import Admission
from gateway.ledgers.demands import Demand
from gateway.ledgers.shortfalls import Lack
from gateway.receipts.events import (
    CallRefused,
    McpOpened,
    StopReason,
)
from gateway.refusals import Refusal
from tenants.snapshot import EvidenceKeys, Principal

_PLAIN = (CallRefused, McpOpened)
_STOPPED = StopReason.STOPPED.value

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
    # Set if its ledgers, its claims or a stop refused it.
    refusal: Refusal | None = None
    # Where the last try put it, whether or not that try is known to have committed.
    written: tuple[Placed, int] | None = None
    _name_key: str = ""

    def __post_init__(self) -> None:
        if self.session_name:
            self._name_key = heads.name_key(self.keys, self.principal, self.session_name)

    @property
    def event(self) -> FirstEvent:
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
            return queued_size((*first.messages, *first.pieces.values()))
        return queued_size(() if isinstance(first, _PLAIN) else first.pieces.values())

    def declare(self, needs: Needs) -> None:
        needs.tenants.add(self.keys.tenant_id)
        needs.revocable.update(self.revocable)
        if demand := self.demand:
            needs.ledger_tenants.add(self.keys.tenant_id)
            needs.accounts[id(demand.accounts)] = demand.accounts
        if self._name_key:
            needs.names[self._name_key] = self.keys
        if self.setting and self.setting.mcp_session:
            needs.mcp_sessions.add(self.setting.mcp_session)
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
        if newest and newest.head.stop_reason == _STOPPED:
            return self._refuse_after_stop(batch, newest)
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

    def retraction(self) -> Settle | None:
        """What settles this call if it may have been admitted, but nobody is left to forward it."""
        if self.written and isinstance(self.first, Intent | ToolIntent) and not self.refusal:
            result = Result.not_sent(self.first.event, self.claims)
            return Settle(self.keys, self.principal, self.written[0], result, has_holds=bool(self.demand))
        return None

    def _refuse_after_stop(self, batch: Batch, stopped: LockedSession) -> Placed:
        """A stopped session takes no more events and gets no successor, so a one-shot holds the refusal."""
        session = open_session(batch, self.keys, self.principal, previous_id=stopped.head.id)
        session.begin_closing(StopReason.ONE_SHOT.value)
        # Under the stopped name, so that no client takes up the one-shot's.
        placed = Placed(session.head.id, stopped.head.name)
        self.written, self.refusal = (placed, session.head.event_count), halts.session_stopped()
        session.append(refused(self.event, self.refusal), batch.time)
        return placed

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
        session = open_session(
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
