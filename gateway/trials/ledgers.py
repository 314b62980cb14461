"""Replays past calls on a budget's or rate's ledgers, at their own times and with their own charges."""

import heapq
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, cast

from msgspec.structs import replace

from gateway.identity.callers import Caller
from gateway.journal.sql import Row, Sql
from gateway.ledgers.accounts import Accounts, accounts_of
from gateway.ledgers.admission import Admission
from gateway.ledgers.book import Book, Holds
from gateway.ledgers.demands import UNLIMITED_OUTPUT, Demand, ModelDemand
from gateway.ledgers.lines import WAIT_SECONDS
from gateway.ledgers.shortfalls import Lack
from gateway.ledgers.tool_demands import reading_demand, tool_demand
from gateway.llm import pricing
from gateway.llm.estimates import DEFAULT_OUTPUT_HOLD
from gateway.llm.view import Tokens
from gateway.policy.findings import Findings
from gateway.receipts.events import CallFinished, CallStarted, Rates
from gateway.refusals import Refusal
from gateway.trials.callers import Callers
from gateway.trials.content import Content
from gateway.trials.judges import Judge, Ruled
from gateway.trials.record import Attempt, PastCall
from gateway.trials.verdicts import CannotJudge, Gap, Verdict, gravest

_PAUSE = timedelta(seconds=0.25)
# Of two things in one instant, an outcome comes before an arrival.
_SETTLING, _ARRIVING = 0, 1

# It yields each time that it waits for.
_Life = Generator[tuple[datetime, int]]


class _Memory:
    """Stands in for the database: the three statements that a Book makes."""

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}

    def select_each(self, statement: str, names: Iterable[str]) -> list[Row]:
        return [self._rows[name] for name in names if name in self._rows]

    def insert(self, statement: str, rows: Iterable[Row]) -> None:
        self._rows |= {row[0]: row for row in rows}

    def select(self, statement: str, alert: Row) -> list[Row]:
        return []


class LedgerJudge(Judge):
    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        self._sql = cast(Sql, _Memory())
        self._caps_dollars = getattr(spec, "max_usd", None) is not None

    @property
    def roles(self) -> Collection[str]:
        return ["arguments"] if getattr(self.spec, "payouts", None) else []

    def notes(self) -> Iterator[str]:
        yield "Counts start at zero, and take in only the calls that were looked at."
        if self._caps_dollars or self.spec.max_tokens is not None:
            yield (
                "Calls were charged what they cost at the time. What each would have held beforehand is an "
                "estimate, so a call right at the cap could fall either way."
            )

    def rule(self, calls: Sequence[PastCall], callers: Callers) -> Iterator[Ruled | None]:
        calls = sorted(calls, key=lambda call: (call.time, call.session.id, call.start.seq))
        content, ruled = Content(calls, self.roles), list[Ruled]()
        lives = [self._live(call, callers, content, ruled) for call in calls]
        # Being sorted, it is a heap already.
        agenda = [(call.time, _ARRIVING, number) for number, call in enumerate(calls)]
        while agenda:
            number = heapq.heappop(agenda)[2]
            if then := next(lives[number], None):
                heapq.heappush(agenda, (*then, number))
            yield ruled.pop() if ruled else None

    def _live(self, call: PastCall, callers: Callers, content: Content, ruled: list[Ruled]) -> _Life:
        findings, verdict = Findings(), cast(Verdict | Gap | None, None)
        try:
            if call.was_refused:
                raise CannotJudge(Gap.REFUSED)
            caller = callers.of(call)
            accounts = accounts_of(caller.rules, caller.principal, call.session_name)
            accounts.require_holders(findings)
            now = call.time
            for attempt in call.attempts:
                demand = self._demand(call, attempt, caller, accounts, content, findings)
                now = yield from self._attempt(call, attempt, demand, now, findings)
        except CannotJudge as cannot:
            verdict = cannot.gap
        except Refusal:
            pass
        ruled.append((call, verdict or gravest(findings)))

    def _attempt(
        self, call: PastCall, attempt: Attempt, demand: Demand, now: datetime, findings: Findings
    ) -> Generator[tuple[datetime, int], None, datetime]:
        """Returns when it ended. Raises a Refusal."""
        gives_up = now + timedelta(seconds=WAIT_SECONDS)
        while True:
            book = Book(self._sql, now, [demand.accounts], ())
            admission = Admission(book, 0, demand)
            if not (admission.obstacle and admission.obstacle.lack is Lack.HELD and now < gives_up):
                break
            yield (now := now + _PAUSE), _ARRIVING
        findings += admission.findings()
        if admission.obstacle:
            raise admission.refuse()
        held, _ = admission.take(is_over=call.is_check)
        book.write(self._sql, "", ())
        if attempt.end and held:
            now += datetime.fromisoformat(attempt.end.time) - datetime.fromisoformat(attempt.start.time)
            yield now, _SETTLING
            book, lowered = Book(self._sql, now, (), held), admission.grant.lowered
            book.settle(Holds(None, held), _within(attempt.end, lowered[0]) if lowered else attempt.end)
            book.write(self._sql, "", ())
        return now

    def _demand(
        self,
        call: PastCall,
        attempt: Attempt,
        caller: Caller,
        accounts: Accounts,
        content: Content,
        findings: Findings,
    ) -> Demand:
        start = attempt.start
        if isinstance(start, CallStarted):
            hold = start.hold
            # A hold does not say whether the request set a limit, but these are what one without gets.
            is_asked = not start.output_limit and hold.output_tokens not in (
                DEFAULT_OUTPUT_HOLD,
                UNLIMITED_OUTPUT,
            )
            limit = hold.output_tokens if is_asked else None
            rates = _rates(start, attempt.end, caller) if self._caps_dollars else None
            likely = hold.input_tokens * 3 // 4
            return ModelDemand(
                accounts.for_models, hold.input_tokens, limit, 1, rates, start.attempt > 1, likely
            )
        if call.tool is None:
            return reading_demand(accounts)
        arguments = content.part(start, "arguments") if self.roles else None
        return tool_demand(accounts, call.tool, arguments, findings, forwarded=not call.is_check)[0]


def _rates(start: CallStarted, end: CallFinished | None, caller: Caller) -> Rates | None:
    if start.hold.unpriced:
        return None
    if end and end.rates:
        return end.rates
    # An attempt that was charged nothing recorded no rates.
    route, backend = caller.snapshot.route_for(start.model), caller.snapshot.backends.get(start.backend)
    if not (route and backend):
        raise CannotJudge(Gap.ROUTE)
    return pricing.rates_for(route.price, backend.url, start.upstream_model)


def _within(end: CallFinished, output_limit: int) -> CallFinished:
    """The outcome, had the reply been held to that limit."""
    usage = end.usage
    if usage is None or usage.output_tokens <= output_limit:
        return end
    tokens = Tokens(usage.input_tokens, usage.cached_input_tokens, usage.cache_write_tokens, output_limit)
    return replace(end, usage=pricing.charge(tokens, end.rates, estimated=True))
