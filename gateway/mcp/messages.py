"""Reads what a client posts, and holds its headers to it. No I/O."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from gateway.http.exchange import Exchange
from gateway.mcp import wire
from gateway.mcp.views import Client
from gateway.mcp.wire import Json, RequestId, RpcError

MAX_ID_LENGTH = 256
MAX_NAME_LENGTH = 256
SUPPORTED = (wire.MODERN, *wire.LEGACY)

# A client's own mistake must not spoil a backend's handshake, so only these pass, and in a valid form.
_BRIDGED = {"elicitation": ("form", "url"), "roots": (), "sampling": ("context", "tools")}
_NAMELESS = {"name": "countersign", "version": "1"}
_ENVELOPE = (wire.VERSION_KEY, wire.CAPABILITIES_KEY, wire.CLIENT_KEY, wire.LOG_LEVEL_KEY)
_JUDGED = frozenset(("name", "arguments", "uri", "ref", "_meta", "task", "inputResponses", "requestState"))
_FOLDED = frozenset(map(str.casefold, _JUDGED))
_SINGLE_HEADERS = (b"mcp-protocol-version", b"mcp-session-id", b"mcp-method", b"mcp-name", b"idempotency-key")


class Message(msgspec.Struct):
    # None for a notification.
    id: RequestId | None
    # Empty for a response, whose `params` are the whole of it.
    method: str
    # In the legacy revisions' form.
    params: Json
    # Who sent it, if it is in the modern revision.
    client: Client | None = None
    progress_token: RequestId | None = None
    size: int = 0


def id_of(document: Json) -> RequestId | None:
    """None if it has none that could be answered."""
    given = document.get("id")
    if type(given) is int and abs(given) < 2**63:
        return given
    return given if type(given) is str and len(given) <= MAX_ID_LENGTH else None


def read_message(document: Json, exchange: Exchange) -> Message:
    """Raises an RpcError."""
    for name in _SINGLE_HEADERS if exchange.has_repeats else ():
        if exchange.is_repeated(name):
            raise _mismatch(f"The {name.decode()} header is repeated. Send it once.")
    if document.get("jsonrpc") != "2.0":
        raise _malformed('A message must have "jsonrpc": "2.0".')
    id_, method, params = id_of(document), document.get("method"), document.get("params")
    if id_ is None and "id" in document:
        raise _malformed(f"An id is a 64-bit integer, or text of up to {MAX_ID_LENGTH} characters.")
    if method is None and id_ is not None and ("result" in document) != ("error" in document):
        if not isinstance(document.get("result", document.get("error")), dict):
            raise _malformed("A result or an error must be an object.")
        return Message(id_, "", document)
    if not (isinstance(method, str) and method):
        raise _malformed("A message must have a method, or else an id with a result or an error.")
    params = {} if params is None else params
    meta = (params.get("_meta") or {}) if isinstance(params, dict) else None
    if not isinstance(meta, dict):
        raise RpcError(wire.INVALID_PARAMS, "The params and their _meta must be objects.", status=400)
    if not params.keys() <= _JUDGED and any(name.casefold() in _FOLDED for name in params.keys() - _JUDGED):
        # A backend that ignores the case of keys would act on what no policy had seen.
        raise RpcError(wire.INVALID_PARAMS, "A parameter's name differs only in case from one of MCP's.")
    token = meta.get("progressToken")
    message = Message(id_, method, params, progress_token=token if type(token) in (str, int) else None)
    version = header_version(exchange)
    if method == "initialize" or (id_ is None and version == wire.MODERN):
        return message
    if version == wire.MODERN or wire.VERSION_KEY in meta:
        message.client = _modern_client(message, meta, exchange.headers)
        if rest := {key: value for key, value in meta.items() if key not in _ENVELOPE}:
            params["_meta"] = rest
        else:
            del params["_meta"]
    elif version and version not in wire.LEGACY:
        raise unsupported(version)
    return message


def header_version(exchange: Exchange) -> str:
    version: bytes = exchange.headers.get(b"mcp-protocol-version", b"")
    return version.decode("latin-1")


def described_client(version: str, capabilities: Any, info: Any, log_level: Any = None) -> Client:
    if not isinstance(capabilities, dict):
        raise RpcError(wire.INVALID_PARAMS, "The client's capabilities must be an object.", status=400)
    if log_level is not None and log_level not in wire.LOG_LEVELS:
        raise unknown_level()
    bridged: Json = {}
    for name, features in _BRIDGED.items() if capabilities else ():
        if isinstance(own := capabilities.get(name), dict):
            bridged[name] = {feature: {} for feature in features if own.get(feature) is not None}
            if name == "roots" and own.get("listChanged") is True:
                bridged[name]["listChanged"] = True
    named = dict(_NAMELESS)
    for key in ("name", "version", "title") if isinstance(info, dict) else ():
        if isinstance(text := info.get(key), str):
            named[key] = text if len(text) <= MAX_NAME_LENGTH else "…"
    return Client(version, bridged, named, None, log_level)


def text_param(params: Json, name: str) -> str:
    value = params.get(name)
    if not (isinstance(value, str) and value):
        raise RpcError(wire.INVALID_PARAMS, f'The parameter "{name}" must be text.')
    return value


def check_mirrored(exchange: Exchange, values: Mapping[str, Any]) -> None:
    """Hold a modern client's Mcp-Param-… headers to the arguments that they mirror."""
    for name, value in values.items():
        header = f"mcp-param-{name}".lower().encode()
        sent = exchange.headers.get(header)
        if exchange.is_repeated(header) or not _mirrors(sent, value):
            raise _mismatch(f"The header Mcp-Param-{name} must be sent once, and be equal to its argument.")


