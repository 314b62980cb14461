"""Once idle, the roll-ups equal the events."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib import import_module
from random import Random

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from hypothesis import given, settings
from hypothesis import strategies as st

from controlplane.usage import backfill, histograms, storing, tasks
from controlplane.usage.figures import COLUMNS, Figures
from controlplane.usage.tables import DAY, HOUR, Rollup, RollupProgress
from gateway.feed import following
from gateway.feed.tables import FeedRow
from gateway.journal.arrivals import Begin
from gateway.journal.attempts import Check, Result
from gateway.journal.errors import LeaseLost
from gateway.journal.ids import new_id
from gateway.journal.settlements import Settle
from gateway.journal.sql import Sql
from gateway.journal.tool_calls import ToolIntent
from gateway.models import Event
from gateway.receipts.events import UNLINKED, CallFinished, Failure, Outcome, ToolChecked, ToolStarted, Usage
from tenants.models import subject_key
from tests.controlplane.usage.feeding import Feeder
from tests.support.journal import Recorder

MEMBER = "member@example.com"


class History:
    """Calls that fall back, fail, are lost, are corrected late, and have their commits repeated."""

    def __init__(self, random, recorders):
        self.random, self.recorders, self.running = random, recorders, []

    def step(self):
        recorder, pick = self.random.choice(self.recorders), self.random.choice
        session, version = pick([None, "a", "b"]), recorder.version()
        match pick(["model", "model", "tool", "check", "refuse", "end", "end", "end", "lose"]):
            case "model":
                self.begin(recorder, session, recorder.intent(model=pick("xyz")))
            case "tool":
                started = ToolStarted(*UNLINKED, new_id(), 1, version, None, "tools/call", "tools", "")
                started.tool = pick(["pay", "x", None])
                self.begin(recorder, session, ToolIntent(started, {}, b"sent"))
            case "check":
                error = pick([None, Failure("policy_denied", "No.")])
                check = Check(ToolChecked(*UNLINKED, new_id(), version, None, "pay", error), {}, (), None)
                self.commit(recorder, Begin(recorder.keys, recorder.principal, session, check))
            case "refuse":
                recorder.refuse(session, model=pick(["x", None]))
            case "end" if self.running:
                self.end()
            case "lose" if self.running:
                recorder, begin, _ = pick(self.running)
                if not isinstance(begin.first, ToolIntent):
                    recorder.lose(begin)

    def begin(self, recorder, session, intent):
        begin = Begin(recorder.keys, recorder.principal, session, intent)
        self.commit(recorder, begin)
        self.running.append((recorder, begin, 1))

    def end(self):
        random = self.random
        recorder, begin, attempt = self.running.pop(random.randrange(len(self.running)))
        is_model = not isinstance(begin.first, ToolIntent)
        usage = Usage(*random.sample(range(999), 5), random.random() < 0.3, random.random() < 0.3)
        outcome = random.choice([Outcome.COMPLETED, Outcome.COMPLETED, Outcome.FAILED, Outcome.CANCELLED])
        event = CallFinished(*UNLINKED, begin.event.call, attempt, outcome, usage if is_model else None)
        event.duration_ms, event.is_error = random.randrange(5000), not is_model and random.random() < 0.3
        then = None
        if is_model and outcome is Outcome.FAILED and random.random() < 0.7:
            then = recorder.intent(call=event.call, attempt=attempt + 1, model=begin.event.model)
        with suppress(LeaseLost):
            self.commit(
                recorder, Settle(recorder.keys, recorder.principal, begin.written[0], Result(event), then)
            )
            if then:
                self.running.append((recorder, begin, attempt + 1))

    def commit(self, recorder, entry):
        for _ in range(self.random.choice([1, 1, 2])):
            recorder.commit(entry)


def counted_from_events(member):
    found = defaultdict(Counter)
    rows = Event.unscoped.values_list("session__agent__name", "session__subject_key", "text")
    events = [(agent, subject, json.loads(text)) for agent, subject, text in rows]
    starts = {(e["call"], e["attempt"]): e for *_, e in events if e["type"].endswith(".started")}
    for agent, subject, event in events:
        adds = Counter()
        if event["type"] == "call.finished":
            start = starts[event["call"], event["attempt"]]
            kind = "model" if start["type"] == "call.started" else "tool"
            if (name := start.get(kind)) is None:
                continue
            adds.update({key: int(value) for key, value in (event["usage"] or {}).items()})
            if (event["call"], event["attempt"] + 1) not in starts:
                adds[f"{kind}_calls"] = 1
                failed = event["outcome"] in ("failed", "uncertain") or event.get("is_error", False)
                adds["errors"] = int(failed and event["outcome"] != "cancelled")
                if event["outcome"] == "completed":
                    adds["latency"] = histograms.sample(event["duration_ms"])
        elif event["type"] == "call.refused":
            kind, name, adds["refusals"] = "model", event.get("model", ""), 1
        elif event["type"] == "tool.checked":
            kind, name, adds["refusals" if "error" in event else "tool_calls"] = "tool", event["tool"], 1
        else:
            continue
        at = int(datetime.fromisoformat(event["time"]).timestamp())
        for span in (HOUR, 6 * HOUR, DAY):
            for owner in {"", subject} & {"", member}:
                for dimension, label in (("kind", kind), (kind, name), ("agent", agent)):
                    mixed = dimension == "agent" and kind == "tool"
                    found[owner, span, dimension, at - at % span, label].update(
                        {key: value for key, value in adds.items() if not (mixed and key == "latency")}
                    )
    return {key: Figures(**adds) for key, adds in found.items()}


def stored():
    rows = Rollup.unscoped.values_list("subject_key", "span", "dimension", "start", "name", *COLUMNS)
    return {row[:5]: Figures.from_row(row[5:]) for row in rows}


def test_rollups_equal_the_events_whatever_happened_and_whenever_the_feed_began(acme, monkeypatch):
    recorders = [Recorder(acme), Recorder(acme, "other", MEMBER), Recorder(acme, subject="customer-7")]
    clock, seen = [None], Counter()
    monkeypatch.setattr(Sql, "begin", lambda *_: clock[0])
    monkeypatch.setattr(following, "_MAX_ROWS", 7)
    monkeypatch.setattr(backfill, "_PAGE_EVENTS", 2)

    for seed, upgrade_at in enumerate([0, 25, 50, 69]):
        random = Random(seed)
        history, clock[0] = History(random, recorders), datetime.now(UTC) - timedelta(days=2)
        monkeypatch.setattr(backfill, "BATCH_EVENTS", random.choice([3, 5, 8]))
        with transaction.atomic():
            for step in range(70):
                clock[0] += timedelta(minutes=random.randrange(1, 30))
                if step == upgrade_at:
                    FeedRow.objects.all().delete()
                    RollupProgress.objects.create(pk=1, backfill_before=clock[0])
                history.step()
                if step >= upgrade_at and random.random() < 0.2:
                    random.choice([tasks.roll_up, backfill.count_next_batch])()
            while history.running:
                history.end()
            tasks.roll_up()
            while backfill.count_next_batch():
                pass
            assert stored() == counted_from_events(subject_key(acme.journal_key(), MEMBER)), seed
            for text in Event.unscoped.values_list("text", flat=True):
                seen.update(mark for mark in ("call.corrected", '"attempt":2', '"uncertain"') if mark in text)
            transaction.set_rollback(True)
    assert len(seen) == 3, seen


def test_of_two_runs_at_once_only_one_counts_and_an_idle_one_writes_nothing(acme, recorder):
    recorder.call(None)
    progress, unread = storing.read_progress(), following.unread_by(tasks.FOLLOWER)
    tasks.roll_up()
    once = stored()
    assert not storing.store(unread.items, progress)
    assert not storing.store(unread.items, storing.read_progress(), lambda: unread.claim(tasks.FOLLOWER))
    with CaptureQueriesContext(connection) as idle:
        tasks.roll_up()
        tasks.backfill_rollups()
        tasks.prune_rollups()
    assert {query["sql"].split()[0] for query in idle} == {"SELECT"}
    assert stored() == once != {}


def test_an_upgrade_counts_earlier_events_but_not_altered_ones(acme, recorder):
    migrate = import_module("controlplane.migrations.0003_count_earlier_use").ask_for_backfill
    migrate(apps, None)
    assert not RollupProgress.objects.exists()
    recorder.call(None)
    Event.unscoped.filter(session=recorder.refuse(None), seq=1).update(text="{")
    FeedRow.objects.all().delete()
    migrate(apps, None)
    tasks.backfill_rollups()
    assert Rollup.unscoped.filter(span=DAY, dimension="kind").values_list(
        "model_calls", "refusals"
    ).get() == (1, 0)
    assert storing.read_progress().backfill_before is None


def test_callers_cannot_make_rollups_grow_or_overflow(acme, monkeypatch):
    feeder = Feeder(acme)
    for batch in range(2):
        for number in range(150):
            feeder.refuse(f"\0{batch} {number} {'long' * 100}")
            feeder.call(subject=f"customer-{batch}-{number}", cost=10**30)
        feeder.flush()
    feeder.call("new")
    feeder.call(ago=4 * DAY)
    feeder.flush()
    today = Rollup.unscoped.filter(span=DAY, dimension="model", start__gt=feeder.now - DAY)
    assert today.count() <= storing.MAX_UNANSWERED_NAMES + 2
    assert sum(row.refusals for row in today) == 300
    assert today.get(name="new").model_calls == 1
    assert not Rollup.unscoped.exclude(subject_key="").exists()

    monkeypatch.setattr(storing, "database_now", lambda: datetime.now(UTC) + timedelta(days=12))
    tasks.prune_rollups()
    left = Rollup.unscoped.filter(dimension="kind").values_list("span", flat=True)
    assert sorted(left) == [6 * HOUR, DAY, DAY]


@pytest.mark.parametrize("percent", [50, 95])
@settings(max_examples=60)
@given(st.lists(st.integers(0, 3_600_000), min_size=1, max_size=60))
def test_merged_percentiles_are_near_the_true_ones(percent, durations):
    merged = sum(histograms.unpack(histograms.pack(histograms.sample(each))) for each in durations)
    true = sorted(durations)[-(-len(durations) * percent // 100) - 1]
    found = histograms.percentile(histograms.unpack(histograms.pack(merged)), percent)
    assert abs(found - true) <= 0.125 * true + 1
