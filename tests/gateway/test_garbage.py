"""A call that leaves a reference cycle keeps its bodies until the next collection, which slows all calls."""

import asyncio
import gc
import json

import pytest

from gateway import pipeline
from gateway.http.exchange import Exchange
from gateway.llm.call import ModelCall
from gateway.llm.dialects import CHAT
from gateway.worker import Worker
from tenants.actions.agents import save_agent
from tenants.actions.backends import save_backend
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.actions.policies import save_policy
from tenants.actions.routes import save_route
from tenants.actions.tenants import allow_address
from tenants.roles import COMMAND_LINE
from tests.bench.policies import POLICIES
from tests.support.provider import Provider
from tests.support.server import HELLO


async def call(worker, key, stream, session):
    body = json.dumps({"model": "m", "messages": HELLO, "stream": stream}).encode()
    sent, unread = [], [{"type": "http.request", "body": body}]

    async def receive():
        return unread.pop() if unread else await asyncio.Future()

    async def send(message):
        sent.append(message)

    exchange = Exchange({"headers": [(b"x-api-key", key.encode()), *session]}, receive, send)
    await pipeline.run(worker, "acme", exchange, ModelCall(worker, exchange, CHAT))
    exchange.close()
    assert sent[0]["status"] == 200


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("policies", [[], POLICIES], ids=["plain", "under policies"])
def test_a_call_leaves_nothing_for_the_cycle_collector(tenant, policies):
    async def calls():
        worker = Worker()
        await worker.lease.confirm()
        for is_warm in (False, True):
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL if is_warm else 0)
            for stream in (False, True):
                for session in ([], [(b"x-countersign-session", b"s")]):
                    await call(worker, key, stream, session)
        gc.collect()
        gc.set_debug(0)
        await worker.stop()

    with Provider() as provider:
        with editing(COMMAND_LINE, tenant) as edit:
            allow_address(edit, host="127.0.0.1", port=provider.port)
            save_backend(edit, name="provider", kind="openai", url=provider.url)
            save_route(edit, name="m", targets=[("provider", "")], price={"input": 1, "output": 1})
            save_agent(edit, name="bot")
            _, key = create_agent_key(edit, agent="bot")
            for policy in map(dict, policies):
                save_policy(edit, name=policy.pop("name"), kind=policy.pop("kind"), spec=policy)
        try:
            asyncio.run(calls())
            kinds = {type(each) for each in gc.garbage}
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
    assert {kind for kind in kinds if kind.__module__.startswith("gateway")} == set()
