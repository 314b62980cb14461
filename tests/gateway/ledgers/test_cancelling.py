"""A call's task can be cancelled at the very moment that its admission commits."""

import asyncio

import pytest

from gateway.journal.arrivals import Begin
from gateway.journal.writer import Writer
from gateway.models import OpenCall, Session
from gateway.receipts.events import Outcome
from tests.gateway.test_pipeline import ScriptedCall
from tests.support.journal import evidence_of

pytestmark = pytest.mark.django_db(transaction=True)


def test_an_admission_whose_task_is_cancelled_before_it_wakes_is_retracted(recorder, monkeypatch):
    finish = Writer._finish

    def finish_and_cancel(writer, job, result):
        finish(writer, job, result)
        if isinstance(job.entry, Begin):
            tasks[0].cancel()

    async def note_the_task():
        tasks.append(asyncio.current_task())

    tasks = []
    monkeypatch.setattr(Writer, "_finish", finish_and_cancel)
    with pytest.raises(asyncio.CancelledError):
        ScriptedCall(recorder, pytest.fail, [note_the_task]).run()
    assert not OpenCall.unscoped.exists()
    assert evidence_of(Session.unscoped.get()).finished["outcome"] == Outcome.NOT_SENT
