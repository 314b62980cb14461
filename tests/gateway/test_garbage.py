"""A call that leaves a reference cycle keeps its bodies until the next collection, which slows all calls."""

import asyncio
import gc
import itertools
import json
from unittest.mock import patch

import pytest

from gateway import pipeline
from gateway.consumers.mcp import McpConsumer
from gateway.http.exchange import Exchange
from gateway.llm.call import ModelCall
from gateway.llm.dialects import CHAT
from gateway.worker import current_worker
from tenants.actions.agents import save_agent
from tenants.actions.backends import save_backend
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.actions.policies import save_policy
from tenants.actions.routes import save_route
from tenants.actions.tenants import allow_address
from tenants.roles import COMMAND_LINE
from tests.bench.policies import POLICIES
from tests.support.mcp_client import LEGACY, META, MODERN
from tests.support.mcp_scripted import Scripted
from tests.support.provider import Provider
from tests.support.server import HELLO

_ids = itertools.count()


def client_sending(body):
    sent, unread = [], [{"type": "http.request", "body": body}]

    async def receive():
        return unread.pop() if unread else await asyncio.Future()

    async def send(message):
        sent.append(message)

    return sent, receive, send


async def call(worker, key, stream, session):
    sent, receive, send = client_sending(
        json.dumps({"model": "m", "messages": HELLO, "stream": stream}).encode()
    )
    exchange = Exchange({"headers": [(b"x-api-key", key.encode()), *session]}, receive, send)
    await pipeline.run(worker, "acme", exchange, ModelCall(worker, exchange, CHAT))
    exchange.close()
    assert sent[0]["status"] == 200


async def post_to_mcp(key, method, params, headers=()):
    body = json.dumps({"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}).encode()
    sent, receive, send = client_sending(body)
    headers = [(b"host", b"localhost"), (b"x-api-key", key.encode()), *headers]
    scope = {
        "method": "POST",
        "path": "/t/acme/mcp",
        "headers": headers,
        "url_route": {"kwargs": {"tenant": "acme"}},
    }
    await McpConsumer()(scope, receive, send)
    assert b"isError" not in sent[1]["body"]
    assert sent[0]["status"] == 200
    return [header for header in sent[0]["headers"] if header[0] == b"mcp-session-id"]


def garbage_of(calls):
    """The gateway's types among what a second round of calls leaves to the collector."""

    async def twice():
        worker = await current_worker()
        for is_warm in (False, True):
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL if is_warm else 0)
            await calls(worker)
        gc.collect()
        gc.set_debug(0)
        await worker.stop()

    try:
        with patch("gateway.worker._worker", None):
            asyncio.run(twice())
        return {type(each) for each in gc.garbage if type(each).__module__.startswith("gateway")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("policies", [[], POLICIES], ids=["plain", "under policies"])
def test_a_call_leaves_nothing_for_the_cycle_collector(tenant, policies):
    async def calls(worker):
        for stream in (False, True):
            for session in ([], [(b"x-countersign-session", b"s")]):
                await call(worker, key, stream, session)

    with Provider() as provider:
        with editing(COMMAND_LINE, tenant) as edit:
            allow_address(edit, host="127.0.0.1", port=provider.port)
            save_backend(edit, name="provider", kind="openai", url=provider.url)
            save_route(edit, name="m", targets=[("provider", "")], price={"input": 1, "output": 1})
            save_agent(edit, name="bot")
            _, key = create_agent_key(edit, agent="bot")
            for policy in map(dict, policies):
                save_policy(edit, name=policy.pop("name"), kind=policy.pop("kind"), spec=policy)
        assert garbage_of(calls) == set()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_tool_call_leaves_nothing_either(tenant, era):
    session = []
    meta = {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": {}}
    mirrored = [
        (b"mcp-protocol-version", MODERN.encode()),
        (b"mcp-method", b"tools/call"),
        (b"mcp-name", b"b__echo"),
    ]

    async def calls(worker):
        if not session:
            session.extend(await post_to_mcp(key, "initialize", {"protocolVersion": LEGACY}))
        await post_to_mcp(key, "tools/call", {"name": "b__echo"}, session)
        await post_to_mcp(key, "tools/call", {"name": "b__echo", "_meta": meta}, mirrored)

    with Scripted(era) as backend:
        with editing(COMMAND_LINE, tenant) as edit:
            allow_address(edit, host="127.0.0.1", port=backend.port)
            save_backend(edit, name="b", kind="mcp", url=backend.url)
            save_agent(edit, name="bot", backends=["b"])
            _, key = create_agent_key(edit, agent="bot")
        assert garbage_of(calls) == set()