def mirror(values: Mapping[str, Any]) -> dict[str, str]:
    texts = {name: _text(value) for name, value in values.items()}
    return {f"Mcp-Param-{name}": wire.to_header(text) for name, text in texts.items() if text is not None}


def unsupported(version: str) -> RpcError:
    data = {"supported": SUPPORTED, "requested": version[:64]}
    return RpcError(wire.UNSUPPORTED_VERSION, "This protocol version is not supported.", data, status=400)


def unknown_level() -> RpcError:
    return RpcError(wire.INVALID_PARAMS, f"A log level is one of {', '.join(wire.LOG_LEVELS)}.")


def _mirrors(sent: bytes | None, value: Any) -> bool:
    if sent is None or (own := _text(value)) is None:
        return sent is None and _text(value) is None
    text = wire.from_header(sent)
    if text and type(value) in (int, float):
        text = re.sub(r"\.0+\Z", "", text)
    return text == own


def _text(value: Any) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, str | int | float) else None


def _modern_client(message: Message, meta: Json, headers: Mapping[bytes, bytes]) -> Client:
    version = meta.get(wire.VERSION_KEY)
    if not isinstance(version, str) or wire.CAPABILITIES_KEY not in meta:
        needed = f"The params._meta must have {wire.VERSION_KEY} and {wire.CAPABILITIES_KEY}."
        raise RpcError(wire.INVALID_PARAMS, needed, status=400)
    mirrored = {"MCP-Protocol-Version": version, "Mcp-Method": message.method}
    if isinstance(name := message.params.get(wire.NAMED_BY.get(message.method, "")), str):
        mirrored["Mcp-Name"] = name
    for header, value in mirrored.items():
        sent = headers.get(header.lower().encode())
        if sent is None or wire.from_header(sent) != value:
            raise _mismatch(f"The {header} header is missing, or is unlike the body.")
    if version != wire.MODERN:
        raise unsupported(version)
    return described_client(
        version, meta[wire.CAPABILITIES_KEY], meta.get(wire.CLIENT_KEY), meta.get(wire.LOG_LEVEL_KEY)
    )


def _malformed(why: str) -> RpcError:
    return RpcError(wire.INVALID_REQUEST, why, status=400)


def _mismatch(why: str) -> RpcError:
    return RpcError(wire.HEADER_MISMATCH, why, status=400)
