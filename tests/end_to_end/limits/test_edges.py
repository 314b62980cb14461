"""Requests and exits that could pass a cap, or be refused by one that has room."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import cycle

import httpx
import pytest

from tests.end_to_end.limits.conftest import balance
from tests.support.processes import eventually
from tests.support.provider import chunk, completion, ending, frame, replying, streaming
from tests.support.server import HELLO


def settled(agent):
    eventually(lambda: not balance(agent)["held"])
    return balance(agent)["spent"]


@pytest.mark.parametrize(
    "larger", [{"max_completion_tokens": 128_000}, {"max_completion_tokens": -1}, {"n_predict": 9000}]
)
def test_of_several_limits_the_largest_is_lowered_and_a_smaller_one_is_kept(admin, agent, provider, larger):
    admin.budget(max_tokens=1000)
    agent.chat(max_tokens=10, **larger)
    (name,), sent = larger, provider.received[0].json
    assert (sent["max_tokens"], 400 < sent[name] <= 500) == (10, True)


def test_a_free_model_is_served_when_the_dollars_are_overspent(admin, agent, provider):
    admin.budget(max_usd=0.01)
    provider.will(replying(completion(usage={"prompt_tokens": 12, "completion_tokens": 5000})))
    assert [agent.chat(model=model).status_code for model in ("m", "m", "free")] == [200, 403, 200]
    assert "max_tokens" not in provider.received[1].json


def test_an_image_does_not_make_the_text_beside_it_count_as_dense(admin, agent):
    admin.budget(max_tokens=20_000)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A9+Z" * 200_000}}
    for text, status in (("plain word", 200), ("3141592653", 403)):
        messages = [{"role": "user", "content": [{"type": "text", "text": text * 4000}, image]}]
        assert agent.chat(messages=messages, max_tokens=5).status_code == status


@pytest.mark.parametrize(
    "sent",
    [
        chunk("word "),
        chunk("word ") + chunk(finish_reason="stop"),
        frame(choices=[], usage={"prompt_tokens": 0, "completion_tokens": 0}) + chunk("word "),
    ],
    ids=["midway", "before the usage", "after a blank usage"],
)
def test_leaving_does_not_make_dense_input_cheap(admin, agent, provider, sent):
    admin.budget(max_tokens=100_000)
    provider.will(streaming(chunk("Hi") + sent, threading.Event()))
    with agent.open_stream(messages=[{"role": "user", "content": "3141592653" * 1000}]):
        pass
    assert 9000 < settled(agent) < 11_000


@pytest.mark.parametrize(("limit", "least", "most"), [(1000, 1000, 1100), (128_000, 4096, 5000)])
def test_an_abandoned_unstreamed_call_is_charged_as_if_the_provider_finished(
    admin, agent, provider, limit, least, most
):
    admin.budget(max_tokens=10**6)
    provider.will(lambda reply: reply.wait_for_hangup())
    with suppress(httpx.ReadTimeout):
        body = {"model": "m", "messages": HELLO, "max_tokens": limit}
        agent.http.post("/v1/chat/completions", json=body, timeout=httpx.Timeout(60, read=0.3))
    eventually(lambda: provider.received)
    assert least <= settled(agent) <= most


def test_a_reply_in_another_script_that_keeps_its_limit_is_not_cut(admin, agent, provider):
    admin.budget(max_tokens=400)

    def script(reply):
        reply.start_stream()
        for _ in range(30):
            reply.send(chunk(" слово") * 10)
            threading.Event().wait(0.002)
        reply.send(ending())
        reply.end_stream()

    provider.will(script)
    assert agent.chat(stream=True, max_tokens=300).text.endswith("[DONE]\n\n")


def test_a_stream_cut_for_other_calls_holds_is_not_told_that_the_budget_is_spent(admin, agent, provider):
    admin.budget(max_tokens=1200)
    provider.will(
        streaming(chunk("a"), threading.Event()), streaming(chunk("word ") * 400, threading.Event())
    )
    with agent.open_stream(max_tokens=1000):
        cut = agent.chat(stream=True, max_tokens=20)
    assert json.loads(cut.text.rsplit("data: ", 1)[1])["error"]["code"] == "budget_held"


@pytest.mark.parametrize(("usd", "asked", "streams"), [(0.1, {}, 6), (25, {"max_tokens": 128_000}, 50)])
def test_calls_with_large_limits_leave_room_for_many_beside_them(admin, agent, provider, usd, asked, streams):
    admin.budget(max_usd=usd)
    provider.default = streaming(chunk("a"), release := threading.Event())
    with ExitStack() as stack:
        stack.callback(release.set)
        for _ in range(streams):
            assert stack.enter_context(agent.open_stream(**asked)).status_code == 200
        assert balance(agent)["held"] <= usd


def test_a_call_larger_than_the_whole_cap_is_not_told_to_wait_and_raises_no_alert(admin, agent, install):
    admin.budget("oversize", period="day", max_tokens=500)
    message = agent.chat(messages=HELLO * 100).json()["error"]["message"]
    assert ("this call alone" in message, "resets" in message) == (True, False)
    assert install.sql("SELECT percent FROM gateway_alert WHERE ledger_id LIKE 'oversize#%'") == []


def test_of_several_spent_budgets_the_caller_hears_of_the_one_that_lasts_longest(admin, agent):
    admin.budget("a-hourly", period="hour", max_turns=1)
    admin.budget("for-good", max_turns=1)
    agent.chat()
    assert '"for-good" allows 1 model turn in all' in agent.chat().json()["error"]["message"]


def test_a_call_that_waits_for_its_own_budget_does_not_block_the_line_of_a_shared_one(admin, agent, provider):
    admin.budget("a-shared", max_tokens=2500)
    admin.budget("own", per="session", max_tokens=1500)
    own_ends, shared_ends = threading.Event(), threading.Event()
    provider.will(streaming(chunk("a"), own_ends, ending()), streaming(chunk("b"), shared_ends, ending()))
    with (
        agent.open_stream(session="waits", max_tokens=1000),
        agent.open_stream(max_tokens=1000),
        ThreadPoolExecutor(2) as pool,
    ):
        calls = []
        for session in ("waits", None):
            calls.append(pool.submit(agent.chat, session=session, max_tokens=1000))
            own_ends.wait(0.2)
        shared_ends.set()
        calls[1].result()
        own_ends.set()
        assert [call.result().status_code for call in calls] == [200, 200]


def test_a_call_that_waits_through_many_edits_is_told_of_the_budget(admin, agent, provider):
    admin.budget(max_tokens=1500)
    provider.will(streaming(chunk("a"), threading.Event()))
    with agent.open_stream(max_tokens=1000), ThreadPoolExecutor(1) as pool:
        waiting, caps = pool.submit(agent.chat, max_tokens=1000), cycle((1501, 1500))
        while not wait([waiting], 0.05).done:
            admin.change("cap", max_tokens=next(caps))
    assert waiting.result().headers["x-countersign-error"] == "budget_held"
