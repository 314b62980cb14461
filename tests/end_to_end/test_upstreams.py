"""Real servers' quirks pass, and their failures never look like success."""

import gzip
import json
import time
import zlib

import openai
import pytest

from gateway.http.sse import MAX_FRAME_BYTES
from gateway.llm.limits import MAX_REPLY_BYTES, MAX_TOOL_CALLS
from tests.support.processes import eventually, free_port
from tests.support.provider import (
    DONE,
    PROVIDER_KEY,
    USAGE,
    chunk,
    completion,
    ending,
    frame,
    replying,
    streaming,
)
from tests.support.server import HELLO, PRICE, standard_config

WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
OVERLOADED = {"error": {"message": "Overloaded", "type": "server_error"}}
ERROR_FRAME = b"data: %b\n\n" % json.dumps(OVERLOADED).encode()


def last_error(reply):
    return json.loads(reply.text.strip().rsplit("data: ", 1)[1])["error"]


QUIRKS = {
    "CRLF": (chunk("Hi") + ending()).replace(b"\n", b"\r\n"),
    "CR": (chunk("Hi") + ending()).replace(b"\n", b"\r"),
    "keep-alives": b": wait\n\n"
    + chunk("Hi")
    + b": ping\n\n\n\ndata:\n\nevent: ping\ndata: ok\n\n"
    + ending(),
    "null usage": frame(choices=[{"index": 0, "delta": {"content": "Hi"}}], usage=None) + ending(),
    "empty choices first": frame(choices=[], prompt_filter_results=[]) + chunk("Hi") + ending(),
    "empty finish reasons": chunk("H", finish_reason="") + chunk("i", finish_reason="") + ending(""),
    "usage beside the finish": frame(
        choices=[{"delta": {"content": "Hi"}, "finish_reason": "stop"}], usage=USAGE
    )
    + DONE,
    "no DONE": chunk("Hi") + ending().removesuffix(DONE),
    "a finish on every chunk": chunk("H", finish_reason="stop") + chunk("i", finish_reason="stop") + ending(),
}


@pytest.mark.parametrize("stream", QUIRKS.values(), ids=QUIRKS)
def test_a_quirky_stream_passes_unchanged_and_is_priced_exactly(agent, provider, stream):
    provider.will(streaming(stream[:-30], stream[-30:]))
    reply = agent.chat(**WITH_USAGE)
    assert reply.content == stream
    evidence = agent.evidence(reply)
    assert evidence.finished["outcome"] == "completed"
    assert evidence.content(evidence.finished["content"]["reply"])["choices"][0]["message"]["content"] == "Hi"
    assert (evidence.receipt.usage.cost_usd_nanos, evidence.receipt.usage.estimated) == (74_000, False)


def test_usage_is_asked_for_and_hidden_from_a_client_that_did_not_ask(agent, provider):
    provider.will(streaming(chunk("Hi"), ending()))
    reply = agent.chat(stream=True, stream_options={"other": 1}, future_field={"kept": [1.10]})
    assert reply.content == chunk("Hi") + chunk(finish_reason="stop") + DONE
    sent = provider.received[0].json
    assert (sent["stream_options"], sent["future_field"]) == (
        {"other": 1, "include_usage": True},
        {"kept": [1.1]},
    )
    evidence = agent.evidence(reply)
    assert evidence.events[1]["changes"] == ["stream_options.include_usage"]
    assert (evidence.finished["changes"], evidence.receipt.usage.output_tokens) == (["usage_chunk_hidden"], 5)


def test_several_choices_are_followed_apart(agent, provider):
    provider.will(
        streaming(
            chunk("a", index=0), chunk("x", index=1), chunk("b", index=0, finish_reason="stop"),
            chunk("y", index=1, finish_reason="length"), frame(choices=[], usage=USAGE), DONE,
        )
    )  # fmt: skip
    evidence = agent.evidence(agent.chat(stream=True, n=2, max_tokens=10))
    choices = evidence.content(evidence.finished["content"]["reply"])["choices"]
    assert [choice["message"]["content"] for choice in choices] == ["ab", "xy"]
    assert (evidence.finished["stop_reasons"], evidence.events[1]["hold"]["output_tokens"]) == (
        ["end", "length"],
        20,
    )


