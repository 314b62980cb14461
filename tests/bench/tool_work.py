"""A row's MCP requests."""

import json
from dataclasses import dataclass

from tests.bench.bodies import NONCE, with_nonce
from tests.bench.errors import BenchError
from tests.bench.load import Load
from tests.bench.processes import http
from tests.bench.tool_server import ANSWERS, BACKENDS
from tests.bench.words import LAST_WORD
from tests.support.mcp_client import INFO, LEGACY, META, MODERN, Reply, text_of

ARGUMENTS = {"order": f"order-{NONCE}", "question": "Has it left the warehouse, and when?", "limit": 10}


@dataclass(frozen=True, kw_only=True)
class ToolWork:
    backend: str
    is_modern: bool = False

    def _load(self, endpoint, connections, method, params, expected, stored_bytes=0):
        version = MODERN if self.is_modern else LEGACY
        headers = endpoint.headers | {"accept": "application/json, text/event-stream"}
        sessions = [{}]
        if self.is_modern:
            meta = {"protocolVersion": version, "clientCapabilities": {}, "clientInfo": INFO}
            params = params | {"_meta": {META + key: value for key, value in meta.items()}}
            headers |= {"mcp-method": method, "mcp-name": params["name"]}
        elif endpoint.with_sessions:
            sessions = [_open_session(endpoint.url, headers) for _ in range(connections)]
        body = json.dumps({"jsonrpc": "2.0", "id": NONCE, "method": method, "params": params}).encode()
        each = [headers | {"mcp-protocol-version": version} | session for session in sessions]
        # A gateway may connect to the upstream at a session's first request, which is no part of the rate.
        for session in each:
            _post(endpoint.url, session, json.loads(with_nonce(body)))
        return Load(endpoint.url, each, body, expected, len(body) + stored_bytes)


@dataclass(frozen=True, kw_only=True)
class ToolCall(ToolWork):
    tool: str
    backend: str = "shop"

    def load(self, endpoint, connections):
        params = {"name": endpoint.prefix + self.tool, "arguments": ARGUMENTS}
        expected = (LAST_WORD, "}")
        return self._load(endpoint, connections, "tools/call", params, expected, len(ANSWERS[self.tool]))

    def check_one(self, load, upstream_url):
        request = json.loads(with_nonce(load.body))
        result = _result(_post(load.url, load.headers[0], request), request)
        if result.get("isError") or text_of(result) != ANSWERS[self.tool]:
            raise BenchError(f"the result is not the upstream's: {result!s:.200}")
        if http.get(f"{upstream_url}/last").json()["params"]["arguments"] != request["params"]["arguments"]:
            raise BenchError("the upstream did not get the arguments that were sent")

    def agrees(self, run, upstream_calls):
        return upstream_calls == run.completed


@dataclass(frozen=True, kw_only=True)
class ToolList(ToolWork):
    backend: str = "library"

    def load(self, endpoint, connections):
        expected = (BACKENDS[self.backend][-1]["name"], "}")
        return self._load(endpoint, connections, "tools/list", {}, expected)

    def check_one(self, load, upstream_url):
        request = json.loads(with_nonce(load.body))
        listed = _result(_post(load.url, load.headers[0], request), request)["tools"]
        if _definitions(listed) != _definitions(BACKENDS[self.backend]):
            raise BenchError(f"the {len(listed)} tools in the reply are not the upstream's")

    def agrees(self, run, upstream_calls):
        """A gateway may answer from its own copy of the list."""
        return True


def _definitions(tools):
    return sorted((tool["description"], json.dumps(tool["inputSchema"], sort_keys=True)) for tool in tools)


def _open_session(url, headers):
    params = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": INFO}
    request = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}
    reply = _post(url, headers, request)
    _result(reply, request)
    if "mcp-session-id" not in reply.headers:
        raise BenchError("initialize opened no session")
    session = {"mcp-session-id": reply.headers["mcp-session-id"], "mcp-protocol-version": LEGACY}
    _post(url, headers | session, {"jsonrpc": "2.0", "method": "notifications/initialized"})
    return session


def _post(url, headers, message):
    response = http.post(url, json=message, headers=headers)
    if not response.is_success:
        raise BenchError(f"HTTP {response.status_code} {response.text[:200]}")
    return Reply(response).finish()


def _result(reply, request):
    last = reply.messages[-1] if reply.messages else {}
    if last.get("id") != request["id"] or "result" not in last:
        raise BenchError(f"{request['method']} got no result: {last!s:.200}")
    return last["result"]
