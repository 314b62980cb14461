"""A tool backend that a test scripts, on a real loopback socket, served by a thread of the test's process.

    with Scripted("legacy") as backend:  # or "modern", or "jsonrpc"
        backend.add("refund", inputSchema={...})  # with no handler, a tool says its arguments back

        async def slow(call):
            await call.notify("notifications/progress", progressToken=call.meta["progressToken"], progress=1)
            await call.wait(release)  # a threading.Event
            return says("done")  # a result, or an aiohttp Response; or raise Failure(code, message)

        backend.add("slow", slow)
        backend.page_size = 2
        backend.handlers["prompts/list"] = lambda call: {"prompts": []}  # any method, built-in ones too
        backend.intercept = lambda call: web.Response(status=401)  # sees each request; None passes it on
        backend.announce("notifications/tools/list_changed")
        assert backend.calls["refund"] == 1
        assert backend.of("tools/call")[0].headers["Authorization"] == "Bearer key"

It starts with one tool, "echo". Handlers may be plain or async, and run on the backend's own loop.
"""

import asyncio
import inspect
import itertools
import json
import secrets
from collections import Counter
from contextlib import suppress

from aiohttp import web

from tests.support.mcp_client import LEGACY, META, MODERN
from tests.support.threaded_server import ThreadedServer

LISTEN_FILTERS = {
    f"notifications/{kind}/list_changed": f"{kind}ListChanged" for kind in ("tools", "prompts", "resources")
}
CACHEABLE = ("/list", "resources/read", "server/discover")


def says(text):
    return {"content": [{"type": "text", "text": text}]}


class Failure(Exception):
    """A JSON-RPC error."""

    def __init__(self, code, message, status=200, **more):
        self.error, self.status = {"code": code, "message": message, **more}, status


