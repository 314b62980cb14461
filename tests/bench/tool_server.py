"""The stand-in upstream's MCP side: both eras, JSON replies and no sessions, the cheapest to call."""

import random
from functools import cache

import msgspec

from tests.bench.words import LAST_WORD, REPLY_TEXT, WORDS
from tests.support.mcp_client import MODERN

LISTED_TOOLS = 2000
LARGE_BYTES = 200_000
SERVER = {"name": "bench", "version": "1"}
SCHEMA = {
    "type": "object",
    "properties": {
        "order": {"type": "string", "description": "The order's number."},
        "question": {"type": "string", "description": "What to find out about it."},
        "limit": {"type": "integer", "minimum": 1, "description": "The most rows to return."},
    },
    "required": ["order"],
}


def _prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def _tools(names):
    return [{"name": name, "description": _prose(name, 25), "inputSchema": SCHEMA} for name in names]


_LINES = "".join(f'{number}\t"{_prose(number, 12)}" → done\n' for number in range(3000))
# By tool, the text of its result.
ANSWERS = {"lookup": REPLY_TEXT, "report": _LINES[:LARGE_BYTES] + LAST_WORD}
# By the last part of its path, what a backend lists.
BACKENDS = {"shop": _tools(ANSWERS), "library": _tools(f"tool{n:04}" for n in range(LISTED_TOOLS))}


def respond(backend, body):
    """The message's method, and its reply, which is None for a notification."""
    message = msgspec.json.decode(body)
    method, params = message["method"], message.get("params") or {}
    if "id" not in message:
        return method, None
    detail = params.get("protocolVersion" if method == "initialize" else "name")
    is_modern = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", ())
    outcome = _outcome(backend, method, detail, is_modern)
    return method, b'{"jsonrpc":"2.0","id":%b,%b}' % (msgspec.json.encode(message["id"]), outcome)


@cache
def _outcome(backend, method, detail, is_modern):
    caching = {"ttlMs": 60_000, "cacheScope": "public"} if is_modern else {}
    match method:
        case "initialize":
            result = {"protocolVersion": detail, "capabilities": {"tools": {}}, "serverInfo": SERVER}
        case "server/discover":
            result = {"supportedVersions": [MODERN], "capabilities": {"tools": {}}, **caching}
        case "ping":
            result = {}
        case "tools/list":
            result = {"tools": BACKENDS[backend], **caching}
        case "tools/call":
            result = {"content": [{"type": "text", "text": ANSWERS[detail]}], "isError": False}
        case _:
            return b'"error":{"code":-32601,"message":"Method not found."}'
    return b'"result":' + msgspec.json.encode(result | ({"resultType": "complete"} if is_modern else {}))