def test_compressed_replies_are_relayed_plain(agent, provider):
    def compressed_stream(reply):
        reply.start_stream({"Content-Encoding": "gzip"})
        compressor = zlib.compressobj(wbits=31)
        reply.send(compressor.compress(chunk("Hi")) + compressor.flush(zlib.Z_SYNC_FLUSH))
        reply.send(compressor.compress(ending()) + compressor.flush())
        reply.end_stream()

    whole = json.dumps(completion()).encode()
    provider.will(replying(gzip.compress(whole), headers={"Content-Encoding": "gzip"}), compressed_stream)
    for reply, expected in ((agent.chat(), whole), (agent.chat(**WITH_USAGE), chunk("Hi") + ending())):
        assert (reply.content, reply.headers.get("content-encoding")) == (expected, None)


def test_a_mostly_cached_prompt_costs_the_same_streamed_and_not(agent, provider):
    details = {"cached_tokens": 900, "cache_write_tokens": 60}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": details}
    provider.will(replying(completion(usage=usage)), streaming(chunk("Hi"), ending(usage=usage)))
    costs = {
        agent.evidence(agent.chat(stream=stream)).receipt.usage.cost_usd_nanos for stream in (False, True)
    }
    assert costs == {40 * 2000 + 900 * 500 + 60 * 2500 + 10 * 10_000}


def test_zero_usage_is_kept_and_only_absent_usage_is_estimated(agent, provider):
    provider.will(
        replying(completion(usage={"prompt_tokens": 0, "completion_tokens": 0})),
        replying(completion(usage=None)),
    )
    zero, absent = (agent.evidence(agent.chat()).receipt.usage for _ in range(2))
    assert (zero.cost_usd_nanos, zero.estimated) == (0, False)
    assert (absent.input_tokens > 0, absent.output_tokens > 0, absent.estimated) == (True, True, True)


@pytest.mark.parametrize("stream", [False, True])
def test_an_upstream_error_keeps_its_status_body_and_retry_headers(agent, provider, name, stream):
    provider.will(replying(OVERLOADED, 429, {"Retry-After": "7", "x-ratelimit-remaining-requests": "0"}))
    reply = agent.chat(session=name, stream=stream)
    assert (reply.status_code, reply.json(), reply.headers["retry-after"]) == (429, OVERLOADED, "7")
    assert reply.headers["x-ratelimit-remaining-requests"] == "0"
    assert (
        agent.chat(session=name).headers["x-countersign-session-id"]
        == reply.headers["x-countersign-session-id"]
    )
    evidence = agent.evidence(name)
    failed = evidence.of_type("call.finished")[0]
    assert (failed["outcome"], failed["status"], failed["usage"]) == ("failed", 429, None)
    assert evidence.content(failed["content"]["error"]) == OVERLOADED


BEFORE_THE_FIRST_BYTE = {
    "first event is an error": (streaming(b": wait\n\n", ERROR_FRAME), "upstream_error", "failed"),
    "200 with an error body": (replying(OVERLOADED), "upstream_error", "failed"),
    "hangs up": (lambda reply: None, "upstream_cut", "cut"),
    "empty stream": (streaming(), "upstream_cut", "cut"),
    "only DONE": (streaming(DONE), "upstream_cut", "cut"),
    "not a reply": (replying(b"<html>"), "upstream_invalid_reply", "cut"),
    "bad compression": (replying(b"plain", headers={"Content-Encoding": "gzip"}), "upstream_cut", "cut"),
    "huge reply": (replying(completion("x" * MAX_REPLY_BYTES)), "upstream_reply_too_large", "cut"),
    "huge frame": (streaming(b"data: " + b"x" * (MAX_FRAME_BYTES + 1)), "upstream_reply_too_large", "cut"),
    "many tool calls": (
        replying(completion(tool_calls=[{"id": "a"}] * (MAX_TOOL_CALLS + 1))),
        "upstream_reply_too_large",
        "cut",
    ),
}


