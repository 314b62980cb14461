import asyncio
import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Barrier

import pytest
from django.db import connections
from msgspec.structs import replace

from gateway import threads
from gateway.journal.errors import Stale
from gateway.mcp.approvals import gate as gates
from gateway.mcp.approvals import parking
from gateway.mcp.approvals.deciding import NotPending
from gateway.mcp.approvals.gate import ApprovalGate
from gateway.mcp.tables import Approval
from gateway.policy.findings import Findings
from gateway.refusals import Refusal
from tenants.models import User
from tests.support.approvals import APPROVER, REFUND, SECOND, TOOL

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _quick_poll(monkeypatch):
    monkeypatch.setattr(parking, "POLL_SECONDS", 0.01)


class Call:
    """One call at the gate. Each time that it is told to wait, the next of `steps` gets its records."""

    def __init__(self, caller, *steps):
        self.gate = ApprovalGate(caller, TOOL, REFUND, Findings())
        self.steps, self.lines = list(steps), []

    async def wait(self):
        await self.gate.wait("digest", None, self._waiting)

    def refusal(self):
        with pytest.raises(Refusal) as raised:
            asyncio.run(self.wait())
        return raised.value

    async def _waiting(self, line):
        self.lines.append(line)
        if self.steps:
            await threads.run(self.steps.pop(0), self.gate.records)


def test_a_call_waits_for_each_policy_and_records_who_when_and_why(desk):
    desk.set_policy("second-look", approvers=[SECOND])
    User.objects.filter(email=SECOND).update(is_confirmed=False)
    call = Call(
        desk.caller(),
        lambda records: desk.decide(records[0].id, reason="Checked."),
        lambda records: desk.decide(records[1].id, by=SECOND),
    )
    asyncio.run(call.wait())
    assert [(each.policy, each.decision, each.by, each.reason) for each in call.gate.records] == [
        ("refunds", "approved", APPROVER, "Checked."),
        ("second-look", "approved", SECOND, None),
    ]
    assert [each.unconfirmed for each in call.gate.records] == [False, True]
    assert call.gate.records[0].at.endswith("Z")
    assert '"second-look"' in call.lines[-1]


def test_a_denial_gives_its_reason_stands_and_asks_nobody_else(desk):
    call = Call(desk.caller(), lambda records: desk.decide(records[0].id, False, "Too much."))
    refusal = call.refusal()
    assert (refusal.code, call.gate.records[0].decision) == ("approval_denied", "denied")
    assert '"Too much."' in refusal.message
    desk.set_policy("another")
    assert Call(desk.caller()).refusal().message == refusal.message
    assert Approval.unscoped.count() == 1


@pytest.mark.parametrize("cause", ["time", "draining", "expiry"])
def test_a_call_that_cannot_wait_is_told_to_retry_and_its_request_stays(desk, monkeypatch, cause):
    desk.set_policy(wait_seconds=0 if cause == "time" else 3600)
    monkeypatch.setattr(gates, "is_draining", lambda: cause == "draining")
    caller = desk.caller()
    if cause == "expiry":
        caller = replace(caller, principal=dataclasses.replace(caller.principal, expires_at=time.time()))
    call = Call(caller)
    assert call.refusal().code == "approval_pending"
    (record,) = call.gate.records
    assert (record.decision, record.by) == ("pending", None)
    desk.decide(record.id)
    asyncio.run(Call(desk.caller()).wait())


def test_a_change_or_a_duplicate_that_spent_the_approval_has_the_call_decided_again(desk):
    for step in (
        lambda _: desk.set_policy(wait_seconds=50),
        lambda _: Approval.unscoped.update(state="used"),
    ):
        with pytest.raises(Stale):
            asyncio.run(Call(desk.caller(), step).wait())
    assert Approval.unscoped.count() == 1


def test_a_call_that_is_decided_again_waits_no_longer_for_it(desk):
    desk.set_policy(wait_seconds=1)
    first, again = Call(desk.caller()), Call(desk.caller())

    async def one_request():
        for call in (first, again):
            with pytest.raises(Refusal, match="nobody has decided"):
                await call.wait()

    asyncio.run(one_request())
    assert again.lines == []


def at_once(works):
    barrier = Barrier(len(works))

    def run(work):
        try:
            barrier.wait()
            with suppress(NotPending):
                return work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(works)) as pool:
        return list(filter(None, pool.map(run, works)))


def test_duplicates_at_once_make_one_request_and_of_deciders_at_once_one_wins(desk):
    (request_id,) = {row.id for row in at_once([partial(desk.ask, REFUND, desk.caller())] * 8)}
    deciders = [partial(desk.decide, request_id, by == SECOND, by=by) for by in (APPROVER, SECOND) * 3]
    (winner,) = at_once(deciders)
    stored = Approval.unscoped.get()
    assert (stored.state, stored.decided_by) == (winner.state, winner.decided_by)
