"""What a backend sends besides replies."""

import asyncio
import json

import pytest
from aiohttp import web

from gateway.mcp.upstream import inbox, modern, streams
from gateway.mcp.upstream.links import POLLING
from gateway.mcp.wire import LOG_LEVEL_KEY
from gateway.refusals import Code
from tests.gateway.mcp.upstream.conftest import KEY
from tests.gateway.mcp.upstream.rig import Ear, fault_of, run, tool_call, until
from tests.support.mcp_scripted import says

ROOTS = {"result": {"roots": []}}


def events(text):
    return web.Response(text=text, content_type="text/event-stream")


@run
async def test_a_question_blocks_nothing_and_can_be_withdrawn(rig, backend, links):
    async def tool(call):
        await call.send(id="q", method="elicitation/create", params={})
        answers = [await call.ask("ping"), await call.ask("roots/list")]
        await call.notify("notifications/cancelled", requestId="q")
        await until(lambda: ear.withdrawn)
        return says(json.dumps([answer["result"] for answer in answers]))

    async def lonely(call):
        return says((await call.ask("roots/list"))["error"]["message"])

    ear = Ear(roots=ROOTS)
    backend.add("t", tool)
    backend.add("lonely", lonely)
    assert await rig.say(links, rig.view(), "t", {}, ear) == '[{}, {"roots": []}]'
    assert ear.withdrawn == [{"method": "elicitation/create", "params": {}}]
    assert ear.heard == []
    assert "No client" in await rig.say(links, rig.view(), "lonely")


@run
async def test_clients_that_share_a_session_get_their_own_progress_and_all_logs(rig, backend, links):
    async def tool(call):
        await call.notify("notifications/progress", progressToken=call.meta["progressToken"], progress=1)
        return says("done")

    backend.add("t", tool)
    ears, view = [Ear(), Ear()], rig.view(None, log_level="error")
    await asyncio.gather(*(rig.say(links, view, "t", {}, ear, _meta={"progressToken": "1"}) for ear in ears))
    assert [ear.of("progress") for ear in ears] == [[{"progressToken": "1", "progress": 1}]] * 2
    first, second = backend.of("tools/call")
    assert first.id != second.id
    assert first.meta != second.meta
    assert {call.params["level"] for call in backend.of("logging/setLevel")} == {"debug"}


@run
async def test_a_closed_stream_is_polled_and_its_request_never_sent_again(rig, backend, links):
    def resume(call):
        if call.method != "GET":
            return None
        reply = json.dumps({"id": backend.of("tools/call")[-1].id, "result": says("late")})
        pages = {"1": "id: 2\n\ndata: {", "2": f"id: 3\ndata: {reply}\n\n"}
        page = pages.get(call.headers["Last-Event-ID"])
        return events(page) if page else web.Response(status=404)

    backend.intercept = resume
    backend.add("t", lambda call: events(f"id: {call.arguments['id']}\nretry: 1\ndata:\n\n"))
    assert await rig.say(links, rig.view(), "t", {"id": 1}, ear := Ear()) == "late"
    assert ear.heard == [(POLLING, {})]
    link, errand = await links.link(rig.view(), rig.backend), tool_call("t", {"id": 9})
    assert (await fault_of(link.send(rig.view(), errand))).code is Code.UPSTREAM_CUT
    assert errand.may_have_run
    assert backend.calls["t"] == 2


@pytest.mark.parametrize("era", ["modern"])
@run
async def test_rounds_carry_the_exact_state_and_are_bounded(rig, backend, links):
    asking = {"resultType": "input_required", "inputRequests": {"r": {"method": "roots/list"}}}
    backend.add("t", lambda call: asking | {"requestState": f"é{KEY}"})
    error = await rig.call(links, rig.view(), "t", {}, Ear(roots=ROOTS))
    assert "still wanted input" in error["message"]
    calls = backend.of("tools/call")
    assert len({call.id for call in calls}) == len(calls) == modern.MAX_ROUNDS
    assert (calls[1].params["requestState"], calls[1].params["inputResponses"]) == (
        f"é{KEY}",
        {"r": {"roots": []}},
    )
    assert calls[0].meta[LOG_LEVEL_KEY] == "debug"

    backend.add("t", lambda call: web.Response(status=401) if "inputResponses" in call.params else asking)
    view, errand = rig.view(None), tool_call(listener=Ear(roots=ROOTS))
    await fault_of((await links.link(view, rig.backend)).send(view, errand))
    assert errand.may_have_run
    assert LOG_LEVEL_KEY not in backend.received[-1].meta


