"""Random histories of calls, faults and edits, against a plain model of what each ledger must hold."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from django.db import transaction
from hypothesis import settings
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
from gateway.journal.errors import Held, LeaseLost
from gateway.journal.ids import new_id
from gateway.journal.reconcile import reconcile_lost_calls
from gateway.journal.settlements import RaiseHold, Settle
from gateway.journal.sql import Sql
from gateway.ledgers.accounts import accounts_of
from gateway.ledgers.demands import ModelDemand
from gateway.models import Event, Lease, Ledger, Session
from gateway.receipts.events import UNLINKED, CallFinished, Outcome, Usage
from tenants.actions.editing import editing
from tenants.actions.policies import save_policy
from tenants.actions.tenants import create_tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot
from tests.support.journal import RATES, Recorder, evidence_of

INPUT = 20
# How a commit goes: once, again because its answer was lost, or again because it was rolled back.
COMMITS = st.sampled_from(["once", "answer lost", "rolled back"])
CAPS = st.sampled_from(["0.002", "0.01", "0.05", "1"])
WHICH = st.integers(0, 100)
numbers = count()
seen = Counter()


def cost(output):
    return INPUT * 2000 + output * 10_000


@dataclass
class Running:
    begin: Begin
    lease: str
    day: str
    attempt: int
    output_held: int


class Books(RuleBasedStateMachine):
    # In the past, so that leases renewed by the real clock are live.
    now = None

    def __init__(self):
        super().__init__()
        Books.now = datetime(2024, 2, 28, 12, tzinfo=UTC)
        self.tenant = create_tenant(COMMAND_LINE, slug=f"t{next(numbers)}")
        self.recorder = Recorder(self.tenant)
        self.running, self.lost, self.reconciled = [], [], []
        self.spent = Counter()
        self.change_cap("0.01")

    @rule(cap=CAPS)
    def change_cap(self, cap):
        with editing(COMMAND_LINE, self.tenant) as edit:
            save_policy(edit, name="daily", kind="budget", spec={"period": "day", "max_usd": cap})
            save_policy(edit, name="short", kind="budget", spec={"per": "session", "max_tokens": 3000})
            save_policy(edit, name="watch", kind="budget", spec={"max_turns": 2}, mode="observe")
            save_policy(edit, name="pace", kind="rate", spec={"max_tokens": 10**6, "max_concurrent": 6})
        self.cap = round(float(cap) * 1e9)
        self.rules = load_snapshot(self.tenant).policies.for_agent("bot")

    @rule(hours=st.sampled_from([1, 12, 24]))
    def time_passes(self, hours):
        Books.now += timedelta(hours=hours)

    @rule(
        calls=st.lists(
            st.tuples(st.sampled_from([None, "a", "b"]), st.sampled_from([None, 50, 300, 128_000])),
            min_size=1,
            max_size=3,
        ),
        how=COMMITS,
        may_wait=st.booleans(),
    )
    def admit(self, calls, how, may_wait):
        recorder = self.recorder
        begins = [
            Begin(recorder.keys, recorder.principal, name, self.intent(name, limit), may_wait=may_wait)
            for name, limit in calls
        ]
        for begin, result in zip(begins, self.commit(begins, recorder.lease_id, how), strict=True):
            assert isinstance(result, Placed | Held)
            if isinstance(result, Held) or begin.refusal:
                seen[begin.refusal.code if begin.refusal else "waited"] += 1
            else:
                seen["lowered" if begin.event.output_limit else "admitted"] += 1
                self.started(begin, begin.event, recorder.lease_id)

    @precondition(lambda self: self.running)
    @rule(which=WHICH, share=st.sampled_from([0, 0.3, 1, 1.5]), how=COMMITS)
    def settle(self, which, share, how):
        call = self.running.pop(which % len(self.running))
        self.finish(call, Outcome.COMPLETED, int(call.output_held * share), how)

    @precondition(lambda self: self.running)
    @rule(which=WHICH, how=COMMITS)
    def disconnect(self, which, how):
        call = self.running.pop(which % len(self.running))
        self.finish(call, Outcome.CANCELLED, call.output_held // 2, how)

    @precondition(lambda self: self.running)
    @rule(which=WHICH, falls_back=st.booleans(), how=COMMITS)
    def never_sent(self, which, falls_back, how):
        call = self.running.pop(which % len(self.running))
        then = None
        if falls_back:
            then = self.intent(call.begin.session_name, 50, call.begin.event.call, call.attempt + 1)
        settle = self.finish(call, Outcome.NOT_SENT, None, how, then)
        if then and not settle.then_refusal:
            seen["fell back"] += 1
            self.started(call.begin, then.event, call.lease)

    @precondition(lambda self: self.running)
    @rule(which=WHICH, how=COMMITS)
    def overrun(self, which, how):
        call = self.running[which % len(self.running)]
        begin = call.begin
        started = self.intent(None, None, begin.event.call, call.attempt).event
        entry = RaiseHold(begin.keys, begin.written[0], started, begin.demand, call.output_held + 1)
        assert self.commit([entry], call.lease, how) == [begin.written[0]]
        if isinstance(entry.answer, Usage):
            seen["raised"] += 1
            assert entry.answer.output_tokens > call.output_held
            call.output_held = entry.answer.output_tokens

    @precondition(lambda self: self.running)
    @rule()
    def crash(self):
        Lease.objects.filter(id=self.recorder.lease_id).delete()
        self.recorder.lease_id = new_id()
        self.lost += self.running
        self.running = []

    @rule()
    def reconcile(self):
        assert reconcile_lost_calls() == len(self.lost)
        for call in self.lost:
            seen["reconciled"] += 1
            self.spent[call.day] += cost(call.output_held)
        self.reconciled += self.lost
        self.lost = []

    @precondition(lambda self: self.lost or self.reconciled)
    @rule(which=WHICH, how=COMMITS)
    def lost_worker_comes_back(self, which, how):
        if self.reconciled:
            seen["corrected"] += 1
            self.finish(
                self.reconciled.pop(which % len(self.reconciled)), Outcome.COMPLETED, 7, how, charged=False
            )
        else:
            self.finish(self.lost.pop(which % len(self.lost)), Outcome.COMPLETED, 7, how)

    @invariant()
    def the_dollar_ledgers_match_the_model(self):
        rows = list(Ledger.of(self.tenant).filter(meter="usd"))
        assert +Counter({row.period: row.spent for row in rows}) == +self.spent
        assert +Counter({row.period: row.held for row in rows}) == self.held()

    def teardown(self):
        self.lost += self.running
        self.running = []
        Lease.objects.all().delete()
        self.reconcile()
        sessions = Session.of(self.tenant)
        receipts = [evidence_of(session).receipt for session in sessions]
        assert sum(receipt.usage.cost_usd_nanos for receipt in receipts) == self.spent.total()
        named = Counter()
        for text in Event.unscoped.filter(session__in=sessions).values_list("text", flat=True):
            named.update(json.loads(text).get("charges", {}))
        assert +Counter(dict(Ledger.of(self.tenant).values_list("name", "spent"))) == named
        assert not Ledger.of(self.tenant).exclude(held=0).exists()

    def held(self):
        held = Counter()
        for call in self.running + self.lost:
            held[call.day] += cost(call.output_held)
        return held

    def intent(self, name, limit, call=None, attempt=1):
        intent = self.recorder.intent(call=call, attempt=attempt)
        accounts = accounts_of(self.rules, self.recorder.principal, name).for_models
        intent.demand = ModelDemand(accounts, INPUT, limit, 1, RATES, attempt > 1)
        intent.limit_output = lambda limit: bytes(32)
        return intent

    def started(self, begin, event, lease):
        day = f"{Books.now:%Y-%m-%d}"
        self.running.append(Running(begin, lease, day, event.attempt, event.hold.output_tokens))
        assert self.spent[day] + self.held()[day] <= self.cap

    def finish(self, call, outcome, output, how, then=None, charged=True):
        begin = call.begin
        usage = None if output is None else Usage(INPUT, 0, 0, output, cost(output), False, False)
        event = CallFinished(*UNLINKED, begin.event.call, call.attempt, outcome, usage)
        settle = Settle(begin.keys, begin.principal, begin.written[0], Result(event), then, has_holds=True)
        (result,) = self.commit([settle], call.lease, how)
        assert not isinstance(result, LeaseLost)
        if usage and charged:
            self.spent[call.day] += usage.cost_usd_nanos
        return settle

    def commit(self, entries, lease, how):
        leases.renew(self.recorder.lease_id)
        if how == "rolled back":
            with suppress(InterruptedError), transaction.atomic():
                append(entries, lease)
                raise InterruptedError
        elif how == "answer lost":
            append(entries, lease)
        return append(entries, lease)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("histories", [25, pytest.param(1000, marks=pytest.mark.slow)])
def test_no_history_loses_or_doubles_a_charge(monkeypatch, histories):
    begin = Sql.begin
    monkeypatch.setattr(Sql, "begin", lambda sql, lease_id: begin(sql, lease_id) and Books.now)
    seen.clear()
    run_state_machine_as_test(Books, settings=settings(max_examples=histories, stateful_step_count=40))
    paths = {"admitted", "lowered", "waited", "budget_exceeded", "budget_held", "raised", "fell back"}
    assert seen.keys() >= paths | {"reconciled", "corrected"}
