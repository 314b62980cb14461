"""Ledgers at moments, and under faults, that a running server cannot be brought to."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection, connections, transaction

from gateway.journal import leases
from gateway.journal.arrivals import Begin
from gateway.journal.batch import Placed, append
from gateway.journal.errors import Busy, Quarantined
from gateway.journal.sql import Sql
from gateway.ledgers.accounts import accounts_of
from gateway.ledgers.demands import ModelDemand
from gateway.models import Ledger, Session
from tenants.actions.editing import editing
from tenants.actions.policies import save_policy
from tenants.actions.tenants import create_tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot
from tests.support.journal import RATES, Recorder, evidence_of

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def clock(monkeypatch):
    now, begin = [datetime(2024, 12, 31, 23, 59, 58, tzinfo=UTC)], Sql.begin
    monkeypatch.setattr(Sql, "begin", lambda sql, lease_id: begin(sql, lease_id) and now[0])
    return now


def budget(recorder, **spec):
    with editing(COMMAND_LINE, recorder.tenant) as edit:
        save_policy(edit, name="cap", kind="budget", spec=spec)


def entry(recorder, name=None):
    rules = load_snapshot(recorder.tenant).policies.for_agent("bot")
    intent = recorder.intent()
    intent.demand = ModelDemand(accounts_of(rules, recorder.principal, name).for_models, 20, 10, 1, RATES)
    return Begin(recorder.keys, recorder.principal, name, intent, may_wait=False)


def admit(recorder, name=None):
    recorder.commit(begin := entry(recorder, name))
    return begin


def settle(recorder, begin):
    settlement = recorder.settlement(begin)
    settlement.has_holds = True
    return recorder.commit(settlement)


@pytest.mark.parametrize("period", ["hour", "day", "month"])
def test_a_client_that_keeps_retrying_is_admitted_in_the_new_period(recorder, clock, period):
    budget(recorder, period=period, max_turns=1)
    settle(recorder, admit(recorder))
    for _ in range(2):
        assert "resets at 2025-01-01T00:00:00Z" in admit(recorder).refusal.message
        clock[0] += timedelta(seconds=1)
    assert admit(recorder).refusal is None


def test_a_call_is_charged_to_the_period_that_admitted_it(recorder, clock):
    budget(recorder, period="day", max_tokens=1000)
    begin = admit(recorder)
    clock[0] += timedelta(minutes=1)
    settle(recorder, begin)
    assert list(Ledger.unscoped.values_list("period", "spent", "held")) == [("2024-12-31", 17, 0)]


def test_a_top_up_counts_until_it_expires(recorder, clock):
    budget(recorder, max_turns=0, top_ups=[{"max_turns": 5, "expires_at": "2025-01-01T00:00:00Z"}])
    assert admit(recorder).refusal is None
    clock[0] += timedelta(seconds=2)
    assert admit(recorder).refusal.code == "budget_exceeded"


def test_a_call_whose_session_is_quarantined_is_still_charged_once(recorder):
    budget(recorder, max_tokens=1000)
    begin = admit(recorder, "s")
    Session.unscoped.update(head="0" * 64)
    for _ in range(2):
        with pytest.raises(Quarantined):
            settle(recorder, begin)
    ledger = Ledger.unscoped.get()
    assert (ledger.spent, ledger.held) == (17, 0)
    (correction,) = evidence_of(Session.unscoped.get(stop_reason="correction")).of_type("call.corrected")
    assert correction["charges"] == {ledger.name: 17}


def test_a_tenant_whose_ledgers_are_locked_waits_alone(recorder):
    other = Recorder(create_tenant(COMMAND_LINE, slug="other"))
    for each in (recorder, other):
        budget(each, max_turns=5)
    locked, release = threading.Event(), threading.Event()

    def hold_the_lock():
        with transaction.atomic():
            Sql(connections["default"]).lock_ledgers([recorder.tenant.pk], wait=True)
            locked.set()
            release.wait(30)
        connections.close_all()

    holder = threading.Thread(target=hold_the_lock)
    holder.start()
    locked.wait(30)
    leases.renew(recorder.lease_id)
    results = append([entry(recorder), entry(other)], recorder.lease_id)
    release.set()
    holder.join()
    assert [type(result) for result in results] == [Busy, Placed]
    assert list(Ledger.unscoped.values_list("tenant", "held")) == [(other.tenant.pk, 1)]


# SQLite has one writer, and so no such lock.
test_a_tenant_whose_ledgers_are_locked_waits_alone.__test__ = connection.vendor == "postgresql"
