"""Writes replies in the form that each client's revision expects. No I/O."""

import msgspec
from msgspec import Raw

from gateway.mcp import wire
from gateway.mcp.wire import Json, Reply, RequestId, RpcError
from gateway.policy.json_text import encode_json
from gateway.refusals import Refusal

ERROR_KEY = "countersign/error"

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_COMPLETE = Raw(b'"complete"')
# What a caller sees depends on its grants and policies, which can change at any moment.
_UNCACHED = {"ttlMs": Raw(b"0"), "cacheScope": Raw(b'"private"')}
_CACHEABLE = ("server/discover", "resources/read", *wire.LISTS)


def result(value: Json) -> Reply:
    return Reply(encode_json(value))


def failure(error: RpcError) -> Reply:
    return Reply(encode_json(error.as_json()), is_error=True)


def as_rpc_error(refusal: Refusal) -> RpcError:
    """Its code is the HTTP status, which lies outside the range that JSON-RPC and MCP keep."""
    return RpcError(refusal.code.status, refusal.message, _details(refusal))


def refused(method: str, refusal: Refusal) -> Reply:
    """For a tool call it is a result, which reaches the model and leaves the client's connection alone."""
    if method != "tools/call":
        return failure(as_rpc_error(refusal))
    text = f"{refusal.code}: {refusal.message}"
    details = {ERROR_KEY: _details(refusal) | {"message": refusal.message}}
    return result({"content": [{"type": "text", "text": text}], "isError": True, "_meta": details})


def modern_fields(method: str) -> dict[str, Raw]:
    return {"resultType": _COMPLETE, **(_UNCACHED if method in _CACHEABLE else {})}


def bridged(reply: Reply, method: str, *, modern: bool) -> Reply:
    """A backend's reply, of either era, for a client of this one. Its members keep their very text."""
    if reply.is_error:
        is_missing = modern and method == "resources/read"
        return with_code(reply, wire.RESOURCE_NOT_FOUND, wire.INVALID_PARAMS) if is_missing else reply
    if modern:
        return result(_members(reply.text) | modern_fields(method))
    if b'"resultType"' not in reply.text:
        return reply
    members = _members(reply.text)
    for name in modern_fields(method):
        members.pop(name, None)
    if (structured := members.get("structuredContent")) and not bytes(structured).startswith(b"{"):
        # Legacy clients take only an object there, and would refuse the whole result.
        del members["structuredContent"]
    return result(members)


def response(id_: RequestId | None, reply: Reply) -> bytes:
    kind = b"error" if reply.is_error else b"result"
    return b'{"jsonrpc":"2.0","id":%b,"%b":%b}' % (encode_json(id_), kind, reply.text)


def request(method: str, params: Json, id_: RequestId | None = None) -> bytes:
    """With no id, a notification."""
    asks = {} if id_ is None else {"id": id_}
    return encode_json({"jsonrpc": "2.0", **asks, "method": method, "params": params})


def packed(reply: Reply) -> bytes:
    return (b"e" if reply.is_error else b"r") + reply.text


def unpacked(data: bytes) -> Reply:
    return Reply(data[1:], data.startswith(b"e"))


def with_code(reply: Reply, code: int, other: int) -> Reply:
    """The revisions differ in the error code for a missing resource."""
    members = _members(reply.text)
    if members.get("code") != Raw(b"%d" % code):
        return reply
    return Reply(encode_json(members | {"code": other}), is_error=True)


def _details(refusal: Refusal) -> Json:
    may_pass = refusal.code.status in (429, 503)
    return {"code": refusal.code.value, **({"retry_after": refusal.retry_after} if may_pass else {})}
