"""The main job, in each way that Countersign is run."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.end_to_end.conftest import installed
from tests.support.processes import eventually
from tests.support.provider import PROVIDER_KEY, chunk, ending, streaming

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


@pytest.fixture(scope="module", params=["embedded", "production", "daphne"])
def running(request, tmp_path_factory, _provider):
    with installed(request, tmp_path_factory.mktemp(request.param), _provider, request.param) as install:
        if request.param == "daphne":
            yield install, install.serve_on_daphne()
        else:
            yield install, install.serve("--workers", 2 if request.param == "production" else 1)


@pytest.fixture
def agent(running, provider):
    install, server = running
    return server.agent(install.key)


def tool_call(index, **fields):
    return chunk(tool_calls=[{"index": index, **fields}])


def test_the_openai_sdk_holds_a_streamed_conversation_with_tool_calls(running, agent, provider, tmp_path):
    first_usage = {"prompt_tokens": 100, "completion_tokens": 40, "total_tokens": 140}
    second_usage = {
        "prompt_tokens": 190,
        "completion_tokens": 9,
        "prompt_tokens_details": {"cached_tokens": 128},
    }
    provider.will(
        streaming(
            chunk(role="assistant", reasoning_content="Two cities."),
            tool_call(0, id="a", type="function", function={"name": "weather", "arguments": '{"city":'}),
            tool_call(
                1, id="b", type="function", function={"name": "weather", "arguments": '{"city":"Köln"}'}
            ),
            tool_call(0, function={"arguments": '"Oslo"}'}),
            ending("tool_calls", first_usage),
        ),
        streaming(chunk("Rain in ", role="assistant"), chunk("both."), ending("stop", second_usage)),
    )
    client = openai.OpenAI(base_url=f"{agent.base_url}/v1", api_key=agent.key)
    messages = [{"role": "user", "content": "Weather in Oslo and Köln?"}]

    def turn():
        named = {"X-Countersign-Session": "trip"}
        with client.chat.completions.stream(
            model="m", messages=messages, tools=[WEATHER], extra_headers=named
        ) as stream:
            return stream.until_done().current_completion_snapshot.choices[0].message

    calls = turn().tool_calls
    assert [json.loads(call.function.arguments)["city"] for call in calls] == ["Oslo", "Köln"]
    messages.append(
        {"role": "assistant", "tool_calls": [call.model_dump(exclude_none=True) for call in calls]}
    )
    messages += [{"role": "tool", "tool_call_id": call.id, "content": "rain"} for call in calls]
    assert turn().content == "Rain in both."

    evidence = agent.evidence("trip")
    receipt, usage = evidence.receipt, evidence.receipt.usage
    assert (receipt.tenant, receipt.agent, receipt.model_calls, receipt.complete) == ("acme", "bot", 2, True)
    assert (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens) == (162, 128, 49)
    assert (usage.cost_usd_nanos, usage.estimated) == (162 * 2000 + 128 * 500 + 49 * 10_000, False)
    assert evidence.messages(evidence.of_type("call.started")[1]) == messages
    assert [event["stop_reasons"] for event in evidence.of_type("call.finished")] == [["tool_use"], ["end"]]
    assert provider.received[0].headers["Authorization"] == f"Bearer {PROVIDER_KEY}"

    (tmp_path / "bundle.json").write_bytes(evidence.raw)
    (tmp_path / "keys.json").write_bytes(evidence.keys)
    verdict = running[0].run("verify", tmp_path / "bundle.json", "--keys", tmp_path / "keys.json")
    assert verdict.stdout.startswith("VALID\n")


def test_with_only_base_url_and_key_changed_each_call_has_a_receipt_when_it_returns(agent):
    client = openai.OpenAI(base_url=f"{agent.base_url}/v1", api_key=agent.key)
    assert [model.id for model in client.models.list()] == ["m"]
    for stream in (False, True):
        reply = client.chat.completions.with_raw_response.create(
            model="m", messages=[{"role": "user", "content": "Hi"}], stream=stream
        )
        reply.http_response.read()
        session = reply.headers["x-countersign-session-id"]
        assert agent.http.get(f"/v1/sessions/{session}/bundle").status_code == 200
        receipt = agent.evidence(session).receipt
        assert (receipt.stop_reason, receipt.usage.input_tokens, receipt.usage.output_tokens) == (
            "one_shot",
            12,
            5,
        )


def test_frames_arrive_before_the_upstream_has_finished(agent, provider):
    seen = threading.Event()
    provider.will(streaming(chunk("first"), seen, chunk("second"), ending()))
    with agent.open_stream() as reply:
        lines = reply.iter_lines()
        assert "first" in next(lines)
        seen.set()
        assert [line for line in lines if line][-1] == "data: [DONE]"


def test_a_client_that_leaves_stops_the_upstream_and_is_charged_an_estimate(agent, provider):
    hung_up = []

    def endless(reply):
        reply.start_stream()
        reply.send(chunk("x" * 400))
        hung_up.append(reply.wait_for_hangup())

    provider.will(endless)
    with agent.open_stream(session="leaver", max_tokens=5000) as reply:
        next(reply.iter_lines())
    assert eventually(lambda: hung_up) == [True]
    assert agent.chat(session="leaver").status_code == 200
    evidence = agent.evidence("leaver")
    (left,) = [event for event in evidence.of_type("call.finished") if event["outcome"] == "cancelled"]
    assert left["usage"]["estimated"]
    assert 100 <= left["usage"]["output_tokens"] <= 5000
    assert left["usage"]["cost_usd_nanos"] > 0
    assert (evidence.receipt.model_calls, evidence.receipt.complete) == (2, True)


def test_concurrent_calls_under_one_new_name_share_one_session(agent):
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda n: agent.chat(session="crowd", stream=n % 2 == 0), range(96)))
    assert {reply.status_code for reply in replies} == {200}
    assert len({reply.headers["x-countersign-session-id"] for reply in replies}) == 1
    receipt = agent.evidence("crowd").receipt
    assert (receipt.model_calls, receipt.usage.output_tokens) == (96, 96 * 5)


def test_closing_waits_for_a_running_call_while_a_new_call_starts_a_successor(running, agent, provider):
    release = threading.Event()
    provider.will(streaming(chunk("slow"), release, ending()))
    with agent.open_stream(session="busy") as slow, ThreadPoolExecutor() as pool:
        first = slow.headers["x-countersign-session-id"]
        closing = pool.submit(agent.close, "busy")
        eventually(
            lambda: running[0].sql(
                f"SELECT 1 FROM gateway_session WHERE id = '{first}' AND state = 'closing'"
            )
        )
        successor = agent.chat(session="busy")
        assert not closing.done()
        release.set()
        slow.read()
        assert closing.result().json() == agent.close(first).json()
    assert agent.evidence(first).receipt.usage.output_tokens == 5
    assert agent.evidence(successor).receipt.previous_session == first


def test_a_revoked_key_fails_on_its_next_call(running, provider):
    install, server = running
    agent = server.agent(install.agent_key(agent="other-bot"))
    assert {agent.chat().status_code for _ in range(4)} == {200}
    install.run("key", "revoke", "--tenant", "acme", agent.key)
    assert agent.chat().status_code == agent.http.get("/v1/models").status_code == 401
    assert len(provider.received) == 4
