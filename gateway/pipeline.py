"""The one path of every call: authenticate, parse, decide, gates, admit, forward, settle.

A route supplies a `Call`, and the pipeline keeps the promises. No attempt is forwarded before its
intent is committed. Every admitted attempt is settled exactly once, however it ends. No reply is
completed before that settlement is committed.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

import msgspec

from gateway import halts, metrics, threads
from gateway.http.exchange import ClientLeft, Exchange
from gateway.identity.callers import Caller, announce_session, authenticate, session_name
from gateway.journal.arrivals import Begin, First, Setting
from gateway.journal.attempts import Check, Intent, Result
from gateway.journal.batch import Placed
from gateway.journal.errors import JournalError, Quarantined, Stale, Unavailable
from gateway.journal.heads import name_key
from gateway.journal.ids import new_id
from gateway.journal.settlements import Settle
from gateway.journal.stopped import stopped_among
from gateway.journal.tool_calls import ToolIntent
from gateway.ledgers.accounts import Account, accounts_of
from gateway.ledgers.holds import Hold
from gateway.policy.findings import Findings
from gateway.policy.guardrails import storage_scanner
from gateway.receipts.events import UNLINKED, CallFinished, CallRefused, Failure, McpOpened, Outcome
from gateway.refusals import Code, Refusal
from gateway.worker import Worker

logger = logging.getLogger(__name__)

MAX_DECISIONS = 20
# Each edit sends a waiting call to the back of its line, so under steady edits it would never get its turn.
MAX_WAITS = 3
_INTENTS = (Intent, ToolIntent)

# A check that waits, such as a person's approval. It refuses by raising a Refusal.
Gate = Callable[[], Awaitable[None]]


class Ending(msgspec.Struct):
    """How an attempt ended: what to record, and what the client then gets."""

    result: Result
    deliver: Callable[[], Awaitable[None]]
    # Nothing has reached the client, and another target might do better.
    may_fall_back: bool = False


class Attempt(Protocol):
    def intent(self, call_id: str, number: int, accounts: Sequence[Account]) -> Intent | ToolIntent: ...

    async def forward(self, hold: Hold) -> Ending:
        """Send the request and relay all of the reply but its end."""

    def interrupted(self, outcome: Outcome) -> Result:
        """What to record if `forward` is stopped where it now stands."""


class Decision(msgspec.Struct, frozen=True):
    attempts: Sequence[Attempt]
    gates: Sequence[Gate] = ()
    # For a call that forwards nothing: what to record under its id, once the gates have passed.
    check: Callable[[str], Check | McpOpened] | None = None


class Call:
    kind: str
    # What was asked for, once that is known.
    model: str | None = None
    setting: Setting | None = None
    # What policies make of the request. The pipeline starts it afresh before each `parse`.
    findings: Findings

    async def parse(self, caller: Caller, session: str | None) -> None:
        """Read the request. It is called again, with the same effect, if the configuration changes."""
        raise NotImplementedError

    def default_session(self) -> str | None:
        """The name of the call's session, if neither its token nor a header gives one."""
        return None

    def refused(self, call_id: str, caller: Caller, refusal: Refusal) -> First:
        """What records a refusal."""
        # Both texts can quote the request, and an event can never be erased.
        redact = storage_scanner(caller).redact
        return CallRefused(
            *UNLINKED,
            call=call_id,
            config_version=caller.snapshot.version,
            key=caller.principal.key_id,
            kind=self.kind,
            status=refusal.code.status,
            error=Failure(refusal.code.value, redact(refusal.message)),
            model=self.model and redact(self.model),
            token=caller.token,
            findings=self.findings,
        )

    def decide(self, caller: Caller) -> Decision:
        """Pure: it reads only the request and the caller's snapshot."""
        raise NotImplementedError


async def run(
    worker: Worker, tenant: str, exchange: Exchange, call: Call, caller: Caller | None = None
) -> None:
    """Take one call from its headers to its reply. Raises Refusal, JournalError or ClientLeft."""
    if caller is None:
        caller = await authenticate(worker.snapshots, tenant, exchange, may_be_stale=True)
        announce_session(exchange)
    if worker.draining:
        raise Refusal(Code.DRAINING, "This gateway is shutting down. Try again.")
    worker.writer.reserve_place()
    try:
        for tries in range(MAX_DECISIONS):
            try:
                begin, placed, decision = await _admit(worker, exchange, call, caller, tries < MAX_WAITS)
                break
            except Stale:
                exchange.reply_headers = ()
                caller = await authenticate(worker.snapshots, tenant, exchange, may_be_stale=False)
                announce_session(exchange)
        else:
            raise Unavailable("The configuration keeps changing.")
        if decision.attempts:
            worker.snapshots.running[exchange].session_id = placed.session_id
            ending = await _forward_and_settle(worker, exchange, begin, placed, decision.attempts)
            await ending.deliver()
    finally:
        worker.writer.release_place()


async def refuse_if_suspended(
    worker: Worker, exchange: Exchange, caller: Caller, kind: str, session: str | None = None
) -> None:
    """For a request that is never admitted, and whose caller was found in the current configuration."""
    if refusal := caller.suspension():
        call = Call()
        call.kind, call.findings = kind, Findings()
        # Only an edit in this very moment leaves it unrecorded.
        with suppress(Stale):
            await _begin(worker, exchange, caller, session, call.refused(new_id(), caller, refusal), None)
        raise refusal