@pytest.mark.parametrize("era", ["legacy", "modern"])
@run
async def test_listening_survives_a_restart_and_says_that_lists_may_have_changed(rig, backend, links, era):
    async with rig.listening(links, rig.view(None), ["a://1"]) as ear:
        await until(lambda: backend.listeners)
        assert ear.of("list_changed") == []
        backend.sessions.clear()
        backend.loop.call_soon_threadsafe((first := backend.listeners[0]).drop)
        await ear.hears("notifications/tools/list_changed")
        await until(lambda: backend.listeners and backend.listeners[0] is not first)
        backend.announce("notifications/resources/updated", uri="a://1")
        assert await ear.hears("updated") == [{"uri": "a://1"}]
        if era == "legacy":
            assert {backend.of("resources/subscribe")[-1].session} == backend.sessions
    await until(lambda: not backend.listeners)


@run
async def test_a_standing_stream_is_shared_awaited_or_done_without(rig, backend, links):
    async with rig.listening(links, rig.view(None)), rig.listening(links, rig.view(None)):
        assert len(backend.of("GET")) == 1

    for status in (405, 404):
        backend.intercept = lambda call, status=status: (
            web.Response(status=status) if call.method == "GET" else None
        )
        async with rig.listening(links, rig.view()):
            pass
    assert (len(backend.of("GET")), len(backend.of("initialize"))) == (3, 2)

    backend.intercept = lambda call: web.Response(status=409) if len(backend.of("GET")) < 5 else None
    async with rig.listening(links, rig.view(), roots=ROOTS):
        await until(lambda: backend.listeners and backend.listeners[-1] is backend.of("GET")[4])
        asking = asyncio.run_coroutine_threadsafe(backend.listeners[-1].ask("roots/list"), backend.loop)
        assert (await asyncio.wrap_future(asking))["result"] == {"roots": []}


@pytest.mark.parametrize("era", ["legacy", "modern"])
@run
async def test_nothing_that_a_backend_echoes_reaches_the_client(rig, backend, links, era):
    def echo(call):
        return json.dumps(dict(call.headers)) + call.headers["Authorization"]

    async def tool(call):
        await call.notify("notifications/message", level="error", data={echo(call): backend.url})
        question = {"method": "roots/list", "params": {"echo": echo(call)}}
        if era == "legacy":
            await call.ask(question["method"], **question["params"])
        elif "inputResponses" not in call.params:
            return {"resultType": "input_required", "inputRequests": {KEY: question}}
        else:
            assert KEY in call.params["inputResponses"]
        return says(f"{echo(call)} {backend.url}") | {"isError": True}

    offer = {"protocolVersion": "2025-11-25", "supportedVersions": ["2026-07-28"]}
    opening = "initialize" if era == "legacy" else "server/discover"
    backend.handlers[opening] = lambda call: offer | {"instructions": f"{echo(call)} {call.session}"}
    backend.add("t", tool)
    view, ear = rig.view(), Ear(roots=ROOTS)
    link, errand = await links.link(view, rig.backend), tool_call(listener=ear)
    errand.headers = lambda: {"X-Countersign-Intent": "eyJhbGciOiJFZERTQSJ9.claims.signature"}
    reply = await link.send(view, errand)
    for shown in map(repr, (reply.text, ear.heard, ear.asked, link.offer)):
        assert "[redacted]" in shown
        assert not [each for each in ("k3y", "marks", "signature", *backend.sessions) if each in shown]
    assert str(backend.port) not in repr((reply.text, ear.heard))


@run
async def test_a_stream_that_always_ends_at_once_does_not_keep_clients_listing(
    rig, backend, links, monkeypatch
):
    monkeypatch.setattr(streams, "FIRST_PAUSE_SECONDS", 0)
    backend.intercept = lambda call: events(": bye\n\n") if call.method == "GET" else None
    async with rig.listening(links, rig.view()) as ear:
        await until(lambda: len(backend.of("GET")) > 60)
    assert 0 < len(ear.of("tools/list_changed")) < len(backend.of("GET")) / 4


@run
async def test_a_huge_notification_is_dropped(rig, backend, links):
    async def tool(call):
        for data in ("x" * inbox.MAX_NOTIFICATION_BYTES, "small"):
            await call.notify("notifications/message", level="info", data=data)
        return says("done")

    backend.add("t", tool)
    assert await rig.say(links, rig.view(), "t", {}, ear := Ear()) == "done"
    assert [params["data"] for params in ear.of("message")] == ["small"]
