"""Questions, cancellations and streams, where each request goes to another worker than the one before."""

import asyncio
import base64
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.end_to_end.mcp.test_transport import bearer, token_of
from tests.support.mcp_client import ERAS, META, text_of
from tests.support.mcp_scripted import says
from tests.support.processes import eventually

QUESTION = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
ASKABLE = {"elicitation": {}}
YES = {"action": "accept", "content": {"name": "blue"}}
TOOLS_CHANGED = "notifications/tools/list_changed"
UPDATED = "notifications/resources/updated"


def asking(backend, times=1):
    """Give it a tool "ask", which says back the name that its last question was answered with."""

    async def legacy(call):
        for _ in range(times):
            answer = await call.ask("elicitation/create", **QUESTION)
        return says(answer["result"]["content"]["name"] if "result" in answer else "unanswered")

    def modern(call):
        asked = int(call.params.get("requestState", 0))
        if asked == times:
            return says(call.params["inputResponses"]["who"]["content"]["name"])
        requests = {"who": {"method": "elicitation/create", "params": QUESTION}}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": str(asked + 1)}

    backend.add("ask", legacy if backend.era == "legacy" else modern)
    return backend


def repeat(client, asked, **params):
    answers = dict.fromkeys(asked["inputRequests"], YES)
    state = {"requestState": asked["requestState"], "inputResponses": answers}
    return client.request("tools/call", {"name": "ask", **state, **params})


@pytest.mark.parametrize("backend_era", ERAS)
@pytest.mark.parametrize("era", ERAS)
def test_a_call_with_questions_is_one_call(cluster, scripted, era, backend_era):
    backend = asking(scripted(backend_era), times=2)
    tenant = cluster.new_tenant(
        [backend.config("b", consequential=["ask"])],
        policies=[{"name": "cap", "kind": "budget", "per": "agent", "max_tool_calls": 1}],
    )
    client = tenant.client("b", era, capabilities=ASKABLE, headers={"X-Countersign-Session": "s"})
    with client.open("tools/call", {"name": "ask"}) as reply:
        for message in reply:
            if "method" in message:
                assert message["params"] == QUESTION
                assert client.answer(message, YES).status == 202
    while reply.result.get("resultType") == "input_required":
        reply = repeat(client, reply.result)
    assert text_of(reply.result) == text_of(client.call("ask")) == "blue"
    evidence = tenant.agent().evidence("s")
    assert (evidence.receipt.tool_calls.allowed, evidence.receipt.complete) == (1, True)
    assert [each["result"] for each in evidence.content(evidence.finished["content"]["inputs"])] == [YES] * 2


def test_a_request_state_is_for_one_request_of_one_principal(cluster, scripted):
    tenant = cluster.new_tenant({"b": asking(scripted())})
    client, other = (
        tenant.client("b", "modern", agent=name, capabilities=ASKABLE) for name in ("bot", "other-bot")
    )
    asked = client.call("ask")
    refused = [
        repeat(other, asked),
        repeat(client, asked, arguments={"more": 1}),
        repeat(client, asked | {"requestState": "é" * 64}),
    ]
    assert [reply.error["code"] for reply in refused] == [-32602] * 3
    assert text_of(repeat(client, asked).result) == "blue"
    assert repeat(client, asked).status == 409


def test_the_deadline_stands_still_while_the_client_is_asked(new_tenant, scripted):
    backend = asking(scripted())
    client = new_tenant([backend.config("b", timeout_seconds=1)]).client("b", "modern", capabilities=ASKABLE)
    asked = client.call("ask")
    threading.Event().wait(1.5)
    assert text_of(repeat(client, asked).result) == "blue"


@pytest.mark.parametrize("era", ERAS)
def test_a_client_is_not_asked_what_it_did_not_declare(new_tenant, scripted, era):
    reply = new_tenant({"b": asking(scripted())}).client("b", era).try_call("ask")
    assert (len(reply.messages), text_of(reply.result)) == (1, "unanswered")


def test_closing_a_session_gives_up_a_question_that_was_abandoned(cluster, scripted):
    tenant = cluster.new_tenant({"b": asking(scripted())})
    client = tenant.client("b", "modern", capabilities=ASKABLE, headers={"X-Countersign-Session": "s"})
    assert client.call("ask")["resultType"] == "input_required"
    evidence = tenant.agent().evidence("s")
    assert text_of(evidence.content(evidence.finished["content"]["result"])) == "unanswered"


