"""The demo's scripted agent: one session, with an allowed, a denied and an approved tool call."""

import json
from collections.abc import Callable
from itertools import count

import httpx

from controlplane.demo.provider import MODEL
from gateway.mcp.wire import LEGACY, Json
from gateway.receipts.verify import Verified, load_keys, verify

SESSION = "demo-tour"
ACCEPT = "application/json, text/event-stream"


def run_session(base_url: str, key: str, on_parked: Callable[[], bool]) -> Verified:
    """`on_parked` is called when a call waits for approval, and says whether to go on waiting."""
    headers = {"Authorization": f"Bearer {key}", "X-Countersign-Session": SESSION}
    with httpx.Client(base_url=base_url, headers=headers, timeout=60, trust_env=False) as client:
        tools = _Tools(client, on_parked)
        _converse(client, tools)
        tools.call("shop__delete_order", order=1042)
        tools.call("shop__refund", order=1042, amount=900)
        client.post(f"/v1/sessions/{SESSION}/close").raise_for_status()
        bundle = client.get(f"/v1/sessions/{SESSION}/bundle").raise_for_status()
        keys = client.get("/.well-known/receipt-keys.json").raise_for_status()
    return verify(bundle.content, load_keys(keys.content))


class _Tools:
    """As much of an MCP client as the session needs."""

    def __init__(self, client: httpx.Client, on_parked: Callable[[], bool]) -> None:
        self._client, self._on_parked, self._ids = client, on_parked, count(1)
        self._headers = {"Accept": ACCEPT, "MCP-Protocol-Version": LEGACY[0]}
        info = {"name": "demo-agent", "version": "1"}
        self._request("initialize", {"protocolVersion": LEGACY[0], "capabilities": {}, "clientInfo": info})
        initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        client.post("/mcp", json=initialized, headers=self._headers).raise_for_status()

    def call(self, name: str, **arguments: int) -> str:
        params = {"name": name, "arguments": arguments, "_meta": {"progressToken": name}}
        return "".join(block["text"] for block in self._request("tools/call", params).get("content", ()))

    def _request(self, method: str, params: Json) -> Json:
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        with self._client.stream("POST", "/mcp", json=request, headers=self._headers) as reply:
            if session := reply.raise_for_status().headers.get("Mcp-Session-Id"):
                self._headers["Mcp-Session-Id"] = session
            # Plain or as events, the gateway writes each message on one line.
            for line in reply.iter_lines():
                text = line.removeprefix("data:").strip()
                message = json.loads(text) if text.startswith("{") else {}
                if "id" in message:
                    return dict(message.get("result", {}))
                if message and not self._on_parked():
                    break
        return {}


def _converse(client: httpx.Client, tools: _Tools) -> None:
    messages: list[Json] = [
        {"role": "system", "content": "You help customers with their orders."},
        {"role": "user", "content": "What happened to my order?"},
    ]
    function = {"name": "shop__latest_order", "description": "Look up the latest order."}
    request = {"model": MODEL, "messages": messages, "tools": [{"type": "function", "function": function}]}
    asking = (
        client.post("/v1/chat/completions", json=request).raise_for_status().json()["choices"][0]["message"]
    )
    messages.append(asking)
    for call in asking.get("tool_calls", ()):
        result = tools.call(call["function"]["name"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    client.post("/v1/chat/completions", json=request | {"stream": True}).raise_for_status()
