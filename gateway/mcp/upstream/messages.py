"""Reads and writes JSON-RPC messages. A result is checked but never parsed. No I/O."""

import re
from array import array
from itertools import accumulate
from typing import Any

import msgspec

from gateway.http.body import MAX_VALUES
from gateway.http.json_limits import has_more_values_than
from gateway.mcp.wire import Json, Reply, RequestId

MAX_DEPTH = 128

_ABSENT = msgspec.Raw()
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)


class Malformed(Exception):
    """Its message completes "sent an invalid reply: …"."""


class Message(msgspec.Struct):
    id: RequestId | float | None = None
    method: str | None = None
    params: msgspec.Raw = _ABSENT
    result: msgspec.Raw = _ABSENT
    error: msgspec.Raw = _ABSENT

    def reply_to(self, request_id: int) -> Reply | None:
        """An error without an id counts too: it comes from a server that could not read the request."""
        if self.method is not None:
            return None
        is_ours = self.id == request_id or self.id == str(request_id)
        # JSON-RPC 1.0 has both members, and one of them null.
        if (is_ours or self.id is None) and (error := bytes(self.error)) not in (b"", b"null"):
            return Reply(_an_object(error, "error"), is_error=True)
        return Reply(_an_object(bytes(self.result), "result")) if is_ours else None


_decode = msgspec.json.Decoder(Message).decode


def read_message(text: bytes) -> Message:
    try:
        if not text.isascii():
            text.decode()
        if _is_too_deep(text):
            raise Malformed(f"it is nested over {MAX_DEPTH} levels deep")
        try:
            return _decode(text)
        except msgspec.DecodeError:
            # JavaScript writes half a surrogate pair wherever a string was cut inside a character.
            return _decode(_ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], text))
    except UnicodeError:
        raise Malformed("it is not UTF-8") from None
    except msgspec.ValidationError:
        raise Malformed("it is not a JSON-RPC message") from None
    except msgspec.DecodeError, RecursionError:
        raise Malformed("it is not JSON") from None


def read_object(text: bytes) -> Json:
    """Parse a member of a message that `read_message` has accepted."""
    if has_more_values_than(MAX_VALUES, text):
        raise Malformed(f"it holds over {MAX_VALUES:,} values")
    try:
        return msgspec.json.decode(text or b"null", type=dict[str, Any] | None) or {}
    except msgspec.DecodeError:
        raise Malformed("a member is not an object, or holds a number out of range") from None


def write_message(**members: Any) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **members})


def error_reply(code: int, message: str) -> Reply:
    return Reply(msgspec.json.encode({"code": code, "message": message}), is_error=True)


def _an_object(text: bytes, member: str) -> bytes:
    if not text.startswith(b"{"):
        raise Malformed(f"its {member} is not an object")
    return text


def _is_too_deep(text: bytes) -> bool:
    if len(text) <= MAX_DEPTH or text.count(b"{") + text.count(b"[") <= MAX_DEPTH:
        return False
    marks = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ").translate(_STEPS, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    # Taking out the innermost containers first leaves little to add up.
    return max(accumulate(array("b", steps.replace(b"\x01\xff", b""))), default=0) >= MAX_DEPTH