@pytest.mark.parametrize("backend_era", ERAS)
@pytest.mark.parametrize("era", ERAS)
def test_progress_comes_as_it_happens_and_a_cancellation_reaches_the_backend(
    cluster, scripted, era, backend_era
):
    async def slow(call):
        await call.notify("notifications/progress", progressToken=call.meta["progressToken"], progress=1)
        await asyncio.Event().wait()

    backend = scripted(backend_era)
    backend.add("slow", slow)
    tenant = cluster.new_tenant({"b": backend})
    client = tenant.client("b", era, headers={"X-Countersign-Session": "s"})
    with client.open("tools/call", {"name": "slow", "_meta": {"progressToken": "t"}}, request_id=4) as stream:
        assert next(stream)["params"] == {"progressToken": "t", "progress": 1}
        if era == "legacy":
            client.notify("notifications/cancelled", requestId=4)
            assert stream.finish().denial == "cancelled"
    (call,) = backend.of("tools/call")
    eventually(
        lambda: backend.of("notifications/cancelled") if backend_era == "legacy" else not call.is_connected
    )
    evidence = tenant.agent().evidence("s")
    assert (evidence.finished["outcome"], evidence.finished["error"]["code"]) == ("uncertain", "cancelled")


def test_a_broken_stream_is_resumed_on_any_worker(cluster, scripted):
    async def slow(call):
        await call.notify("notifications/message", level="info", data="begun")
        await call.wait(release)
        return says("done")

    backend, release = scripted(), threading.Event()
    backend.add("slow", slow)
    client = cluster.new_tenant({"b": backend}).client("b")
    with client.open("tools/call", {"name": "slow"}, request_id="é") as stream:
        event_id = next(stream.response.iter_lines()).removeprefix("id: ")
    with client.send("GET", headers={"Last-Event-ID": event_id}) as resumed:
        release.set()
        assert resumed.finish().messages == [{"jsonrpc": "2.0", "id": "é", "result": says("done")}]
    assert backend.calls["slow"] == 1
    for forged in (base64.urlsafe_b64encode('{"id":"é"}'.encode()).decode(), event_id[4:], "!"):
        with client.send("GET", headers={"Last-Event-ID": forged}) as stream:
            assert next(stream.response.iter_lines()) == ": open"


@pytest.mark.parametrize("backend_era", ERAS)
@pytest.mark.parametrize("era", ERAS)
def test_a_stream_carries_only_what_was_subscribed_to(cluster, scripted, era, backend_era):
    backend = scripted(backend_era)
    backend.capabilities["resources"] = {"subscribe": True}
    client = cluster.new_tenant({"b": backend}).client("b", era)
    with client.listen(toolsListChanged=True, resourceSubscriptions=["a://1"]) as stream:
        if era == "legacy":
            assert client.request("resources/subscribe", {"uri": "a://1"}).result == {}
        else:
            assert next(stream)["method"] == "notifications/subscriptions/acknowledged"
        eventually(lambda: len(backend.listeners) == 1)
        for uri in ("b://2", "a://10", "a://1"):
            backend.announce(UPDATED, uri=uri)
        backend.announce(TOOLS_CHANGED)
        update, change = next(stream), next(stream)
    assert (update["params"]["uri"], change["method"]) == ("a://1", TOOLS_CHANGED)
    assert (f"{META}subscriptionId" in change["params"].get("_meta", {})) == (era == "modern")
    eventually(lambda: not backend.listeners)


@pytest.mark.parametrize("era", ERAS)
def test_a_client_is_told_when_its_policies_change_its_tools(cluster, scripted, era):
    tenant = cluster.new_tenant({"b": scripted()})
    client = tenant.client(None, era)
    with client.listen() as stream:
        tenant.add("policies", name="none", kind="tools", deny=["*"])
        assert any(message["method"] == TOOLS_CHANGED for message in stream)
    assert client.tool_names() == []


def test_a_subscription_is_taken_up_when_its_backend_is_back(new_tenant, scripted):
    backend = scripted()
    backend.capabilities["resources"] = {"subscribe": True}
    tenant = new_tenant({"b": backend})
    client = tenant.client("b")
    assert client.request("resources/subscribe", {"uri": "a://1"}).result == {}
    backend.intercept = lambda call: web.Response(status=503)
    tenant.change("backends", "b", url=f"{backend.url}-moved")
    with client.listen() as stream:
        backend.intercept = lambda call: None
        updates = (message for message in stream if message["method"] == UPDATED)
        with ThreadPoolExecutor() as pool:
            update = pool.submit(next, updates)
            try:
                eventually(lambda: backend.announce(UPDATED, uri="a://1/part") or update.done())
            finally:
                client.delete()
    assert update.result()["params"]["uri"] == "a://1/part"