@pytest.mark.parametrize(
    ("script", "code", "outcome"), BEFORE_THE_FIRST_BYTE.values(), ids=BEFORE_THE_FIRST_BYTE
)
def test_a_failure_before_the_first_byte_is_a_real_http_error(agent, provider, script, code, outcome):
    provider.will(script)
    reply = agent.chat(stream=True)
    assert (reply.status_code, reply.headers["x-countersign-error"]) == (502, code)
    assert "message" in reply.json()["error"]
    assert "retry-after" in reply.headers
    assert agent.evidence(reply).finished["outcome"] == outcome


AFTER_THE_FIRST_BYTE = {
    "hangs up": (streaming(chunk("half"), clean_end=False), "upstream_cut"),
    "ends with no finish": (streaming(chunk("half")), "upstream_cut"),
    "DONE with no finish": (streaming(chunk("half"), DONE), "upstream_cut"),
    "ends inside a frame": (streaming(chunk("half"), b'data: {"choi'), "upstream_cut"),
    "not JSON": (streaming(chunk("half") + b"data: oops\n\n", ending()), "upstream_invalid_reply"),
    "a bare error event": (streaming(chunk("half") + b"event: error\ndata: oops\n\n"), "upstream_error"),
    "a finish reason of error": (
        streaming(chunk("half") + chunk(finish_reason="error") + DONE),
        "upstream_error",
    ),
    "the upstream's own error": (streaming(chunk("half") + ERROR_FRAME + DONE), None),
}


@pytest.mark.parametrize(("script", "code"), AFTER_THE_FIRST_BYTE.values(), ids=AFTER_THE_FIRST_BYTE)
def test_a_failure_after_the_first_byte_is_an_error_event_and_a_cut_call(agent, provider, script, code):
    provider.will(script, script)
    reply = agent.chat(stream=True)
    assert reply.content.startswith(chunk("half"))
    assert DONE not in reply.content
    assert last_error(reply).get("code") == code
    finished = agent.evidence(reply).finished
    assert (finished["outcome"], finished["usage"]["estimated"]) == ("cut", True)
    client = openai.OpenAI(base_url=f"{agent.base_url}/v1", api_key=agent.key)
    with pytest.raises(openai.APIError):
        list(client.chat.completions.create(model="m", messages=HELLO, stream=True))


OVERFLOW = b'{"code":400,"message":"Too long"}'


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (streaming(b'data: {"error":%b}\n\n' % OVERFLOW), 400),
        (streaming(b"error: %b\n\n" % OVERFLOW), 400),
        (replying(b'{"choices":[{"message":{},"error":%b}]}' % OVERFLOW), 400),
        (replying(completion("Too long", finish_reason="abort", usage=None)), 502),
    ],
)
def test_an_error_inside_a_200_gets_the_status_that_it_names(agent, provider, script, status):
    provider.will(script)
    reply = agent.chat(stream=True)
    assert (reply.status_code, "Too long" in json.dumps(reply.json())) == (status, True)
    assert agent.evidence(reply).finished["outcome"] == "failed"


