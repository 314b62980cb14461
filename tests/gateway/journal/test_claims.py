"""Random histories of tool calls, retries and faults, against a plain model of claims and tool ledgers."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from django.db import transaction
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from gateway.journal import leases
from gateway.journal.arrivals import Begin
from gateway.journal.attempts import Result
from gateway.journal.batch import Placed, append
from gateway.journal.claims import Claims, Retry
from gateway.journal.errors import Stale
from gateway.journal.ids import new_id
from gateway.journal.reconcile import reconcile_lost_calls
from gateway.journal.settlements import Settle
from gateway.journal.sql import Sql
from gateway.journal.tool_calls import ToolIntent
from gateway.ledgers.accounts import accounts_of
from gateway.ledgers.tool_demands import tool_demand
from gateway.mcp import claimed
from gateway.mcp.tables import Approval, Claim
from gateway.models import Event, Lease, Ledger, Session
from gateway.policy.findings import Findings
from gateway.receipts.events import UNLINKED, CallFinished, Outcome, ToolStarted
from gateway.refusals import Code
from tenants.actions.editing import editing
from tenants.actions.policies import save_policy
from tenants.actions.tenants import create_tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot
from tests.support.journal import Recorder, evidence_of

pytestmark = pytest.mark.django_db(transaction=True)

CAP, RUN_SECONDS, KEY_SECONDS, WINDOW_SECONDS = 8, 60, 1000, 100
COMMITS = st.sampled_from(["once", "answer lost", "rolled back"])
# The amount, which is all of the request; its key; whether it has a window; whether it needs an approval.
ARRIVALS = st.tuples(st.sampled_from([1, 2]), st.sampled_from([None, "a", "b"]), st.booleans(), st.booleans())
# Which call; how it ends; whether the database takes only its bare settlement.
ENDINGS = st.tuples(
    st.integers(0, 9),
    st.sampled_from([Outcome.COMPLETED, Outcome.NOT_SENT, Outcome.UNCERTAIN]),
    st.sampled_from([False, False, True]),
)
numbers = count()
seen = Counter()


def arrival(recorder, session, claims, demand=None):
    event = ToolStarted(*UNLINKED, new_id(), 1, recorder.version(), None, "tools/call", "shop", "", "pay")
    intent = ToolIntent(event, {}, b"sent", (), demand, claims)
    return Begin(recorder.keys, recorder.principal, session, intent, may_wait=False)


def ending(begin, outcome=Outcome.COMPLETED):
    """A call that completes answers with its own id."""
    call = begin.event.call
    answer = call.encode() if outcome is Outcome.COMPLETED else None
    result = Result(CallFinished(*UNLINKED, call, 1, outcome, None), claims=begin.claims, answer=answer)
    return Settle(begin.keys, begin.principal, begin.written[0], result, has_holds=bool(begin.demand))


@dataclass(eq=False)
class Call:
    begin: Begin
    amount: int
    is_reconciled: bool = False
    is_quarantined: bool = False


@dataclass
class Mark:
    call: Call
    until: datetime
    is_answered: bool = False


class Till(RuleBasedStateMachine):
    # In the past, so that leases renewed by the real clock are live.
    now = None

    def __init__(self):
        super().__init__()
        Till.now = datetime(2024, 2, 28, 12, tzinfo=UTC)
        Claim.unscoped.all().delete()
        self.tenant = create_tenant(COMMAND_LINE, slug=f"t{next(numbers)}")
        payouts = {"paid": {"tools": ["pay"], "argument": "amount", "max": CAP}}
        with editing(COMMAND_LINE, self.tenant) as edit:
            self.policy = save_policy(edit, name="cap", kind="budget", spec={"payouts": payouts})
            save_policy(edit, name="pace", kind="rate", spec={"max_concurrent": 100})
        self.recorder = Recorder(self.tenant)
        self.rules = load_snapshot(self.tenant).policies.for_agent("bot")
        self.open, self.marks, self.spent, self.session = [], {}, 0, new_id()
        self.approve()

    @precondition(lambda self: not self.is_approved)
    @rule()
    def approve(self):
        self.approval, self.is_approved = new_id(), True
        Approval.unscoped.create(
            id=self.approval,
            tenant=self.tenant,
            policy_id=self.policy.id,
            agent_id=self.recorder.principal.agent_id,
            state="approved",
            asked_at=Till.now,
            expires_at=Till.now + timedelta(days=365),
        )

    @precondition(lambda self: self.marks)
    @rule()
    def claims_are_pruned(self):
        claimed.drop_expired()
        self.marks = {name: mark for name, mark in self.marks.items() if mark.until >= Till.now}

    @rule(
        seconds=st.sampled_from([0, 50, 120, 2000]),
        arrivals=st.lists(ARRIVALS, max_size=3),
        end=ENDINGS | st.none(),
        how=COMMITS,
    )
    def a_batch_commits(self, seconds, arrivals, end, how):
        Till.now += timedelta(seconds=seconds)
        entries = [self.end(*end)] if end and self.open else []
        begins = [self.arrival(*each) for each in arrivals]
        leases.renew(self.recorder.lease_id)
        if how == "rolled back":
            with suppress(InterruptedError), transaction.atomic():
                append(entries + begins, self.recorder.lease_id)
                raise InterruptedError
        elif how == "answer lost":
            append(entries + begins, self.recorder.lease_id)
        results = append(entries + begins, self.recorder.lease_id)[len(entries) :]
        for begin, result in zip(begins, results, strict=True):
            seen[self.judge(begin, result, is_replay=how == "answer lost")] += 1

    @precondition(lambda self: self.open)
    @rule(reconciles=st.sampled_from([True, True, False]))
    def the_lease_lapses(self, reconciles):
        Lease.objects.all().delete()
        self.recorder.lease_id = new_id()
        if reconciles:
            reconcile_lost_calls()
            for call in [call for call in self.open if not call.is_reconciled]:
                self.spent, call.is_reconciled = self.spent + call.amount, True
                if call.is_quarantined:
                    self.open.remove(call)

    @precondition(lambda self: self.open)
    @rule()
    def the_session_is_altered(self):
        if calls := [call for call in self.open if call.begin.session_name == self.session]:
            Session.of(self.tenant).filter(name=self.session).update(head="altered")
            self.session = new_id()
            for call in calls:
                call.is_quarantined = True

    @invariant()
    def the_tables_match_the_model(self):
        ledgers = {row.meter: (row.spent, row.held) for row in Ledger.of(self.tenant)}
        running = [call.amount for call in self.open if not call.is_reconciled]
        assert ledgers.get("payout:paid", (0, 0)) == (self.spent * 10**6, sum(running) * 10**6)
        assert ledgers.get("concurrent", (0, 0)) == (0, len(running))
        assert {row.mark: (row.call, row.outcome is not None) for row in Claim.unscoped.all()} == {
            name: (mark.call.begin.event.call, mark.is_answered) for name, mark in self.marks.items()
        }
        assert (Approval.unscoped.get(id=self.approval).state == "approved") == self.is_approved

    def teardown(self):
        self.the_lease_lapses(reconciles=True)
        assert not Ledger.of(self.tenant).exclude(held=0).exists()
        for session in Session.of(self.tenant).exclude(head="altered"):
            evidence = evidence_of(session)
            outcomes = [event["outcome"] for event in evidence.of_type("call.finished")]
            assert evidence.receipt.tool_calls.allowed == len(outcomes)
            assert evidence.receipt.complete == ("uncertain" not in outcomes)

    def arrival(self, amount, key, has_window, needs_approval):
        marks = ({key: KEY_SECONDS} if key else {}) | ({f"={amount}": WINDOW_SECONDS} if has_window else {})
        claims = Claims(str(amount), marks, RUN_SECONDS, [self.approval] if needs_approval else [])
        accounts = accounts_of(self.rules, self.recorder.principal, self.session)
        demand, _ = tool_demand(accounts, "pay", {"amount": amount}, Findings(), forwarded=True)
        return arrival(self.recorder, self.session, claims, demand)

    def judge(self, begin, result, is_replay):
        claims, refusal, amount = begin.claims, begin.refusal, int(begin.claims.request)
        if isinstance(result, Stale):
            assert claims.approvals
            assert not self.is_approved
            return "approval used"
        assert isinstance(result, Placed)
        live = [mark for name in claims.marks if (mark := self.marks.get(name)) and mark.until > Till.now]
        if is_replay and claims.approvals and refusal and not (live or self.is_approved):
            return "judged anew"  # its first try wrote nothing, so its second came after the whole batch
        if any(mark.call.amount != amount for mark in live):
            assert (refusal.code, refusal.outcome) == (Code.RETRY_MISMATCH, None)
            return "mismatch"
        if live:
            first = live[0].call.begin.event.call
            assert isinstance(refusal, Retry)
            assert (refusal.first.call, refusal.outcome) == (
                first,
                first.encode() if live[0].is_answered else None,
            )
            return "replayed" if refusal.outcome else "unknown"
        if self.spent + sum(call.amount for call in self.open if not call.is_reconciled) + amount > CAP:
            assert refusal.code in (Code.BUDGET_EXCEEDED, Code.BUDGET_HELD)
            return "over budget"
        assert refusal is None
        assert self.is_approved or not claims.approvals
        self.is_approved &= not claims.approvals
        self.open.append(call := Call(begin, amount))
        seen["taken again"] += not self.marks.keys().isdisjoint(claims.marks)
        for name, seconds in claims.marks.items():
            self.marks[name] = Mark(call, Till.now + timedelta(seconds=1 + RUN_SECONDS + seconds))
        return "admitted"

    def end(self, which, outcome, is_bare):
        call = self.open.pop(which % len(self.open))
        claims = call.begin.claims
        seen["corrected"] += call.is_reconciled
        seen["quarantined"] += call.is_quarantined
        if outcome is Outcome.NOT_SENT:
            self.marks = {name: mark for name, mark in self.marks.items() if mark.call is not call}
            self.is_approved |= self.approval in claims.approvals
        elif not call.is_reconciled:
            self.spent += call.amount
        if outcome is Outcome.COMPLETED and not (is_bare or call.is_quarantined):
            for name, seconds in claims.marks.items():
                if name not in self.marks or self.marks[name].call.begin.event.call <= call.begin.event.call:
                    self.marks[name] = Mark(call, Till.now + timedelta(seconds=1 + seconds), True)
        settle = ending(call.begin, outcome)
        return settle.bare() if is_bare else settle


@pytest.fixture
def clock(monkeypatch):
    begin, Till.now = Sql.begin, datetime(2024, 2, 28, 12, tzinfo=UTC)
    monkeypatch.setattr(Sql, "begin", lambda sql, lease_id: begin(sql, lease_id) and Till.now)
    monkeypatch.setattr(claimed, "database_now", lambda: Till.now)


@pytest.mark.parametrize("histories", [20, pytest.param(500, marks=pytest.mark.slow)])
def test_no_history_repeats_a_call_or_strands_what_it_took(clock, histories):
    seen.clear()
    # Shrinking a history takes minutes.
    limits = settings(max_examples=histories, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(Till, settings=limits)
    paths = {"admitted", "replayed", "unknown", "mismatch", "over budget", "approval used"}
    assert (+seen).keys() >= paths | {"taken again", "corrected", "quarantined"}


@pytest.mark.parametrize("newer_has_ended", [False, True])
def test_a_very_late_outcome_answers_no_retry_of_the_call_that_took_its_mark(
    clock, recorder, newer_has_ended
):
    claims = Claims("request", {"mark": WINDOW_SECONDS})
    recorder.commit(older := arrival(recorder, "s", claims))
    Till.now += timedelta(hours=1)
    recorder.commit(newer := arrival(recorder, "s", claims))
    retry = arrival(recorder, "s", claims)
    append([ending(older), ending(newer) if newer_has_ended else retry], recorder.lease_id)
    recorder.commit(retry)
    call = newer.event.call
    assert (retry.refusal.first.call, retry.refusal.outcome) == (
        call,
        call.encode() if newer_has_ended else None,
    )


def test_retries_in_one_batch_share_one_copy_of_the_outcome(recorder):
    first, *retries = (arrival(recorder, "s", Claims("request", {"mark": KEY_SECONDS})) for _ in range(4))
    recorder.commit(first)
    recorder.commit(ending(first))
    append(retries, recorder.lease_id)
    assert retries[0].refusal.outcome
    assert len({id(retry.refusal.outcome) for retry in retries}) == 1


def test_a_tool_that_ran_in_a_quarantined_session_is_on_record_elsewhere(recorder):
    recorder.commit(begin := arrival(recorder, "s", None))
    Session.unscoped.update(head="altered")
    for _ in range(2):
        append([ending(begin)], recorder.lease_id)
    correction = Event.unscoped.get(text__contains="call.corrected")
    assert evidence_of(correction.session).of_type("call.corrected")[0]["call"] == begin.event.call
