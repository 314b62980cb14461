"""A real tenant and database, with links that answer from memory."""

import asyncio
import json
from contextlib import asynccontextmanager

import msgspec

from gateway import threads
from gateway.identity.callers import Caller
from gateway.mcp.catalogue.catalogue import Catalogue
from gateway.mcp.upstream.links import Offer
from gateway.mcp.views import Client, View
from gateway.mcp.wire import LEGACY, Reply
from tenants.actions.agents import save_agent
from tenants.actions.backends import save_backend
from tenants.actions.editing import editing
from tenants.models import Tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import Principal, load_snapshot
from tenants.tool_settings import ToolSettings

MEMBERS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


def tool(name, description="Does it.", **schema):
    return {"name": name, "description": description, "inputSchema": {"type": "object", **schema}}


class StubLink:
    def __init__(self, *tools, version=LEGACY[0], page_size=10**6, extra=None, **lists):
        self.key = "link"
        self.offer = Offer(version, {"tools": {}, "prompts": {}, "resources": {}}, {})
        self.lists = {"tools": [tool(each) if isinstance(each, str) else each for each in tools], **lists}
        self.page_size, self.extra = page_size, extra or {}
        self.asked = []
        # An exception to raise, an event to wait for, or a Reply to give.
        self.trouble = None

    async def send(self, view, errand):
        self.asked.append(errand.method)
        errand.may_have_run = True
        if isinstance(self.trouble, Exception):
            raise self.trouble
        if isinstance(self.trouble, Reply):
            return self.trouble
        if self.trouble:
            await self.trouble.wait()
        member, start = MEMBERS[errand.method], int(errand.params.get("cursor", 0))
        if member not in self.lists:
            return Reply(b'{"code":-32601,"message":"Method not found"}', is_error=True)
        end = start + self.page_size
        more = {"nextCursor": str(end)} if end < len(self.lists[member]) else {}
        return Reply(json.dumps({member: self.lists[member][start:end], **more, **self.extra}).encode())


class World:
    """It also serves as the catalogue's Links."""

    def __init__(self, tenant, *, kind="mcp", ungranted=(), settings=None, **links):
        self.tenant, self.links, self.reported = tenant, links, []
        with editing(COMMAND_LINE, tenant) as edit:
            for name in links:
                chosen = ToolSettings(**settings or {})
                save_backend(edit, name=name, kind=kind, url=f"http://127.0.0.1:1/{name}", settings=chosen)
            self.agent = save_agent(edit, name="bot", backends=links.keys() - set(ungranted))
        self._load()

    def _load(self):
        self.snapshot = load_snapshot(Tenant.objects.get(pk=self.tenant.pk))

    async def edit(self, action, *arguments, **named):
        def change():
            with editing(COMMAND_LINE, self.tenant) as edit:
                action(edit, *arguments, **named)
            self._load()

        await threads.run(change)

    def view(self, mount=None, scopes=("tool:*",), subject="", version=LEGACY[0]):
        principal = Principal(self.agent.pk, "bot", subject, subject, 1, frozenset(scopes))
        return View(Caller(self.snapshot, principal, b"key"), Client(version, {}, {}), mount)

    async def link(self, view, backend):
        return self.links[backend.name]

    def left_out(self, view, backend, why):
        self.reported.append(backend.name)

    @asynccontextmanager
    async def worker(self):
        catalogue = Catalogue(self)
        try:
            yield catalogue
        finally:
            await catalogue.stop()

    def run(self, scenario):
        # It has less time than a listing is held, so nothing passes by outwaiting one.
        async def main():
            async with self.worker() as catalogue, asyncio.timeout(25):
                await scenario(catalogue)

        asyncio.run(main())


async def listed(catalogue, view, method="tools/list", **params):
    return json.loads(msgspec.json.encode(await catalogue.listing(view, method, params)))


async def names(catalogue, view, method="tools/list", key="name"):
    return [entry[key] for entry in (await listed(catalogue, view, method))[MEMBERS[method]]]


async def eventually(condition):
    while not await condition():  # noqa: ASYNC110 (the scenario has a deadline)
        await asyncio.sleep(0.02)