def test_a_plain_reply_to_a_request_for_a_stream_becomes_one(agent, provider):
    calls = [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    provider.will(replying(completion("Hi", tool_calls=calls)))
    client = openai.OpenAI(base_url=f"{agent.base_url}/v1", api_key=agent.key)
    with client.chat.completions.stream(
        model="m", messages=HELLO, stream_options={"include_usage": True}
    ) as stream:
        whole = stream.get_final_completion()
    message = whole.choices[0].message
    assert (message.content, message.tool_calls[0].id, whole.usage.total_tokens) == ("Hi", "a", 17)


def test_a_stream_that_never_has_to_wait_lets_other_calls_through(agent, provider, name):
    def flood(reply):
        reply.start_stream({"Content-Encoding": "gzip"})
        reply.send(gzip.compress(chunk("Hi") + b'data:{"usage":1}\n\n' * 2_000_000 + ending()))
        reply.end_stream()

    provider.will(flood)
    with agent.open_stream(session=name):
        assert agent.chat().status_code == 200
    assert agent.evidence(name).finished["outcome"] == "cancelled"


def test_a_streams_connection_is_used_again(agent, provider):
    peers = []

    def end_late(reply):
        peers.append(reply.client_address)
        reply.start_stream()
        reply.send(chunk("Hi") + ending())
        time.sleep(0.005)
        reply.end_stream()

    provider.default = end_late
    for _ in range(60):
        agent.chat(stream=True)
    assert len(set(peers)) < len(peers)


def test_a_slow_client_slows_the_upstream_down(agent, provider):
    part, parts, written = b": " + b"x" * 100_000 + b"\n\n", 1500, []

    def flood(reply):
        reply.start_stream()
        reply.send(chunk("Hi"))
        for _ in range(parts):
            reply.send(part)
            written.append(1)
        reply.send(ending())
        reply.end_stream()

    def stalled():
        before = len(written)
        time.sleep(0.5)
        return before == len(written)

    provider.will(flood)
    with agent.open_stream() as reply:
        eventually(stalled)
        assert len(written) < parts / 3
        assert sum(map(len, reply.iter_raw())) > parts * len(part)


def test_a_client_that_leaves_before_any_reply_stops_the_upstream(agent, provider, name):
    hung_up = []
    provider.will(lambda reply: hung_up.append(reply.wait_for_hangup()))
    client = openai.OpenAI(base_url=f"{agent.base_url}/v1", api_key=agent.key, timeout=1, max_retries=0)
    with pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(
            model="m", messages=HELLO, extra_headers={"X-Countersign-Session": name}
        )
    assert eventually(lambda: hung_up) == [True]
    finished = agent.evidence(name).finished
    assert (finished["outcome"], finished["usage"]["cost_usd_nanos"] > 0) == ("cancelled", True)


def test_a_redirect_is_not_followed_and_its_target_is_not_shown(agent, provider):
    provider.will(replying(b"moved", 307, {"Location": f"{provider.url}/elsewhere?key={PROVIDER_KEY}"}))
    reply = agent.chat()
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "upstream_redirect")
    assert "location" not in reply.headers
    assert len(provider.received) == 1


def test_the_upstreams_key_and_address_never_reach_the_agent_or_the_evidence(agent, provider, name):
    complaint = f"Bad key {PROVIDER_KEY} for {provider.url}"
    escaped = json.dumps({"error": {"message": complaint}}).replace("/", "\\/").encode()
    provider.will(
        replying(escaped, 401, {"x-request-id": PROVIDER_KEY}),
        replying(completion(PROVIDER_KEY)),
        streaming(chunk(PROVIDER_KEY), b"data: %b\n\n" % escaped),
    )
    replies = [agent.chat(session=name), agent.chat(session=name), agent.chat(session=name, stream=True)]
    assert replies[0].status_code == 401
    for seen in [*(f"{reply.headers} {reply.text}" for reply in replies), agent.evidence(name).raw.decode()]:
        assert PROVIDER_KEY[-16:] not in seen
        assert f"127.0.0.1:{provider.port}" not in seen


def test_only_harmless_headers_cross_either_way(agent, provider):
    from_upstream = {
        "Set-Cookie": "a=b",
        "Access-Control-Allow-Origin": "*",
        "X-Accel-Redirect": "/x",
        "X-Api-Key": "k",
    }
    page = {"Content-Type": "text/html", "x-request-id": "r1", **from_upstream}
    provider.will(replying(b"<script>alert(1)</script>", 500, page))
    from_agent = {
        "Cookie": "c=d",
        "Origin": "https://site.example",
        "Proxy-Authorization": "Basic x",
        "OpenAI-Organization": "org",
        "X-Forwarded-For": "127.0.0.9",
        "X-Hop": "1",
        "X-Functions-Key": "k",
        "X-Copy": agent.key,
        "X-Countersign-Session": "headers",
    }
    reply = agent.chat(headers={**from_agent, "Connection": "X-Hop", "OpenAI-Beta": "new=1"})
    agent.chat()
    sent = provider.received[0].headers
    assert [name for name in from_agent if name in sent] == []
    assert sent["OpenAI-Beta"] == "new=1"
    assert "Cookie" not in provider.received[1].headers
    assert [name for name in from_upstream if name in reply.headers] == []
    assert (reply.headers["x-request-id"], reply.headers["content-type"]) == (
        "r1",
        "text/plain; charset=utf-8",
    )
    assert reply.headers["x-content-type-options"] == "nosniff"
    assert reply.headers["content-security-policy"].startswith("sandbox")


