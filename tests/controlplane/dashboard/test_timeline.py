"""One session's page."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from controlplane.dashboard.content import MAX_PIECE_BYTES
from controlplane.dashboard.timeline import MAX_MESSAGES_PER_TURN, PAGE_EVENTS
from gateway.models import Session
from gateway.receipts.events import Outcome
from tenants.actions.editing import editing
from tenants.actions.tenants import rename_tenant
from tenants.models import Change
from tenants.roles import COMMAND_LINE
from tests.controlplane.dashboard.reading import link, page_of, words
from tests.support.journal import Recorder
from tests.support.provider import completion

MARKUP = "<img/src=x/onerror=alert(1)>"


def user(text):
    return {"role": "user", "content": text}


def tool_call(name, arguments):
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}


def test_a_conversation_reads_in_order_with_each_message_once(owner, recorder):
    calls = [tool_call("get_weather", '{"city": "Oslo"}')]
    history = [{"role": "system", "content": "Be brief."}, user("Umbrella?")]
    recorder.call("chat", history, completion(None, tool_calls=calls, reasoning_content="Look it up."))
    history += [
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "call_1", "content": "Rain all day"},
    ]
    recorder.call("chat", history, completion("Take one."))
    page = words(owner.get(page_of(recorder.refuse("chat"))))
    story = [
        "Be brief.",
        "Umbrella?",
        "Look it up.",
        "get_weather",
        "Oslo",
        "Rain all day",
        "Take one.",
        "no such model",
    ]
    assert [page.count(part) for part in story] == [1] * len(story)
    assert sorted(story, key=page.index) == story
    assert page.count("12 in · 5 out $0.000074") == 2
    assert "Cost $0.000148" in page


def test_a_reply_that_the_agent_rewrote_shows_again(owner, recorder):
    recorder.call("chat", [user("Safe?")], completion("No."))
    session = recorder.call("chat", [user("Safe?"), {"role": "assistant", "content": "Yes!"}, user("Go on")])
    assert "assistant Yes!" in words(owner.get(page_of(session)))


@pytest.mark.parametrize(
    ("ending", "label"),
    [
        ({"outcome": Outcome.CUT}, "Cut The reply broke off"),
        ({"outcome": Outcome.CANCELLED}, "Cancelled The client left first"),
        ({"estimated": True}, "out Estimated $0.000074"),
        ({"rates": None}, "out Unpriced"),
        ({"reply": completion(usage=None)}, "No usage reported"),
        ({"reply": completion(finish_reason="length")}, "Stopped at the output limit"),
    ],
)
def test_what_is_not_a_plain_success_is_labelled(owner, recorder, ending, label):
    assert label in words(owner.get(page_of(recorder.call("odd", **ending))))
    assert label not in words(owner.get(page_of(recorder.call("plain"))))


def test_an_unknown_cost_is_not_shown_as_zero(owner, recorder):
    session = recorder.call("chat", rates=None)
    for url in (page_of(session), "/tenants/acme/sessions/"):
        assert "$" not in words(owner.get(url))
    recorder.call("chat")
    assert "Unpriced ≥ $0.000074" in words(owner.get(page_of(session)))


def test_a_lost_call_is_uncertain_and_its_late_report_is_a_correction(owner, recorder, acme):
    call = recorder.admit("chat")
    session = recorder.close(recorder.lose(call))
    page = words(owner.get(page_of(session)))
    assert "Uncertain The outcome is unknown" in page
    assert "Signed but incomplete" in page
    recorder.settle(call, completion("Late answer"))
    page = words(owner.get(page_of(Session.of(acme).exclude(id=session.id).get())))
    assert "Late correction" in page
    assert "Late answer" in page


def test_each_attempt_of_a_call_shows_in_its_turn(owner, recorder):
    call = recorder.admit("chat")
    recorder.settle(call, outcome=Outcome.FAILED, then=recorder.intent(call=call.event.call, attempt=2))
    page = owner.get(page_of(recorder.settle(call, completion("Second try"), attempt=2)))
    assert page.text.count("<article") == 1
    assert sorted(story := ["Attempt 1 Failed", "Second try", "Attempt 2"], key=words(page).index) == story


@pytest.mark.parametrize("damage", ["not JSON", '{"type": "unheard of"}'])
def test_a_damaged_session_is_quarantined_and_still_has_a_page(owner, recorder, damage):
    session = recorder.call("chat")
    session.events.filter(seq=1).update(text=damage)
    assert owner.post(page_of(session, "close/")).status_code == 409
    page = words(owner.get(page_of(session)))
    assert "Quarantined. This session's stored evidence failed" in page
    assert owner.get(page_of(session, "receipt/")).status_code == 409


def test_erased_content_is_said_to_be_gone(owner, closed):
    closed.pieces.all().delete()
    assert words(owner.get(page_of(closed))).count("No longer stored") == 2


def test_markup_stays_text(owner, operator, acme):
    with editing(COMMAND_LINE, acme) as edit:
        rename_tenant(edit, name=MARKUP)
    recorder, name = Recorder(acme, subject=MARKUP), "<img%20src=x>"
    reply = completion(MARKUP, model=MARKUP, reasoning_content=MARKUP, tool_calls=[tool_call(MARKUP, MARKUP)])
    messages = [
        user(MARKUP * 200),
        {"role": "<img src>", "content": [{"type": MARKUP}], "tool_call_id": MARKUP},
    ]
    recorder.settle(recorder.admit(name, messages, model=MARKUP), reply)
    session = recorder.refuse(name, MARKUP, MARKUP, MARKUP)
    pages = [
        owner.get(page_of(session)),
        owner.get("/tenants/acme/sessions/", {"name": '"><img/'}),
        owner.get("/tenants/acme/sessions/"),
        operator.get("/admin/gateway/session/"),
        operator.get(f"/admin/gateway/session/{session.id}/change/"),
        operator.get("/admin/tenants/agentkey/"),
        operator.get(
            f"/admin/tenants/change/{Change.of(acme).filter(kind='tenant').latest('id').pk}/change/"
        ),
    ]
    for page in pages:
        assert "&lt;img" in page.text
        assert page.text.count("<img") == page.text.count('<img src="/static/')
    piece = owner.get(link(pages[0], "user"))
    assert (piece["Content-Type"], piece["X-Content-Type-Options"]) == ("application/json", "nosniff")


def test_huge_content_is_linked_and_not_put_on_the_page(owner, recorder):
    huge = "x" * (MAX_PIECE_BYTES + 1)
    page = owner.get(page_of(recorder.call("chat", [user(huge), user("y" * 500_000), user("And this?")])))
    assert len(page.content) < 50_000
    assert "Open the other 480,000 characters" in words(page)
    assert "And this?" in words(page)
    assert owner.get(link(page, "Open as stored")).json() == user(huge)


def test_a_long_history_shows_its_end(owner, recorder):
    page = words(owner.get(page_of(recorder.call("chat", [user(f"[{number}]") for number in range(500)]))))
    assert f"{500 - MAX_MESSAGES_PER_TURN} more new messages" in page
    assert page.count("[") == MAX_MESSAGES_PER_TURN
    assert "[499]" in page


def test_pages_hold_every_turn_once_with_a_fixed_number_of_queries(owner, recorder):
    for number in range(PAGE_EVENTS + 5):
        session = recorder.call("chat", [user(f"Q{number}.")], completion(f"A{number}."))
    owner.get(page_of(session))  # only the first reading is logged
    query, pages, query_counts = "?from=0", [], set()
    while query:
        url = page_of(session, query)
        with CaptureQueriesContext(connection) as queries:
            page = owner.get(url)
        query_counts.add(len(queries))
        pages.append(words(page))
        query = link(page, "Later")
    assert (len(pages), len(query_counts)) == (3, 1)
    for number in range(PAGE_EVENTS + 5):
        (holder,) = [page for page in pages if f"Q{number}." in page]
        assert f"A{number}." in holder


def test_a_page_that_begins_at_an_outcome_still_shows_the_reply(owner, closed):
    page = words(owner.get(page_of(closed, "?from=2")))
    assert "continued from an earlier page" in page
    assert "assistant Hello there." in page


@pytest.mark.parametrize(("start", "status"), [("x", 400), ("-1", 404), ("4", 404), ("9" * 30, 404)])
def test_a_page_outside_the_session_is_refused(owner, closed, start, status):
    assert owner.get(page_of(closed, f"?from={start}")).status_code == status
