"""The journal's rules, on whichever database the tests run on."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models.expressions import RawSQL
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway import tasks
from gateway.journal import batch, leases, reconcile
from gateway.journal.arrivals import Begin
from gateway.journal.closing import Close, close_session
from gateway.journal.errors import LeaseLost, Quarantined, Stale
from gateway.journal.heads import Head, LockedSession
from gateway.journal.ids import new_id
from gateway.models import Event, Lease, OpenCall, Piece, Receipt, Session
from gateway.receipts.events import Link, StopReason
from gateway.receipts.receipt import Totals
from tenants.actions.agents import save_agent
from tenants.actions.editing import editing
from tenants.actions.tenants import create_tenant
from tenants.models import Tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import EvidenceKeys
from tests.support.journal import Recorder, evidence_of
from tests.support.provider import completion

pytestmark = pytest.mark.django_db
in_one_database = settings(max_examples=60, suppress_health_check=list(HealthCheck))


def test_a_decision_made_under_an_older_version_is_not_admitted(recorder, tenant):
    begin = Begin(recorder.keys, recorder.principal, "s", recorder.intent())
    with editing(COMMAND_LINE, tenant) as edit:
        save_agent(edit, name="another")
    with pytest.raises(Stale):
        recorder.commit(begin)
    assert not Session.unscoped.exists()


def test_a_worker_with_no_lease_admits_nothing(recorder):
    (result,) = batch.append(
        [Begin(recorder.keys, recorder.principal, "s", recorder.intent())], recorder.lease_id
    )
    assert isinstance(result, LeaseLost)


def test_an_entry_whose_commit_was_rolled_back_is_applied_on_its_next_try(recorder):
    begin = Begin(recorder.keys, recorder.principal, "s", recorder.intent())
    with transaction.atomic():
        recorder.commit(begin)
        transaction.set_rollback(True)
    recorder.commit(begin)
    assert evidence_of(recorder.settle(begin)).receipt.model_calls == 1


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["admit", "admit", "settle", "settle", "lose", "refuse", "close", "admit again"]),
        st.sampled_from([None, "a", "b"]),
        st.integers(0, 1000),
    ),
    max_size=25,
)


@in_one_database
@given(STEPS)
def test_every_call_is_charged_exactly_once_in_any_order_of_events(recorder, steps):
    begun, charges, refusals = [], {}, 0

    def settle(begin, tokens):
        recorder.settle(begin, completion(usage={"prompt_tokens": 0, "completion_tokens": tokens}))
        charges.setdefault(begin.event.call, tokens)

    with transaction.atomic():
        for action, name, number in steps:
            if action == "admit":
                begun.append(recorder.admit(name, max_tokens=5000))
            elif action == "refuse":
                recorder.refuse(name)
                refusals += 1
            elif begun:
                begin = begun[number % len(begun)]
                if action == "settle":
                    settle(begin, number)
                elif action == "lose":
                    recorder.lose(begin)
                    charges.setdefault(begin.event.call, 5000)
                elif action == "close":
                    close_session(recorder.session(begin.written[0]))
                else:
                    recorder.commit(begin)
        for begin in begun:
            settle(begin, 1)
        sessions = list(Session.unscoped.all())
        receipts = [evidence_of(session).receipt for session in sessions]
        assert not OpenCall.unscoped.exists()
        transaction.set_rollback(True)

    assert sum(receipt.usage.output_tokens for receipt in receipts) == sum(charges.values())
    assert sum(receipt.model_calls for receipt in receipts) == len(begun)
    assert sum(receipt.refused_calls for receipt in receipts) == refusals
    assert [receipt.usage.cost_usd_nanos for receipt in receipts] == [
        session.cost_usd_nanos for session in sessions
    ]
    lost = {begin.written[0].session_id for begin in begun if charges[begin.event.call] == 5000}
    assert {receipt.session for receipt in receipts if not receipt.complete} == lost


@in_one_database
@given(
    st.lists(
        st.tuples(st.integers(0, 12), st.lists(st.sampled_from("abc"), min_size=1, max_size=6)),
        min_size=1,
        max_size=10,
    )
)
def test_any_sequence_of_histories_can_be_rebuilt_from_the_events(recorder, turns):
    histories = [[]]
    with transaction.atomic():
        for dropped, added in turns:
            kept = histories[-1][: max(len(histories[-1]) - dropped, 0)]
            histories.append(kept + [{"role": "user", "content": text} for text in added])
            session = recorder.call("s", histories[-1])
        evidence = evidence_of(session)
        assert Piece.unscoped.count() <= len("abc") + 2
        transaction.set_rollback(True)
    assert [evidence.messages(event) for event in evidence.of_type("call.started")] == histories[1:]


def test_a_side_call_or_a_rewritten_ending_does_not_lose_the_known_prefix(recorder):
    history = [{"role": "user", "content": str(number)} for number in range(100)]
    recorder.call("s", history)
    recorder.call("s", [{"role": "user", "content": "Write a title."}])
    evidence = evidence_of(recorder.call("s", [*history[:98], {"role": "user", "content": "edited"}]))
    assert evidence.of_type("call.started")[-1]["prefix"] == {"seq": 1, "count": 98}


def test_equal_content_has_different_digests_in_different_sessions(recorder):
    first, second = (evidence_of(recorder.call(None)).bundle["content"] for _ in range(2))
    assert len(first) == len(second) == 3
    assert not first.keys() & second.keys()


@pytest.mark.parametrize("tampered", [False, True])
def test_a_long_chain_is_checked_by_the_task_and_not_in_a_batch(recorder, monkeypatch, tampered):
    monkeypatch.setattr("gateway.journal.batch.MAX_EVENTS_CHECKED_IN_BATCH", 3)
    monkeypatch.setattr("gateway.journal.closing.MAX_EVENTS_CHECKED_IN_BATCH", 3)
    monkeypatch.setattr("gateway.journal.reading._PAGE_ROWS", 2)
    recorder.call("s")
    running = recorder.admit("s")
    close_session(recorder.session(running.written[0]))
    session = recorder.settle(running)
    assert session.state == "closing"
    if tampered:
        Event.unscoped.filter(seq=4).delete()
    tasks.close_sessions()
    session.refresh_from_db()
    assert session.state == ("quarantined" if tampered else "closed")
    assert tampered or evidence_of(session).receipt.model_calls == 2


@pytest.mark.parametrize(
    "change",
    [{"head": "0" * 64}, {"state": "closed"}, {"running_calls": 3}, {"subject_key": "x"}, {"secret": b"x"}],
)
def test_any_change_to_the_head_quarantines(recorder, change):
    session = recorder.call("s")
    Session.unscoped.update(**change)
    session.refresh_from_db()
    with pytest.raises(Quarantined):
        close_session(session)
    assert not Receipt.unscoped.exists()


def test_a_session_that_got_a_call_since_it_was_found_idle_stays_open(recorder):
    found = recorder.call("s")
    recorder.call("s")
    assert (
        recorder.session(
            recorder.commit(Close(recorder.keys, str(found.id), StopReason.IDLE, found.event_count))
        ).state
        == "open"
    )


def test_a_lapsed_lease_ends_only_a_whole_lease_after_that_was_seen(recorder, settings):
    recorder.admit(None)
    # Any database has been up for this long.
    settings.COUNTERSIGN_LEASE_SECONDS = 0.1
    long_ago = timezone.now() - timedelta(hours=1)
    Lease.objects.update(expires_at=long_ago)
    assert reconcile.reconcile_lost_calls() == 0
    assert Lease.objects.get().lapse_seen_at
    leases.renew(recorder.lease_id)
    assert Lease.objects.get().lapse_seen_at is None
    Lease.objects.update(expires_at=long_ago, lapse_seen_at=long_ago)
    assert [reconcile.reconcile_lost_calls() for _ in range(2)] == [1, 0]
    assert Receipt.unscoped.get().complete is False


def test_no_lease_ends_until_postgresql_has_been_up_for_a_whole_one(recorder, settings):
    recorder.admit(None)
    settings.COUNTERSIGN_LEASE_SECONDS = 86_400
    long_ago = timezone.now() - timedelta(days=2)
    Lease.objects.update(expires_at=long_ago, lapse_seen_at=long_ago)
    assert reconcile.reconcile_lost_calls() == (0 if settings.DATABASE_URL else 1)


def test_a_lost_call_is_forgotten_only_after_the_correction_window(recorder, monkeypatch):
    recorder.lose(recorder.admit(None))
    tasks.forget_lost_calls()
    assert OpenCall.unscoped.count() == 1
    later = leases.database_now() + reconcile.CORRECTION_WINDOW + timedelta(hours=1)
    monkeypatch.setattr(reconcile, "database_now", lambda: later)
    tasks.forget_lost_calls()
    assert OpenCall.unscoped.count() == 0


def test_a_first_message_that_changes_every_turn_does_not_lose_the_known_prefix(recorder):
    history = [{"role": "user", "content": str(number)} for number in range(50)]
    for turn in (40, 50):
        messages = [{"role": "system", "content": f"It is 10:{turn}."}, *history[:turn]]
        session = recorder.call("s", messages)
    evidence = evidence_of(session)
    last = evidence.of_type("call.started")[-1]
    assert (len(last["content"]["messages"]), evidence.messages(last)) == (11, messages)


def test_a_stored_mac_outlives_a_new_column():
    class LaterHead(Head):
        parent: str = ""

    keys = EvidenceKeys(1, "acme", bytes(32), "kid", bytes(32))
    fields = ("id", 1, 2, "", "name", "key", 0, None, b"secret", "open", "", 1, 2, "head")
    macs = {LockedSession(keys, kind(*fields), Totals()).to_row("")[-3].hex() for kind in (Head, LaterHead)}
    assert macs == {"987a4a30dac2f3d8f3255b135333da0507094c3770b9ad4a"}


def test_a_signed_session_is_never_quarantined(recorder):
    signed = recorder.close(recorder.call("s"))
    Session.unscoped.update(secret=b"")
    assert recorder.call("s").previous_id == signed.id
    signed.refresh_from_db()
    assert signed.state == "closed"


def test_an_event_from_a_newer_release_is_left_for_it_to_sign(recorder):
    class Later(Link, tag_field="type", tag="later.kind"):
        pass

    class AppendLater(Close):
        def apply(self, batch):
            batch.session(self.session_id).append(Later(0, "", None), batch.time)
            return super().apply(batch)

    session = recorder.call("s")
    recorder.commit(AppendLater(recorder.keys, str(session.id), StopReason.REQUESTED))
    tasks.close_sessions()
    session.refresh_from_db()
    assert (session.state, Receipt.unscoped.count()) == ("closing", 0)


def test_a_damaged_session_or_tenant_does_not_keep_others_from_closing(recorder, settings):
    broken = Recorder(create_tenant(COMMAND_LINE, slug="broken"))
    sessions = [broken.call("s"), recorder.call("damaged"), recorder.call("healthy")]
    Tenant.objects.filter(slug="broken").update(sealed_journal_key=bytes(80))
    # Only SQLite can hold text that is not UTF-8.
    garbage = "?" if settings.DATABASE_URL else RawSQL("CAST(x'ff' AS TEXT)", [])
    Event.unscoped.filter(session=sessions[1], seq=1).update(text=garbage)
    settings.COUNTERSIGN_IDLE_SECONDS = 0
    tasks.close_sessions()
    assert list(Session.unscoped.order_by("id").values_list("state", flat=True)) == [
        "open",
        "quarantined",
        "closed",
    ]


@pytest.mark.parametrize("lost", [False, True])
def test_a_call_whose_session_was_altered_or_lost_is_recorded_in_another(recorder, lost):
    begin = recorder.admit("s")
    Session.unscoped.update(**({"id": new_id()} if lost else {"head": ""}))
    with pytest.raises(Quarantined):
        recorder.settle(begin)
    (correction,) = evidence_of(Receipt.unscoped.get().session).of_type("call.corrected")
    assert (correction["corrects_session"], correction["usage"]["cost_usd_nanos"]) == (
        begin.written[0].session_id,
        74_000,
    )