async def _admit(
    worker: Worker, exchange: Exchange, call: Call, caller: Caller, may_wait: bool
) -> tuple[Begin, Placed, Decision]:
    """Commit the call's intent, or commit its refusal and raise that."""
    call_id, name, call.findings = new_id(), None, Findings()
    try:
        name = session_name(exchange, caller) or call.default_session()
        if suspension := caller.suspension():
            raise suspension
        await call.parse(caller, name)
        decision = call.decide(caller)
        accounts = accounts_of(caller.rules, caller.principal, name)
        if decision.attempts:
            accounts.require_holders(call.findings)
        if decision.gates and name:
            await _watch_name(worker, exchange, caller, name)
        for gate in decision.gates:
            with exchange.until_client_leaves():
                await gate()
    except Refusal as refusal:
        setting = call.setting
        if refusal.code in halts.CODES:
            # Its request may be unread, and then its MCP session is not known as it now stands.
            refused = Call.refused(call, call_id, caller, refusal)
            setting = setting and Setting(one_shot_id=setting.one_shot_id)
        else:
            refused = call.refused(call_id, caller, refusal)
        begin, _ = await _begin(worker, exchange, caller, name, refused, setting, refusal.ends_session)
        if begin.refusal:
            raise begin.refusal from None
        raise
    first: First
    if decision.check:
        first = decision.check(call_id)
    else:
        first = decision.attempts[0].intent(call_id, 1, accounts.for_models)
        first.findings = call.findings
    begin, placed = await _begin(worker, exchange, caller, name, first, call.setting, may_wait=may_wait)
    if begin.refusal:
        raise begin.refusal
    return begin, placed, decision


async def _watch_name(worker: Worker, exchange: Exchange, caller: Caller, name: str) -> None:
    """Admission would notice a stop too late: after a person or a decision point was asked."""
    key = worker.snapshots.running[exchange].name_key = name_key(caller.snapshot.keys, caller.principal, name)
    if await threads.read(stopped_among, (), [key]):
        raise halts.session_stopped()


async def _begin(
    worker: Worker,
    exchange: Exchange,
    caller: Caller,
    name: str | None,
    first: First,
    setting: Setting | None,
    ends_session: str | None = None,
    may_wait: bool = True,
) -> tuple[Begin, Placed]:
    begin = Begin(
        caller.snapshot.keys, caller.principal, name, first, caller.revocable, ends_session, may_wait, setting
    )
    try:
        placed = await worker.lines.admit(begin, exchange)
    except Quarantined as error:
        announce_session(exchange, error.session_id, name)
        raise
    except JournalError:
        announce_session(exchange, name=name)
        raise
    announce_session(exchange, *placed)
    return begin, placed


async def _forward_and_settle(
    worker: Worker, exchange: Exchange, begin: Begin, placed: Placed, attempts: Sequence[Attempt]
) -> Ending:
    def settlement(result: Result, then: Intent | None = None) -> Settle:
        metrics.ATTEMPTS[result.event.outcome].inc()
        return Settle(begin.keys, begin.principal, placed, result, then, bool(accounts))

    admitted_at, intent = time.monotonic(), begin.first
    assert isinstance(intent, _INTENTS)
    accounts = intent.demand.accounts if intent.demand else ()
    for number, attempt in enumerate(attempts, 1):
        try:
            with exchange.until_client_leaves():
                ending = await attempt.forward(Hold(worker.writer, begin.keys, placed, intent))
            falls_back = ending.may_fall_back and number < len(attempts)
            following = (
                attempts[number].intent(begin.event.call, number + 1, accounts) if falls_back else None
            )
            assert not isinstance(following, ToolIntent), "A tool call is never tried again."
        except BaseException as error:
            await _settle_interrupted(worker, settlement(_interrupted(attempt, intent, error)), error)
            raise
        settle = settlement(ending.result, following)
        await worker.writer.commit_or_retract(settle)
        if following is None or settle.then_refusal:
            break
        intent = following
    metrics.CALL_SECONDS.observe(time.monotonic() - admitted_at)
    return ending


async def _settle_interrupted(worker: Worker, settle: Settle, error: BaseException) -> None:
    """Telling the client of an interruption ends its reply, so the outcome is committed first."""
    if isinstance(error, Refusal):
        await worker.writer.commit(settle)
    elif isinstance(error, ClientLeft) or not (isinstance(error, Exception) or worker.draining):
        worker.writer.commit_unattended(settle)
    else:
        with suppress(JournalError):
            await worker.writer.commit(settle)


def _interrupted(attempt: Attempt, intent: Intent | ToolIntent, error: BaseException) -> Result:
    try:
        result = attempt.interrupted(Outcome.CANCELLED if isinstance(error, ClientLeft) else Outcome.CUT)
    except Exception:
        # Whatever broke the attempt may break its account too, and nobody else settles a live worker's call.
        logger.exception("An attempt could not say how it ended.")
        started, hold = intent.event, intent.event.hold if isinstance(intent, Intent) else None
        return Result(CallFinished(*UNLINKED, started.call, started.attempt, Outcome.UNCERTAIN, hold))
    if isinstance(error, Refusal):
        result.event.error = Failure(error.code.value, error.message)
    return result
