"""The batch writer and its thread, against a real database that is made to misbehave."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import OperationalError, connection, connections, transaction

from gateway.journal import committer, leases, writer
from gateway.journal.arrivals import Begin
from gateway.journal.content import Piece
from gateway.journal.errors import Overloaded, Unavailable
from gateway.models import OpenCall, Session
from tests.support.journal import evidence_of

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def begins(recorder):
    leases.renew(recorder.lease_id)
    return lambda *names: [
        Begin(recorder.keys, recorder.principal, name, recorder.intent()) for name in names
    ]


@pytest.fixture
def writing(recorder):
    def run(scenario):
        async def main():
            journal = writer.Writer(recorder.lease_id)
            try:
                return await scenario(journal)
            finally:
                await journal.stop()
                assert journal.is_idle

        return asyncio.run(main())

    return run


def commit_all(entries):
    return lambda journal: asyncio.gather(*map(journal.commit, entries), return_exceptions=True)


def outcomes():
    return [evidence_of(session).finished["outcome"] for session in Session.unscoped.all()]


def test_one_bad_entry_fails_alone(begins, writing):
    entries = begins(*"abcdefgh")
    entries[3].first.messages[0] = Piece([None, object()], bytes(32))
    results = writing(commit_all(entries))
    assert [isinstance(result, Unavailable) for result in results] == [number == 3 for number in range(8)]
    assert sorted(Session.unscoped.values_list("name", flat=True)) == list("abcefgh")


def test_a_settlement_whose_content_cannot_be_stored_still_records_its_charge(recorder, writing):
    settlement = recorder.settlement(recorder.admit(None))
    settlement.result.pieces["reply"] = Piece([None, object()], bytes(32))
    (result,) = writing(commit_all([settlement]))
    assert isinstance(result, Unavailable)
    assert evidence_of(Session.unscoped.get()).receipt.usage.cost_usd_nanos == 74_000


def test_a_commit_whose_answer_was_lost_is_looked_up_and_not_repeated(recorder, begins, writing, monkeypatch):
    real_append, lose = committer.append, []

    def lossy_append(entries, lease_id):
        results = real_append(entries, lease_id)
        if entries and lose and lose.pop():
            raise OperationalError("connection lost")
        return results

    monkeypatch.setattr(committer, "append", lossy_append)
    entries = begins("named", None)
    lose.append(True)
    writing(commit_all(entries))
    settlements = [recorder.settlement(begin) for begin in entries]
    lose.append(True)
    assert writing(commit_all(settlements)) == [begin.written[0] for begin in entries]
    assert (lose, outcomes()) == ([], ["completed", "completed"])


def test_an_admission_that_commits_after_its_caller_left_is_retracted(begins, writing, monkeypatch):
    real_append, (begin,) = committer.append, begins(None)

    async def scenario(journal):
        loop = asyncio.get_running_loop()

        def append_then_leave(entries, lease_id):
            loop.call_soon_threadsafe(waiting.cancel)
            return real_append(entries, lease_id)

        waiting = journal.commit(begin)
        monkeypatch.setattr(committer, "append", append_then_leave)
        await asyncio.wait([waiting])

    writing(scenario)
    assert (outcomes(), OpenCall.unscoped.count()) == (["not_sent"], 0)


@contextmanager
def holding_lock_on(name):
    with ThreadPoolExecutor(1) as thread:
        block = transaction.atomic()
        thread.submit(block.__enter__).result()
        thread.submit(lambda: Session.unscoped.select_for_update().get(name=name)).result()
        yield lambda: thread.submit(block.__exit__, None, None, None)
        thread.submit(connections.close_all).result()


def test_an_entry_waits_for_a_locked_session_and_on_postgresql_it_waits_alone(recorder, begins, writing):
    recorder.call("locked")
    entries = begins("locked", "free")

    async def scenario(journal):
        locked, free = map(journal.commit, entries)
        if connection.vendor == "postgresql":
            await free
        await asyncio.sleep(0.1)
        assert not locked.done()
        release()
        return await locked

    with holding_lock_on("locked") as release:
        assert writing(scenario).session_name == "locked"


def test_a_full_queue_turns_away_admissions_and_never_a_settlement(recorder, begins, writing, monkeypatch):
    settlement, (begin,) = recorder.settlement(recorder.admit(None)), begins(None)
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 100)

    async def scenario(journal):
        journal.reserve_place()
        with pytest.raises(Overloaded):
            journal.commit(begin)
        await journal.commit(settlement)
        journal.release_place()

    writing(scenario)
    assert outcomes() == ["completed"]
