import threading
from datetime import timedelta

import pytest
from django.db import connection, connections, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from gateway.feed import following, items, pruning
from gateway.feed.following import follow, latest_number, read_after, unread_by
from gateway.feed.publishing import publish
from gateway.feed.tables import FeedRow
from gateway.journal.errors import Quarantined
from gateway.models import OpenCall, Session


def note(number):
    return items.ApprovalRequested(1, str(number))


def everything(follower):
    seen = []
    while follow(follower, seen.extend):
        pass
    return seen


@pytest.mark.django_db
def test_the_journal_publishes_what_it_commits(recorder):
    tenant, agent = recorder.tenant.pk, recorder.principal.agent_id
    one_shot = str(recorder.call(None).id)
    named = recorder.refuse("chat", model="nope")
    begin = recorder.admit("chat")
    OpenCall.unscoped.update(target=None)  # as an earlier release left it
    recorder.settle(begin)
    Session.unscoped.filter(pk=named.pk).update(event_count=1)
    with pytest.raises(Quarantined):
        recorder.call("chat")

    _, found = read_after(0)
    first, second = (item for item in found if type(item) is items.AttemptFinished)
    assert first.target == second.target == items.Target(False, "m", "provider")
    assert first.usage.cost_usd_nanos == Session.unscoped.get(pk=one_shot).cost_usd_nanos > 0
    at = int(named.opened_at.timestamp())
    assert (
        items.CallRefused(tenant, str(named.id), agent, "", 1, False, "nope", "model_not_found", at) in found
    )
    assert found.count(items.SessionChanged(tenant, one_shot, "")) == 2  # admitted, then signed
    assert found.count(items.SessionQuarantined(tenant, str(named.id), agent)) == 1


@pytest.mark.django_db
def test_a_follower_gets_each_item_once_and_writes_nothing_while_idle(monkeypatch):
    monkeypatch.setattr(following, "_MAX_ROWS", 2)
    for number in range(5):
        publish([note(number)])
    with pytest.raises(ZeroDivisionError):
        follow("a", lambda _: 1 / 0)
    overtaken = unread_by("a")
    assert everything("a") == everything("b") == [note(number) for number in range(5)]
    assert not overtaken.claim("a")
    assert latest_number() == 5
    with CaptureQueriesContext(connection) as idle:
        assert everything("a") == []
        assert read_after(5) == (5, [])
        pruning.prune()
    assert {query["sql"].split()[0] for query in idle} == {"SELECT"}


@pytest.mark.django_db
def test_pruning_waits_for_followers_but_not_for_good(settings, caplog):
    def left_after(age):
        FeedRow.objects.update(numbered_at=F("numbered_at") - age)
        pruning.prune()
        return list(FeedRow.objects.order_by("number").values_list("number", flat=True))

    settings.COUNTERSIGN_FEED_FOLLOWERS = ("prompt", "late")
    for number in range(3):
        publish([note(number)])
    everything("prompt")
    assert left_after(timedelta(days=1)) == [1, 2, 3]
    assert len(everything("late")) == 3
    publish([note(3)])
    publish([note(4)])
    everything("prompt")
    assert left_after(timedelta(days=1)) == [4, 5]
    assert not caplog.text
    assert left_after(pruning.PATIENCE) == [5]
    assert "for late" in caplog.text
    publish([note(5)])
    assert read_after(5) == (6, [note(5)])


@pytest.mark.django_db(transaction=True)
def test_a_late_commit_is_not_skipped():
    def overtake():
        publish([note("quick")])
        seen.extend(everything("a"))
        connections.close_all()

    seen, other = [], threading.Thread(target=overtake)
    with transaction.atomic():
        publish([note("slow")])
        other.start()
        if connection.vendor == "postgresql":  # SQLite makes the other writer wait
            other.join()
            assert seen == [note("quick")]
    other.join()
    assert sorted(item.approval_id for item in seen + everything("a")) == ["quick", "slow"]
    assert latest_number() == 2
