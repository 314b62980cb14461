"""Whose backend session is whose, and how one is renewed and ended."""

import asyncio
from datetime import UTC, datetime

import pytest
from aiohttp import web

from gateway import tasks, threads
from gateway.mcp.tables import BackendSession
from gateway.mcp.upstream import link as renewing
from gateway.mcp.upstream.links import Errand
from gateway.mcp.wire import LEGACY, MODERN
from tests.gateway.mcp.upstream.rig import CAPABLE, fault_of, run, tool_call, until, worker
from tests.support.mcp_scripted import Failure, Scripted


def rows():
    return threads.read(lambda: list(BackendSession.unscoped.all()))


def only(method, respond):
    return lambda call: respond(call) if call.method == method else None


def failing(*arguments):
    def fail(call):
        raise Failure(*arguments)

    return fail


@run
async def test_a_session_belongs_to_one_client_of_one_principal_on_every_worker(rig, backend, links):
    backend.add("session", lambda call: {"content": [{"text": call.session[:6]}]})
    views = [
        *(rig.view("a"), rig.view("b"), rig.view("a", agent=2), rig.view("a", subject="u")),
        *(
            rig.view(None),
            rig.view(None, agent=2),
            rig.view(None, subject="u"),
            rig.view(None, capabilities={}),
        ),
    ]
    async with worker() as other:
        calls = [[rig.say(each, view, "session") for each in (links, other) * 3] for view in views]
        seen = await asyncio.gather(*(asyncio.gather(*each) for each in calls))
        assert [len(set(each)) for each in seen] == [1] * len(views)
        assert len({each[0] for each in seen}) == len(views)
        assert len({(await links.link(view, rig.backend)).key for view in views}) == len(views)
    assert len(backend.of("initialize")) <= 2 * len(views)
    # Whoever lost a race has ended its own session.
    await until(lambda: len(backend.sessions) == len(views))
    stored = b"".join(bytes(row.sealed) + row.mark.encode() for row in await rows())
    assert not any(session.encode() in stored for session in backend.sessions)
    declared = [call.params for call in backend.of("initialize")]
    assert {
        "protocolVersion": LEGACY[0],
        "capabilities": CAPABLE,
        "clientInfo": views[0].client.info,
    } in declared

    await links.end(rig.view("a"))
    await until(lambda: len(backend.sessions) == len(views) - 1)
    assert not any(session.startswith(seen[0][0]) for session in backend.sessions)
    assert len(await rows()) == len(views) - 1


@pytest.mark.parametrize(
    "refusal",
    [
        lambda call: web.Response(status=404, text="Not Found"),
        failing(-32000, "Bad Request: No valid session ID provided", 400),
    ],
    ids=["404", "400"],
)
@run
async def test_an_expired_session_is_renewed_once_for_all_and_gets_its_state_back(
    rig, backend, links, refusal
):
    view = rig.view()
    link = await links.link(view, rig.backend)
    await link.set_log_level(view, "error")
    for uri, wanted in (("a://1", True), ("a://2", True), ("a://1", False)):
        await link.subscribe(view, uri, wanted=wanted)
    async with worker() as other:
        await rig.say(other, view, "echo")
        old = backend.sessions.pop()
        backend.intercept = lambda call: refusal(call) if call.session == old else None
        backend.received.clear()
        await asyncio.gather(*(rig.say(links, view, "echo") for _ in range(5)))
        await rig.say(other, view, "echo")
    assert backend.calls["echo"] == 7
    assert len(backend.of("initialize")) == 1
    assert [call.params for call in backend.of("logging/setLevel")] == [{"level": "error"}]
    assert [call.params for call in backend.of("resources/subscribe")] == [{"uri": "a://2"}]

    backend.intercept = lambda call: refusal(call) if call.method in ("tools/call", "ping") else None
    errand = tool_call("echo")
    await fault_of(link.send(view, errand))
    assert not errand.may_have_run
    assert len(backend.of("initialize")) == 2


@run
async def test_a_tools_own_error_is_never_taken_for_an_expired_session(rig, backend, links):
    for status, words in ((404, "No such order."), (400, "Invalid session for this cart."), (500, "Oops.")):
        backend.add("buy", failing(-32000, words, status))
        assert (await rig.call(links, rig.view(), "buy"))["message"] == words
    assert backend.calls["buy"] == 3


