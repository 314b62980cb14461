import threading

import openai

from tests.end_to_end.limits.conftest import balance
from tests.support.provider import chunk, completion, ending, replying, streaming
from tests.support.server import HELLO


def test_a_rate_refuses_with_the_wait_and_a_refusal_spends_nothing(admin, agent, provider):
    admin.rate(max_requests=2, window_seconds=600)
    admin.budget(max_turns=10)
    replies = [agent.chat() for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200, 200, 429, 429]
    assert replies[3].json()["error"]["code"] == "rate_limited"
    assert 500 < int(replies[3].headers["retry-after"]) <= 610
    assert "x-should-retry" not in replies[3].headers
    assert [balance(agent, meter=meter)["spent"] for meter in ("requests", "turns")] == [2, 2]


def test_the_sdk_gets_through_by_waiting_as_long_as_it_is_told(admin, agent, provider):
    admin.rate(max_requests=1, window_seconds=1)
    client = openai.OpenAI(base_url=f"{agent.base_url}/v1", api_key=agent.key, max_retries=1)
    for _ in range(2):
        client.chat.completions.create(model="m", messages=HELLO)
    assert len(provider.received) == 2


def test_tokens_count_as_reported_and_no_request_is_changed(admin, agent, provider):
    admin.rate(max_tokens=1000)
    assert [agent.chat(**limit).status_code for limit in ({}, {"max_tokens": 128_000})] == [200, 200]
    assert [sent.json.get("max_tokens") for sent in provider.received] == [None, 128_000]
    provider.will(replying(completion(usage={"prompt_tokens": 12, "completion_tokens": 950})))
    assert [agent.chat().status_code for _ in range(2)] == [200, 429]


def test_a_request_that_no_window_could_take_is_not_told_to_retry(admin, agent):
    admin.rate(max_tokens=100)
    reply = agent.chat(messages=HELLO * 50)
    assert (reply.status_code, "Send a smaller one" in reply.text) == (403, True)


def test_concurrent_calls_are_capped_and_a_place_is_freed_however_a_call_ends(admin, agent, provider):
    admin.rate(per="agent", max_concurrent=2)
    release = threading.Event()
    provider.will(streaming(chunk("a"), release, ending()), streaming(chunk("b"), threading.Event()))
    with agent.open_stream() as first, agent.open_stream() as second:
        assert agent.chat().status_code == 429
        assert admin.agent("other-bot").chat().status_code == 200
        release.set()
        first.read()
    agent.evidence(second)
    assert balance(agent)["remaining"] == 2


def test_a_request_that_probably_fits_a_window_is_not_barred_by_its_cautious_hold(admin, agent):
    admin.rate(max_tokens=1200)
    assert agent.chat(messages=[{"role": "user", "content": "plain word" * 400}]).status_code == 200


def test_the_wait_allows_for_the_tokens_of_running_calls(admin, agent, provider):
    admin.rate(max_tokens=1000, window_seconds=600)
    provider.will(
        replying(completion(usage={"prompt_tokens": 12, "completion_tokens": 400})),
        streaming(chunk("a"), threading.Event()),
    )
    agent.chat()
    with agent.open_stream(max_tokens=400):
        assert int(agent.chat(max_tokens=400).headers["retry-after"]) > 500
