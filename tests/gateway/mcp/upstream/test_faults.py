"""What each failure is called, and whether the request may have run."""

import asyncio
import gc
import gzip
import json
import socket

import pytest
from aiohttp import web

from gateway.mcp.credentials.supply import Credentials, NoCredential, Presented
from gateway.mcp.upstream import health as healths
from gateway.mcp.upstream import opening, returns
from gateway.mcp.upstream.errands import Errand
from gateway.refusals import Code
from tests.gateway.mcp.upstream.rig import Rig, fault_of, health, run, tool_call, until, until_health, worker
from tests.support.mcp_scripted import Scripted, says

MIB = 1024**2
JSON, SSE = "application/json", "text/event-stream"


def answering(template, kind=JSON, status=200, **headers):
    def respond(call):
        body = template.replace(b"ID", str(call.id).encode(), 1)
        body = gzip.compress(body, 1) if headers.get("Content-Encoding") else body
        return web.Response(body=body, content_type=kind, status=status, headers=headers)

    return respond


def result_of(size):
    return b'{"id":ID,"result":{"text":"%b"}}' % (b"x" * size)


@pytest.mark.parametrize("era", ["legacy", "modern", "jsonrpc"])
@run
async def test_each_fault_is_named_and_nothing_is_sent_twice(rig, backend, links):
    invalid, too_large = Code.UPSTREAM_INVALID_REPLY, Code.UPSTREAM_REPLY_TOO_LARGE
    cases = [
        (answering(b"private", status=307, Location=backend.url), Code.UPSTREAM_REDIRECT, False),
        (answering(b"private", status=401), Code.UPSTREAM_UNAUTHORIZED, False),
        (answering(b"private", status=403), Code.UPSTREAM_UNAUTHORIZED, False),
        (answering(b"private", status=429), Code.RATE_LIMITED, False),
        (answering(b'{"id":ID,"error":{"code":1}}', status=429), Code.RATE_LIMITED, False),
        (answering(b"private", status=500), Code.UPSTREAM_ERROR, True),
        (answering(b"private", status=400), Code.UPSTREAM_ERROR, True),
        (lambda call: call.drop() or web.Response(), Code.UPSTREAM_CUT, True),
        (answering(b": private\n\n", SSE), Code.UPSTREAM_CUT, True),
        (answering(b"", status=202), invalid, True),
        (answering(b"private"), invalid, True),
        (answering(b'{"id":1,"result":{}}'), invalid, True),
        (answering(b'{"id":ID,"result":["private"]}'), invalid, True),
        (answering(b'data: {"id":ID,"result":{"a":"\xff"}}\n\n', SSE), invalid, True),
        (answering(b'{"id":ID,"result":{"a":%b}}' % (b"[" * 200 + b"]" * 200)), invalid, True),
        (answering(result_of(16 * MIB)), too_large, True),
        (answering(result_of(17 * MIB), **{"Content-Encoding": "gzip"}), too_large, True),
        (answering(b"data: %b\n\n" % result_of(16 * MIB), SSE), too_large, True),
        (answering(b"private", status=503), Code.UPSTREAM_ERROR, True),
    ]
    view = rig.view()
    link = await links.link(view, rig.backend)
    for number, (respond, code, may_have_run) in enumerate(cases):
        backend.add("t", respond)
        fault = await fault_of(link.send(view, errand := tool_call()))
        assert (number, fault.code, errand.may_have_run) == (number, code, may_have_run)
        assert backend.calls["t"] == number + 1
        assert "private" not in fault.message
    backend.add("t", answering(b"data: %b\n\n" % result_of(16 * MIB - 100), SSE))
    assert len((await link.send(view, tool_call())).text) == 16 * MIB - 100 + len('{"text":""}')


@run
async def test_a_rejected_credential_is_replaced_once(rig, backend, links):
    class Rotating(Credentials):
        number, fault = 0, None

        async def for_request(self, caller, backend, tool=None):
            if self.fault:
                raise self.fault
            return Presented({"X-Key": f"{self.number} for {tool}"})

        async def rejected(self, caller, backend, presented):
            self.number += 1
            return True

    backend.add(
        "t", lambda call: says("in") if call.headers["X-Key"] == "1 for t" else web.Response(status=401)
    )
    async with worker(credentials := Rotating()) as rotating:
        view = rig.view()
        assert await rig.say(rotating, view, "t") == "in"
        link = await rotating.link(view, rig.backend)
        await until_health("")

        credentials.fault = NoCredential("you have no token")
        credentials.fault.is_callers = True
        assert "you have no token" in (await fault_of(link.send(view, errand := tool_call()))).message
        assert not errand.may_have_run
        await fault_of(rotating.link(rig.view("other"), rig.backend))
        credentials.fault = None
        await rotating.link(rig.view("third"), rig.backend)
        assert await health() == ""

        credentials.number = 5
        assert "Ask an admin to reconnect" in (await fault_of(link.send(view, tool_call()))).message
        assert backend.calls["t"] == 4
        await until_health("status 401")