@pytest.mark.parametrize("era", ["legacy", "modern"])
@run
async def test_a_tool_that_fails_as_an_expired_session_does_is_not_called_again(rig, backend, links):
    failures = [(400, "The database is not initialized."), (400, "Invalid session."), (404, "No order.")]
    for status, text in failures:
        backend.add("buy", lambda call, status=status, text=text: web.Response(status=status, text=text))
        link, errand = await links.link(rig.view(), rig.backend), tool_call("buy")
        assert f"status {status}" in (await fault_of(link.send(rig.view(), errand))).message
        assert errand.may_have_run
    assert backend.calls["buy"] == len(failures)


@run
async def test_a_backend_without_sessions_is_greeted_again_now_and_then(rig, backend, links, monkeypatch):
    offer = {"protocolVersion": LEGACY[-1], "capabilities": {"tools": {}}}
    backend.intercept = lambda call: offer if call.method == "initialize" else {"content": [{"text": "hi"}]}
    monkeypatch.setattr(renewing, "REFRESH_SECONDS", 0)
    link = await links.link(rig.view(), rig.backend)
    offer["capabilities"] = {"prompts": {}}
    assert await rig.say(links, rig.view(), "echo") == "hi"
    assert backend.of("tools/call")[0].headers["MCP-Protocol-Version"] == LEGACY[-1]
    assert backend.of("tools/call")[0].session is None
    await until(lambda: "prompts" in link.offer.capabilities)
    assert await rows() == []


@run
async def test_any_odd_answer_to_the_probe_leads_to_initialize(rig, backend, links, monkeypatch):
    monkeypatch.setattr("gateway.mcp.upstream.handshake.PROBE_SECONDS", 0.2)
    answers = [
        failing(-32601, "Method not found."),
        failing(-32603, "Crashed.", 500),
        lambda call: {},
        lambda call: {"supportedVersions": [LEGACY[0]], "capabilities": {}},
        lambda call: web.Response(status=202),
        lambda call: web.Response(status=404, text="<html>"),
        lambda call: web.Response(status=500),
        lambda call: call.drop() or web.Response(),
        lambda call: asyncio.Future(),
    ]
    for number, answer in enumerate(answers):
        backend.intercept = only("server/discover", answer)
        async with worker() as fresh:
            assert (await fresh.link(rig.view(str(number)), rig.backend)).offer.version == LEGACY[0]
            await fresh.link(rig.view(f"{number} again"), rig.backend)
    assert len(backend.of("server/discover")) == len(answers)


@pytest.mark.parametrize("era", ["modern"])
@run
async def test_a_refusal_of_the_probe_says_nothing_of_the_era(rig, backend, links):
    for status in (401, 403, 429, 503):
        backend.intercept = failing(-32000, "Not now.", status)
        async with worker() as fresh:
            await fault_of(fresh.link(rig.view(), rig.backend))
    assert backend.of("initialize") == []


@run
async def test_a_backend_that_changes_its_era_or_url_is_followed(rig, backend, links):
    view = rig.view()
    link = await links.link(view, rig.backend)
    backend.era = "modern"
    await link.send(view, tool_call("echo"))
    assert (link.offer.version, await rows()) == (MODERN, [])
    backend.era, missing = "legacy", {"id": None, "error": {"code": -32600, "message": "Missing session ID"}}
    backend.intercept = lambda call: web.json_response(missing, status=400) if call.meta else None
    await link.send(view, tool_call("echo"))
    assert (link.offer.version, backend.calls["echo"]) == (LEGACY[0], 2)

    with Scripted("jsonrpc") as moved:
        await asyncio.to_thread(rig.configure, moved.url, "jsonrpc", api_key="another-key")
        errand = Errand("tools/list", {})
        await fault_of(link.send(rig.view(), errand))
        assert not errand.may_have_run
        assert await rig.say(links, rig.view(), "echo") == "{}"
        assert [call.method for call in moved.received] == ["tools/call"]
    assert not any("another-key" in call.headers["Authorization"] for call in backend.received)


def test_only_unused_sessions_are_pruned(rig):
    async def use(*sessions):
        async with worker() as links:
            for session in sessions:
                await rig.say(links, rig.view(session), "echo")

    asyncio.run(use("kept", "left"))
    BackendSession.unscoped.update(used_at=datetime(2020, 1, 1, tzinfo=UTC))
    asyncio.run(use("kept"))
    tasks.forget_backend_sessions()
    assert BackendSession.unscoped.get().used_at.year > 2020
