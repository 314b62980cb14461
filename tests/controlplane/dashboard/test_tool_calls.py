"""What the timeline makes of tool calls that a healthy server does not readily produce."""

import pytest

from controlplane.dashboard.timeline import PAGE_EVENTS
from gateway.journal.arrivals import Begin
from gateway.journal.attempts import Result
from gateway.journal.content import plain_piece
from gateway.journal.ids import new_id
from gateway.journal.settlements import Settle
from gateway.journal.tool_calls import ToolIntent
from gateway.receipts.events import UNLINKED, CallFinished, Outcome, ToolStarted
from tests.controlplane.dashboard.reading import page_of, words


def start(recorder, **fields):
    event = ToolStarted(*UNLINKED, new_id(), 1, recorder.version(), None, "tools/call", "shop", "", **fields)
    begin = Begin(recorder.keys, recorder.principal, "chat", ToolIntent(event, {}, b"sent"))
    return begin, recorder.session(recorder.commit(begin))


def finish(recorder, begin, result, **pieces):
    event = CallFinished(*UNLINKED, begin.event.call, 1, Outcome.COMPLETED, None)
    ending = Result(event, {"result": plain_piece(result), **pieces})
    recorder.commit(Settle(recorder.keys, recorder.principal, begin.written[0], ending))


def test_a_running_call_to_a_changed_tool_says_both(owner, recorder):
    _, session = start(recorder, tool="shop__pay", definition="abc", definition_changed=True)
    page = words(owner.get(page_of(session)))
    assert "Definition changed" in page
    assert "Running shop" in page


@pytest.mark.parametrize(("between", "title"), [(0, "shop__pay"), (PAGE_EVENTS, "Tool call")])
def test_a_result_shows_whole_on_a_later_page_than_its_call(owner, recorder, between, title):
    begin, session = start(recorder, tool="shop__pay")
    for _ in range(between):
        recorder.refuse("chat")
    finish(recorder, begin, {"content": [{"type": "text", "text": "Paid."}], "structuredContent": {"id": 7}})
    page = words(owner.get(page_of(session, f"?from={between + 2}")))
    assert f"{title} continued from an earlier page" in page
    assert '"id": 7' in page


def test_a_clients_answers_to_a_tools_questions_are_shown(owner, recorder):
    begin, session = start(recorder, tool="shop__pay")
    finish(recorder, begin, {"content": []}, inputs=plain_piece([{"account": "savings"}]))
    assert '"account": "savings"' in words(owner.get(page_of(session)))


def test_the_list_counts_tool_calls_before_and_after_the_receipt(owner, recorder):
    begin, session = start(recorder, tool="shop__pay")
    finish(recorder, begin, {"content": []})
    assert "Open 0 1" in words(owner.get("/tenants/acme/sessions/"))
    recorder.close(session)
    assert "Closed 0 1" in words(owner.get("/tenants/acme/sessions/"))