def test_a_stream_ends_with_its_token_and_its_session_goes_on_with_the_next(cluster, scripted):
    tenant = cluster.new_tenant({"b": scripted()})
    client = tenant.client("b", key=token_of(tenant))
    with client.send("GET", headers=bearer(token_of(tenant, expires_in=3))) as stream:
        assert (stream.status, list(stream)) == (200, [])
    assert text_of(client.call("echo", headers=bearer(token_of(tenant)))) == "{}"


def test_a_question_by_url_has_the_id_that_a_legacy_client_needs(new_tenant, scripted):
    question = {"mode": "url", "message": "Sign in.", "url": "https://example.com/in"}
    requests = {"in": {"method": "elicitation/create", "params": question}}
    backend = scripted("modern")
    backend.add("ask", lambda call: {"resultType": "input_required", "inputRequests": requests})
    client = new_tenant({"b": backend}).client("b", capabilities={"elicitation": {"url": {}}})
    with client.open("tools/call", {"name": "ask"}, request_id=1) as stream:
        params = next(stream)["params"]
        client.notify("notifications/cancelled", requestId=1)
    assert params.pop("elicitationId")
    assert params == question


def test_a_newer_stream_or_the_sessions_end_ends_a_stream(cluster, scripted):
    client = cluster.new_tenant({"b": scripted()}).client()
    with client.listen() as older, client.listen() as newer, ThreadPoolExecutor() as pool:
        assert list(older) == []
        rest = pool.submit(list, newer)
        assert not rest.done()
        client.delete()
        assert rest.result() == []


def test_logs_follow_each_clients_level(cluster, scripted):
    async def logs(call):
        for level in ("debug", "error"):
            await call.notify("notifications/message", level=level, data=level)
        return says("")

    backend = scripted()
    backend.capabilities["logging"] = {}
    backend.add("logs", logs)
    tenant = cluster.new_tenant({"b": backend})

    def levels(client, **meta):
        reply = client.request("tools/call", {"name": "logs", "_meta": meta})
        return [each["params"]["level"] for each in reply.notifications]

    legacy, modern = (tenant.client("b", era) for era in ERAS)
    assert [levels(legacy) for _ in range(2)] == [["debug", "error"]] * 2
    legacy.request("logging/setLevel", {"level": "warning"})
    assert [levels(legacy) for _ in range(2)] == [["error"]] * 2
    assert (levels(modern), levels(modern, **{f"{META}logLevel": "info"})) == ([], ["error"])


def test_a_worker_that_shuts_down_ends_its_streams(cluster, scripted):
    tenant = cluster.new_tenant({"b": scripted()})
    with tenant.client("b", "modern").listen() as stream:
        next(stream)
        cluster.restart(0)
        assert stream.finish().result["resultType"] == "complete"


@pytest.mark.parametrize("era", ERAS)
def test_a_question_on_the_backends_standing_stream_reaches_the_client(new_tenant, scripted, era):
    async def ask(call):
        return says((await backend.listeners[0].ask("elicitation/create", **QUESTION))["result"]["action"])

    backend = scripted()
    backend.add("ask", ask)
    client = new_tenant({"b": backend}).client("b", era, capabilities=ASKABLE)
    if era == "modern":
        assert text_of(repeat(client, client.call("ask")).result) == "accept"
        return
    with client.listen() as stream, ThreadPoolExecutor() as pool:
        eventually(lambda: backend.listeners)
        calling = pool.submit(client.call, "ask")
        client.answer(next(stream), YES)
        assert text_of(calling.result()) == "accept"


@pytest.mark.parametrize("stream_comes_first", [True, False])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_first_call_waits_for_the_stream_that_its_client_is_opening(
    new_tenant, cluster, scripted, workers, stream_comes_first
):
    async def slow_to_listen(call):
        if call.method == "GET":
            await asyncio.sleep(0.3)

    async def ask(call):
        if not backend.listeners:
            return says("nobody was listening")
        return says((await backend.listeners[0].ask("elicitation/create", **QUESTION))["result"]["action"])

    def answer():
        time.sleep(0 if stream_comes_first else 0.1)
        with client.listen() as stream:
            client.answer(next(stream), YES)
            has_ended.wait(60)

    backend, has_ended = scripted(), threading.Event()
    backend.add("ask", ask)
    backend.intercept = slow_to_listen
    tenant = (new_tenant if workers == 1 else cluster.new_tenant)({"b": backend})
    client = tenant.client("b", "legacy", capabilities=ASKABLE)
    threading.Thread(target=answer, daemon=True).start()
    if stream_comes_first:
        eventually(lambda: backend.of("GET"))
    result = client.call("ask")
    has_ended.set()
    assert text_of(result) == "accept"
