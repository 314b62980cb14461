"""Drives links as the rest of the gateway does."""

import asyncio
import functools
import inspect
import json
from contextlib import asynccontextmanager

import pytest

from gateway import threads
from gateway.identity.callers import Caller
from gateway.mcp.credentials.supply import Credentials
from gateway.mcp.tables import BackendHealth
from gateway.mcp.upstream.links import LISTENING, BackendFault, Errand, Links
from gateway.mcp.views import Client, View
from gateway.mcp.wire import LEGACY, MODERN
from tenants.actions.backends import save_backend
from tenants.actions.editing import editing
from tenants.actions.tenants import allow_address
from tenants.roles import COMMAND_LINE
from tenants.snapshot import Principal, load_snapshot
from tenants.validators import host_and_port

CAPABLE = {"sampling": {}, "elicitation": {}, "roots": {"listChanged": True}}


class Rig:
    """One tenant with one backend, named tools."""

    def __init__(self, tenant, url, kind="mcp", allowed=True, **fields):
        self.tenant = tenant
        self.configure(url, kind, allowed, **fields)

    def configure(self, url, kind="mcp", allowed=True, **fields):
        with editing(COMMAND_LINE, self.tenant) as edit:
            if allowed:
                host, port = host_and_port(url)
                allow_address(edit, host=host, port=port)
            save_backend(edit, name="tools", kind=kind, url=url, **fields)
        self.tenant.refresh_from_db()
        self.snapshot = load_snapshot(self.tenant)
        self.backend = self.snapshot.backends["tools"]

    def view(self, session="s", *, agent=1, subject="", capabilities=CAPABLE, log_level=None):
        """A client without a session is a modern one."""
        principal = Principal(agent, "bot", subject, subject, 1, frozenset({"tool:*"}))
        info = {"name": "editor", "version": "7"}
        client = Client(LEGACY[0] if session else MODERN, capabilities, info, session, log_level)
        return View(Caller(self.snapshot, principal, b"key"), client, None)

    async def call(self, links, view, name, arguments=None, listener=None, **params):
        link = await links.link(view, self.backend)
        reply = await link.send(view, tool_call(name, arguments, listener, **params))
        return json.loads(reply.text)

    async def say(self, *arguments, **options):
        return (await self.call(*arguments, **options))["content"][0]["text"]

    @asynccontextmanager
    async def listening(self, links, view, uris=(), **answers):
        link, ear = await links.link(view, self.backend), Ear(**answers)
        task = asyncio.create_task(link.listen(view, uris, ear))
        try:
            await ear.hears(LISTENING)
            yield ear
        finally:
            task.cancel()
            await asyncio.wait([task])


def tool_call(name="t", arguments=None, listener=None, **params):
    return Errand("tools/call", {"name": name, "arguments": arguments or {}, **params}, listener)


@asynccontextmanager
async def worker(credentials=None):
    links = Links(credentials or Credentials())
    try:
        yield links
    finally:
        await links.stop()


class Ear:
    """A listener. It answers by the method's first word, and never answers any other request."""

    def __init__(self, **answers):
        self.answers, self.heard, self.asked, self.withdrawn = answers, [], [], []

    async def notify(self, method, params):
        self.heard.append((method, params))

    async def ask(self, requests):
        self.asked += requests.values()
        try:
            return {key: await self._answer(request) for key, request in requests.items()}
        except asyncio.CancelledError:
            self.withdrawn += requests.values()
            raise

    def of(self, method):
        return [params for each, params in self.heard if each.endswith(method)]

    async def hears(self, method):
        return await until(lambda: self.of(method))

    async def _answer(self, request):
        return self.answers.get(request["method"].partition("/")[0]) or await asyncio.Future()


async def until(condition):
    async with asyncio.timeout(30):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return value


async def fault_of(awaitable):
    with pytest.raises(BackendFault) as raised:
        await awaitable
    assert "127.0.0.1" not in raised.value.message
    return raised.value


async def health():
    row = await threads.read(lambda: BackendHealth.unscoped.first())
    return row and row.problem


async def until_health(words):
    """Empty words mean up."""
    async with asyncio.timeout(30):
        while (problem := await health()) is None or (words not in problem if words else problem):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def run(test):
    """Makes an async test a plain one, whose argument `links` is a worker."""

    async def with_worker(fixtures):
        async with worker() as links:
            await test(links=links, **fixtures)

    @functools.wraps(test)
    def plain(**fixtures):
        asyncio.run(with_worker(fixtures))

    wanted = inspect.signature(test).parameters.values()
    plain.__signature__ = inspect.Signature([each for each in wanted if each.name != "links"])
    return plain