@pytest.fixture(scope="module")
def routed(install, server, _provider):
    config = standard_config(_provider.url, "routed")
    config["backends"] += [
        {"name": "dead", "kind": "openai-chat", "url": f"http://127.0.0.1:{free_port()}/v1"},
        # Loopback, but outside the 127.0.0.1/32 that the operator allowed.
        {"name": "private", "kind": "openai-chat", "url": f"http://127.0.0.2:{_provider.port}/v1"},
    ]
    chain = [{"backend": "dead"}, *({"backend": "provider", "model": model} for model in ("first", "second"))]
    config["models"] = [
        {"name": "chain", "targets": chain, "price": PRICE},
        {"name": "dead", "targets": [{"backend": "dead"}]},
        {"name": "private", "targets": [{"backend": "private"}]},
        {"name": "*", "targets": [{"backend": "provider"}]},
    ]
    install.apply(config)
    return server.agent(install.agent_key(tenant="routed"), "routed")


def test_targets_are_tried_in_order_and_every_attempt_is_recorded(routed, provider):
    provider.will(streaming(ERROR_FRAME))
    reply = routed.chat(model="chain", stream=True)
    assert reply.content.endswith(DONE)
    assert [sent.json["model"] for sent in provider.received] == ["first", "second"]
    evidence = routed.evidence(reply)
    assert [event["outcome"] for event in evidence.of_type("call.finished")] == [
        "not_sent",
        "failed",
        "completed",
    ]
    assert (evidence.receipt.model_calls, evidence.receipt.usage.cost_usd_nanos) == (1, 74_000)


def test_there_is_no_fallback_after_the_first_byte_or_for_the_callers_own_mistake(routed, provider):
    provider.will(streaming(chunk("half"), clean_end=False), replying({"error": {"message": "Bad"}}, 400))
    assert last_error(routed.chat(model="chain", stream=True))["code"] == "upstream_cut"
    assert routed.chat(model="chain").status_code == 400
    assert [sent.json["model"] for sent in provider.received] == ["first", "first"]


@pytest.mark.parametrize(
    ("model", "status", "cause"), [("dead", 502, "refused"), ("private", 403, "COUNTERSIGN_PRIVATE_NETWORKS")]
)
def test_a_call_that_cannot_leave_names_the_cause_and_costs_nothing(routed, model, status, cause):
    reply = routed.chat(model=model)
    assert (reply.status_code, cause in reply.text, "127.0.0" in reply.text) == (status, True, False)
    finished = routed.evidence(reply).finished
    assert (finished["outcome"], finished["usage"]) == ("not_sent", None)


def test_a_route_with_no_price_uses_the_catalogue_or_says_unpriced(routed, provider):
    provider.will(
        replying(completion(model="gpt-4o-mini-2024-07-18")), replying(completion(model="home-made"))
    )
    known, unknown = (routed.evidence(routed.chat(model="my-deployment")) for _ in range(2))
    assert (known.receipt.usage.cost_usd_nanos, known.receipt.usage.unpriced) == (12 * 150 + 5 * 600, False)
    assert "gpt-4o-mini" in known.finished["rates"]["source"]
    assert (unknown.receipt.usage.output_tokens, unknown.receipt.usage.unpriced) == (5, True)


def test_a_key_sent_as_the_models_name_does_not_enter_the_events(routed, provider):
    provider.will(replying(completion(model=routed.key)))
    assert routed.key not in routed.evidence(routed.chat(model=routed.key)).raw.decode()