@pytest.mark.django_db(transaction=True)
def test_the_address_guard_keeps_a_request_from_leaving(tenant, backend):
    async def call():
        async with worker() as links:
            link = await links.link(rig.view(), rig.backend)
            return await fault_of(link.send(rig.view(), errand))

    rig, errand = Rig(tenant, backend.url, "jsonrpc", allowed=False), tool_call()
    assert asyncio.run(call()).code is Code.ADDRESS_NOT_ALLOWED
    assert (errand.may_have_run, backend.received) == (False, [])


@pytest.mark.parametrize("era", ["jsonrpc"])
@run
async def test_a_call_cancelled_at_any_moment_has_not_run_unless_it_says_that_it_may_have(
    rig, backend, links
):
    said = {}
    for steps in range(12):
        async with worker() as fresh:
            link, errand = await fresh.link(rig.view(), rig.backend), tool_call("echo", {"steps": steps})
            call = asyncio.create_task(link.send(rig.view(), errand))
            for _ in range(steps):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
        said[steps] = errand.may_have_run
    await rig.say(links, rig.view(), "echo")
    assert (said[1], said[11]) == (False, True)
    assert all(said[call.arguments["steps"]] for call in backend.received if call.arguments)


@run
async def test_a_dead_backend_is_reported_spared_and_picked_up_again(rig, backend, links, monkeypatch):
    view = rig.view()
    link = await links.link(view, rig.backend)
    await asyncio.to_thread(backend.stop)
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", backend.port))
        # The first request may still meet the old connection.
        await fault_of(link.send(view, tool_call()))
        fault = await fault_of(link.send(view, errand := tool_call()))
        await fault_of(links.link(rig.view("new"), rig.backend))
    assert (fault.code, errand.may_have_run) == (Code.UPSTREAM_UNREACHABLE, False)
    with Scripted(port=backend.port) as again:
        await until_health("the connection was refused")
        monkeypatch.setattr(healths, "BACK_OFF_SECONDS", 60)
        await fault_of(links.link(rig.view("new"), rig.backend))
        assert again.received == []
        monkeypatch.setattr(healths, "BACK_OFF_SECONDS", 0)
        assert await rig.say(links, view, "echo") == "{}"
        await until_health("")


@run
async def test_a_backend_that_hangs_is_reported_and_holds_up_no_later_handshake(
    rig, backend, links, monkeypatch
):
    view = rig.view()
    link = await links.link(view, rig.backend)
    backend.intercept = lambda call: asyncio.Future()
    with monkeypatch.context() as patched:
        patched.setattr(opening, "PATIENCE_SECONDS", 0.1)
        patched.setattr("gateway.mcp.upstream.link._SUSPICIOUS_SECONDS", 0)
        call = asyncio.create_task(link.send(view, tool_call()))
        await until(lambda: backend.of("tools/call"))
        call.cancel()
        await until_health("did not answer within")
    monkeypatch.setattr(healths, "BACK_OFF_SECONDS", 0)
    monkeypatch.setattr(opening, "SHORT_PATIENCE_SECONDS", 0.1)
    assert (await fault_of(links.link(rig.view("new"), rig.backend))).code is Code.UPSTREAM_TIMEOUT
    await until(lambda: len(backend.of("initialize")) == 2)
    backend.intercept = lambda call: None
    monkeypatch.setattr(opening, "SHORT_PATIENCE_SECONDS", 20)
    assert await rig.say(links, rig.view("new"), "echo") == "{}"


@pytest.mark.parametrize("era", ["legacy", "modern"])
@run
async def test_streamed_calls_keep_their_connection_and_leave_no_cycle(rig, backend, links):
    async def late_end(call):
        await call.notify("notifications/message", level="info", data="working")
        await call.send(
            id=call.id, result=says(json.dumps(call.request.transport.get_extra_info("peername")))
        )
        await asyncio.sleep(0.005)
        return call.stream

    backend.add("t", late_end)
    await rig.say(links, rig.view(), "t")
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        ports = set()
        for _ in range(10):
            ports.add(await rig.say(links, rig.view(), "t"))
            await asyncio.sleep(0.01)
        gc.collect()
        assert {type(each) for each in gc.garbage if type(each).__module__.startswith("gateway")} == set()
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert len(ports) < 10


@run
async def test_a_redirect_to_a_final_slash_says_so(rig, backend, links):
    backend.intercept = answering(b"", status=307, Location=f"{backend.url}/")
    assert "add a slash" in (await fault_of(links.link(rig.view(), rig.backend))).message


@pytest.mark.parametrize("era", ["legacy", "modern", "jsonrpc"])
@run
async def test_a_listener_is_told_when_a_backend_is_back_whichever_worker_missed_it(
    rig, backend, links, monkeypatch
):
    monkeypatch.setattr(returns, "POLL_SECONDS", 0.02)
    backend.handlers["tools/list"] = lambda call: {"tools": []}
    view = rig.view()
    async with worker() as other, rig.listening(links, view) as ear:
        link = await other.link(view, rig.backend)
        backend.intercept = lambda call: web.Response(status=503) if call.method == "tools/list" else None
        await fault_of(link.send(view, Errand("tools/list", {})))
        await until(lambda: len(backend.of("tools/list")) > 2)
        assert ear.of("list_changed") == []
        backend.intercept = lambda call: None
        await ear.hears("notifications/tools/list_changed")
        assert await health() == ""
