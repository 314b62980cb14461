"""MCP clients for tests: a raw one that shows the wire, and the official SDK's.

client = McpClient(url, key, "legacy")  # or "modern". A legacy one has yet to `initialize()`.
client.call("echo", {"text": "hi"})  # the result; fails on a JSON-RPC error
reply = client.request("tools/call", {"name": "echo"}, request_id=7, headers={"Idempotency-Key": "a"})
reply.status, reply.headers, reply.result, reply.error, reply.notifications, reply.denial

with client.open("tools/call", {"name": "slow", "_meta": {"progressToken": 1}}) as stream:
    question = next(stream)  # each message as it comes; leaving the block disconnects
    client.answer(question, {"action": "decline"})
    stream.finish().result

async with sdk_client(url, key, "modern", elicitation_callback=...) as client: ...
"""

import itertools
import json
import threading
from contextlib import asynccontextmanager

import httpx

LEGACY, MODERN = "2025-11-25", "2026-07-28"
ERAS = ("legacy", "modern")
META = "io.modelcontextprotocol/"
INFO = {"name": "test-client", "version": "1"}


def text_of(result):
    return "".join(block.get("text", "") for block in result["content"])


class Reply:
    """An HTTP reply, and an iterator over its JSON-RPC messages."""

    def __init__(self, response):
        self.response, self.status, self.headers = response, response.status_code, response.headers
        self.messages, self._incoming = [], self._read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.response.close()

    def __iter__(self):
        return self

    def __next__(self):
        self.messages.append(next(self._incoming))
        return self.messages[-1]

    def finish(self):
        with self:
            list(self)
        return self

    @property
    def result(self):
        assert self.messages, self.status
        assert "result" in self.messages[-1], (self.status, self.messages)
        return self.messages[-1]["result"]

    @property
    def error(self):
        assert "error" in self.messages[-1], (self.status, self.messages)
        return self.messages[-1]["error"]

    @property
    def denial(self):
        """The gateway's code for a tool call that it refused, or None."""
        return self.result.get("_meta", {}).get("countersign/error", {}).get("code")

    @property
    def notifications(self):
        return [message for message in self.messages if "id" not in message]

    def _read(self):
        if not self.headers.get("content-type", "").startswith("text/event-stream"):
            if self.response.read() and "json" in self.headers.get("content-type", ""):
                yield self.response.json()
            return
        data = ""
        for line in self.response.iter_lines():
            if line.startswith("data:"):
                data += line[5:].strip()
            elif data and not line:
                yield json.loads(data)
                data = ""


class McpClient:
    """`urls` is one endpoint, or a list to take in turn. A header whose value is None is left out."""

    def __init__(self, urls, key=None, era="legacy", *, capabilities=None, version=None, headers=()):
        self.urls = itertools.cycle([urls] if isinstance(urls, str) else urls)
        self.key, self.era, self.capabilities = key, era, capabilities or {}
        self.version = version or (MODERN if era == "modern" else LEGACY)
        self.session, self.ids = None, itertools.count(1)
        self.headers = {"Authorization": key and f"Bearer {key}", **dict(headers)}
        self._pools = {}

    @property
    def http(self):
        """One for each thread: a shared pool can close a connection just as another thread takes it."""
        thread = threading.current_thread()
        if thread not in self._pools:
            self._pools[thread] = httpx.Client(timeout=60, trust_env=False, verify=False)
        return self._pools[thread]

    def initialize(self):
        """Open a legacy session, or discover a modern server. Returns the result."""
        if self.era == "modern":
            return self.request("server/discover").result
        params = {"protocolVersion": self.version, "capabilities": self.capabilities, "clientInfo": INFO}
        self.session = None
        reply = self.request("initialize", params, headers={"MCP-Protocol-Version": None})
        self.session, self.version = reply.headers.get("mcp-session-id"), reply.result["protocolVersion"]
        assert self.notify("notifications/initialized").status == 202
        return reply.result

    def call(self, tool, arguments=None, **options):
        return self.try_call(tool, arguments, **options).result

    def try_call(self, tool, arguments=None, **options):
        return self.request("tools/call", {"name": tool, "arguments": arguments or {}}, **options)

    def listed(self, method="tools/list", key=None):
        """Every item of a list, from all of its pages."""
        items, params = [], {}
        while True:
            page = self.request(method, params).result
            items += page[key or method.split("/")[0]]
            if "nextCursor" not in page:
                return items
            params = {"cursor": page["nextCursor"]}

    def tool_names(self):
        return [tool["name"] for tool in self.listed()]

    def request(self, method, params=None, **options):
        return self.open(method, params, **options).finish()

    def open(self, method, params=None, *, request_id=None, headers=()):
        params, mirrored = dict(params or {}), {}
        if self.era == "modern":
            meta = {f"{META}protocolVersion": self.version, f"{META}clientCapabilities": self.capabilities}
            params["_meta"] = meta | {f"{META}clientInfo": INFO} | params.get("_meta", {})
            mirrored = {"Mcp-Method": method, "Mcp-Name": params.get("name", params.get("uri"))}
        request_id = next(self.ids) if request_id is None else request_id
        message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        return self.send("POST", message, mirrored | dict(headers))

    def notify(self, method, **params):
        return self.send("POST", {"jsonrpc": "2.0", "method": method, "params": params}).finish()

    def answer(self, question, result):
        return self.send("POST", {"jsonrpc": "2.0", "id": question["id"], "result": result}).finish()

    def listen(self, **notifications):
        """The GET stream, or `subscriptions/listen` for these notifications (by default, the tool list)."""
        if self.era == "legacy":
            return self.send("GET")
        return self.open(
            "subscriptions/listen", {"notifications": notifications or {"toolsListChanged": True}}
        )

    def delete(self):
        return self.send("DELETE").finish()

    def send(self, verb, message=None, headers=()):
        """`message` goes as JSON, or as it is if it is bytes."""
        standard = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": None if message is None else "application/json",
            "MCP-Protocol-Version": self.version,
            "Mcp-Session-Id": self.session,
        }
        headers = standard | self.headers | dict(headers)
        request = self.http.build_request(
            verb,
            next(self.urls),
            content=message if isinstance(message, bytes | None) else json.dumps(message),
            headers={name: value for name, value in headers.items() if value is not None},
        )
        return Reply(self.http.send(request, stream=True))


@asynccontextmanager
async def sdk_client(urls, key=None, era="legacy", **options):
    """Given several URLs, which differ only in their port, it takes them in turn."""
    # The SDK takes a second to import.
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    urls = [urls] if isinstance(urls, str) else urls
    ports = itertools.cycle(httpx2.URL(url).port for url in urls)

    class Balancer(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            request.url = request.url.copy_with(port=next(ports))
            return await super().handle_async_request(request)

    headers = {"Authorization": f"Bearer {key}"} if key else {}
    transport = Balancer(verify=False)
    options = {"mode": "legacy" if era == "legacy" else "auto", "read_timeout_seconds": 60, **options}
    async with (
        httpx2.AsyncClient(headers=headers, transport=transport, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(urls[0], http_client=http), **options) as client,
    ):
        assert (client.protocol_version == MODERN) == (era == "modern")
        yield client
