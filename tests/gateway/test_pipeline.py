"""The pipeline's order of steps, shown with a kind of call that is not a model's."""

import asyncio

import pytest

from gateway import pipeline
from gateway.http import exchange as exchanges
from gateway.http.exchange import ClientLeft, Exchange
from gateway.journal.attempts import Result
from gateway.models import Session
from gateway.receipts.events import UNLINKED, CallFinished, Outcome
from gateway.refusals import Code, Refusal
from gateway.worker import Worker
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.roles import COMMAND_LINE
from tests.support.journal import evidence_of

pytestmark = pytest.mark.django_db(transaction=True)


class ScriptedCall(pipeline.Call):
    kind = "scripted"

    def __init__(self, recorder, forward, gates=()):
        with editing(COMMAND_LINE, recorder.tenant) as edit:
            _, key = create_agent_key(edit, agent="bot")
        self.prepared, self.script, self.gates = recorder.intent(), forward, gates
        # A client that neither disconnects nor reads.
        never = lambda *_: asyncio.Event().wait()  # noqa: E731
        self.exchange = Exchange({"headers": [(b"x-api-key", key.encode())]}, never, never)

    async def parse(self, caller, session):
        pass

    def decide(self, caller):
        return pipeline.Decision([self], self.gates)

    def intent(self, call_id, number, accounts):
        self.prepared.event.call = call_id
        return self.prepared

    async def forward(self, hold):
        await self.script(self.exchange)

    def interrupted(self, outcome):
        return Result(CallFinished(*UNLINKED, self.prepared.event.call, 1, outcome, None))

    def run(self):
        async def main():
            worker = Worker()
            await worker.lease.confirm()
            try:
                await pipeline.run(worker, "acme", self.exchange, self)
            finally:
                await worker.stop()

        asyncio.run(main())


def test_a_gate_that_refuses_is_recorded_and_nothing_is_forwarded(recorder):
    async def gate():
        await asyncio.sleep(0)
        raise Refusal(Code.INSUFFICIENT_SCOPE, "Not approved.")

    with pytest.raises(Refusal, match="Not approved"):
        ScriptedCall(recorder, pytest.fail, [gate]).run()
    events = evidence_of(Session.unscoped.get()).events
    assert [event["type"] for event in events] == ["session.opened", "call.refused", "session.closed"]


@pytest.mark.parametrize("error", [ZeroDivisionError, asyncio.CancelledError])
def test_an_attempt_is_settled_once_even_if_it_crashes_or_is_cancelled(recorder, error):
    async def forward(exchange):
        raise error

    with pytest.raises(error):
        ScriptedCall(recorder, forward).run()
    assert evidence_of(Session.unscoped.get()).finished["outcome"] == Outcome.CUT


def test_a_client_that_stops_reading_is_treated_as_gone(recorder, monkeypatch):
    monkeypatch.setattr(exchanges, "STALL_SECONDS", 0.05)
    with pytest.raises(ClientLeft):
        ScriptedCall(recorder, lambda exchange: exchange.write(b"x")).run()
    assert evidence_of(Session.unscoped.get()).finished["outcome"] == Outcome.CANCELLED


def test_an_attempt_that_cannot_say_how_it_ended_is_settled_as_uncertain(recorder):
    call = ScriptedCall(recorder, lambda exchange: 1 / 0)
    call.interrupted = lambda outcome: 1 / 0
    with pytest.raises(ZeroDivisionError):
        call.run()
    evidence = evidence_of(Session.unscoped.get())
    assert (evidence.receipt.complete, evidence.finished["usage"]) == (False, evidence.events[1]["hold"])


@pytest.mark.parametrize(
    "error", [Refusal(Code.CANCELLED, "Stop."), ZeroDivisionError(), asyncio.CancelledError()]
)
def test_a_client_hears_of_an_interruption_only_once_it_is_committed(recorder, monkeypatch, error):
    async def forward(exchange):
        raise error

    async def run(worker, *arguments):
        call.script = lambda exchange: setattr(worker, "draining", True) or forward(exchange)
        with pytest.raises(type(error)):
            await real_run(worker, *arguments)
        assert worker.writer.is_idle

    call, real_run = ScriptedCall(recorder, forward), pipeline.run
    monkeypatch.setattr(pipeline, "run", run)
    call.run()
    assert evidence_of(Session.unscoped.get()).finished["outcome"] == Outcome.CUT