class Call:
    """One HTTP request. `method` is its JSON-RPC method, or else GET, DELETE or POST."""

    def __init__(self, backend, request, body):
        self.backend, self.request, self.headers, self.body = backend, request, request.headers, body
        self.json = json.loads(body) if body else {}
        self.id, self.method = self.json.get("id"), self.json.get("method", request.method)
        self.params = self.json.get("params") or {}
        self.arguments, self.meta = self.params.get("arguments", {}), self.params.get("_meta", {})
        self.session = self.headers.get("Mcp-Session-Id")
        self.stream = None

    @property
    def is_connected(self):
        return self.request.transport is not None and not self.request.transport.is_closing()

    async def open_stream(self):
        if self.stream is None:
            self.stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await self.stream.prepare(self.request)

    async def send(self, **message):
        await self.open_stream()
        with suppress(ConnectionError):
            await self.stream.write(f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n".encode())

    async def notify(self, method, **params):
        await self.send(method=method, params=params)

    async def ask(self, method, **params):
        """Send a legacy client a request, and return the whole message that answers it."""
        number = next(self.backend.numbers)
        self.backend.questions[number] = answer = asyncio.get_running_loop().create_future()
        await self.send(id=number, method=method, params=params)
        return await answer

    async def wait(self, event):
        while not event.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    def drop(self):
        """Cut the connection."""
        self.request.transport.abort()


class Scripted(ThreadedServer):
    def __init__(self, era="legacy", version=LEGACY, port=0):
        super().__init__(port)
        self.era, self.version = era, version
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.capabilities = {"tools": {"listChanged": True}}
        self.tools, self.tool_handlers, self.handlers = {}, {}, {}
        self.page_size, self.intercept = 1_000_000, lambda call: None
        self.received, self.calls = [], Counter()
        # Clear `sessions` to make them expire.
        self.sessions, self.questions, self.numbers = set(), {}, itertools.count(1)
        self._listening = []
        self.add("echo")

    def config(self, name, **fields):
        """Its entry under a tenant's `backends`."""
        return {
            "name": name,
            "kind": "jsonrpc" if self.era == "jsonrpc" else "mcp",
            "url": self.url,
            **fields,
        }

    def add(self, name, handler=None, **definition):
        self.tools[name] = {"name": name, "description": "A tool.", "inputSchema": {"type": "object"}}
        self.tools[name] |= definition
        self.tool_handlers[name] = handler or (lambda call: says(json.dumps(call.arguments)))

    def of(self, method):
        return [call for call in self.received if call.method == method]

    @property
    def listeners(self):
        """The GET and `subscriptions/listen` streams that are open."""
        return [call for call in self._listening if call.is_connected]

    def announce(self, method, **params):
        """Send a notification to each open stream that takes it."""
        asyncio.run_coroutine_threadsafe(self._announce(method, params), self.loop).result(30)

    async def _announce(self, method, params):
        for call in self.listeners:
            wanted = call.params.get("notifications", {})
            uris = wanted.get("resourceSubscriptions", ())
            if call.method == "GET":
                await call.notify(method, **params)
            elif wanted.get(LISTEN_FILTERS.get(method)) or params.get("uri") in uris:
                await call.notify(method, **params, _meta={f"{META}subscriptionId": call.id})

    async def handle(self, request):
        call = Call(self, request, await request.content.read())
        self.received.append(call)
        try:
            outcome = await _result_of(self.intercept, call)
            if outcome is None:
                outcome = await getattr(self, f"_as_{self.era}")(call)
        except Failure as failure:
            return await self._reply(call, failure.status, error=failure.error)
        if isinstance(outcome, web.StreamResponse):
            return outcome
        return await self._reply(call, 200, result=outcome)

    async def _reply(self, call, status, **outcome):
        if call.stream is not None:
            await call.send(id=call.id, **outcome)
            return call.stream
        headers = {"Mcp-Session-Id": call.session} if call.method == "initialize" and call.session else {}
        return web.json_response({"jsonrpc": "2.0", "id": call.id, **outcome}, status=status, headers=headers)

    async def _as_jsonrpc(self, call):
        if call.method != "tools/call" and call.method not in self.handlers:
            raise Failure(-32601, "Method not found.")
        return await self._dispatch(call)

    async def _as_legacy(self, call):
        if call.method == "initialize":
            call.session = secrets.token_hex(8)
            self.sessions.add(call.session)
            info = {"name": "scripted", "version": "1"}
            opening = {"protocolVersion": self.version, "capabilities": self.capabilities, "serverInfo": info}
            return await self._dispatch(call, opening)
        if call.session not in self.sessions:
            raise Failure(-32000, "No such session.", 404 if call.session else 400)
        if call.method == "GET":
            return await self._listen(call)
        if call.method == "DELETE":
            self.sessions.remove(call.session)
            return web.Response()
        if call.method == "POST":
            self.questions.pop(call.id).set_result(call.json)
        if call.method == "POST" or call.id is None:
            return web.Response(status=202)
        plain = ("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
        return await self._dispatch(call, {} if call.method in plain else None)

    async def _as_modern(self, call):
        if call.request.method != "POST":
            return web.Response(status=405)
        if (version := call.headers.get("MCP-Protocol-Version", "")) != MODERN:
            raise Failure(-32022, "Unsupported.", 400, data={"supported": [MODERN], "requested": version})
        if call.headers.get("Mcp-Method") != call.method:
            raise Failure(-32020, "Mcp-Method is unlike the body.", 400)
        if not {f"{META}protocolVersion", f"{META}clientCapabilities"} <= call.meta.keys():
            raise Failure(-32602, "_meta is incomplete.", 400)
        if call.method == "subscriptions/listen":
            return await self._listen(call)
        discovery = {"supportedVersions": [MODERN], "capabilities": self.capabilities}
        result = await self._dispatch(call, discovery if call.method == "server/discover" else None)
        if isinstance(result, web.StreamResponse):
            return result
        caching = {"ttlMs": 0, "cacheScope": "private"} if call.method.endswith(CACHEABLE) else {}
        return {"resultType": "complete", **caching, **result}

    async def _listen(self, call):
        await call.open_stream()
        if call.method != "GET":
            meta, wanted = {f"{META}subscriptionId": call.id}, call.params["notifications"]
            await call.notify("notifications/subscriptions/acknowledged", notifications=wanted, _meta=meta)
        self._listening.append(call)
        await self.stopped.wait()
        return call.stream

    async def _dispatch(self, call, default=None):
        if call.method == "tools/call":
            self.calls[call.params["name"]] += 1
        if handler := self.handlers.get(call.method):
            return await _result_of(handler, call)
        if call.method == "tools/call":
            if call.params["name"] not in self.tools:
                raise Failure(-32602, "There is no such tool.")
            return await _result_of(self.tool_handlers[call.params["name"]], call)
        if call.method == "tools/list":
            start = int(call.params.get("cursor", 0))
            end = start + self.page_size
            more = {"nextCursor": str(end)} if end < len(self.tools) else {}
            return {"tools": [*self.tools.values()][start:end], **more}
        if default is None:
            raise Failure(-32601, "Method not found.", 404 if self.era == "modern" else 200)
        return default


async def _result_of(handler, call):
    result = handler(call)
    return await result if inspect.isawaitable(result) else result
