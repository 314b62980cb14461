"""Reads a JSON request body, within stated limits."""

import gzip
import io
import re
import zlib
from compression import zstd
from typing import Any

from gateway.http.exchange import Exchange
from gateway.http.json_limits import has_more_values_than, is_nested_deeper_than
from gateway.policy.json_text import read_strictly
from gateway.refusals import Code, Refusal

MAX_BODY_BYTES = 32 * 1024**2
MAX_NESTING = 64
MAX_VALUES = 1_000_000
_SURROGATE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
_UTF8_BOM = b"\xef\xbb\xbf"


class NotAnObject(Refusal):
    def __init__(self, *, is_array: bool) -> None:
        super().__init__(Code.INVALID_JSON, "The body must be a JSON object.")
        self.is_array = is_array


def _inflate(body: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(body, limit)
    if len(data) < limit and not inflater.eof:
        raise EOFError
    return data


_DECOMPRESSORS = {
    b"gzip": lambda body, limit: gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit),
    b"zstd": lambda body, limit: zstd.ZstdFile(io.BytesIO(body)).read(limit),
    b"deflate": _inflate,
}


class JsonBody:
    """A body arrives once, but a call is read again whenever the configuration changes under it."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._received: tuple[bytes, bytes] | Refusal | None = None

    async def receive(self) -> tuple[bytes, bytes]:
        """The body as it arrived, and its compression or b""."""
        if self._received is None:
            try:
                self._received = await _receive(self._exchange)
            except Refusal as refusal:
                self._received = refusal
        if isinstance(self._received, Refusal):
            raise self._received
        return self._received


async def _receive(exchange: Exchange) -> tuple[bytes, bytes]:
    """What the headers rule out is refused unread."""
    headers = exchange.headers
    media_type = headers.get(b"content-type", b"application/json").partition(b";")[0].strip().lower()
    if media_type != b"application/json" and not media_type.endswith(b"+json"):
        raise Refusal(
            Code.UNSUPPORTED_MEDIA_TYPE, "The body must be JSON. Send Content-Type: application/json."
        )
    encoding = headers.get(b"content-encoding", b"").strip().lower().removeprefix(b"identity")
    if encoding and encoding not in _DECOMPRESSORS:
        raise Refusal(Code.UNSUPPORTED_ENCODING, "The Content-Encoding must be gzip, deflate, zstd or none.")
    if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
        raise _too_large("")
    body = await exchange.receive_body(MAX_BODY_BYTES)
    if body is None:
        raise _too_large("")
    return body, encoding


def decode_json(body: bytes, encoding: bytes) -> tuple[bytes, dict[str, Any], list[str]]:
    """The plain text of a JSON object, its value, and the name of any change made to it."""
    if encoding:
        try:
            body = _DECOMPRESSORS[encoding](body, MAX_BODY_BYTES + 1)
        except OSError, EOFError, zlib.error, zstd.ZstdError:
            raise Refusal(Code.INVALID_REQUEST, f"The body is not valid {encoding.decode()} data.") from None
        if len(body) > MAX_BODY_BYTES:
            raise _too_large(" once decompressed")
    body = body.removeprefix(_UTF8_BOM)
    if has_more_values_than(MAX_VALUES, body):
        raise Refusal(Code.REQUEST_TOO_LARGE, f"The body holds over {MAX_VALUES:,} JSON values.")
    try:
        body, document, changes = _parse_or_mend(body)
    except ValueError as error:
        raise _unreadable(str(error)) from None
    if not isinstance(document, dict):
        raise NotAnObject(is_array=isinstance(document, list))
    if is_nested_deeper_than(MAX_NESTING, document):
        raise _too_deep()
    return body, document, changes


def _parse_or_mend(body: bytes) -> tuple[bytes, Any, list[str]]:
    try:
        return body, read_strictly(body), []
    except ValueError as error:
        if "hex escape" not in str(error):
            raise
    # JavaScript leaves half a surrogate pair where it truncates an emoji, and resends it on every turn.
    body = _SURROGATE.sub(lambda escape: b"\\ufffd" if escape["half"] else escape[0], body)
    return body, read_strictly(body), ["half_surrogates_replaced"]


def _unreadable(complaint: str) -> Refusal:
    if complaint.startswith("recursion limit"):
        return _too_deep()
    if len(complaint) > 200:
        # It quotes a key, which is not cut short, since half a secret is no longer recognised.
        complaint = re.sub('".*"', '"…"', complaint, flags=re.DOTALL)
    return Refusal(Code.INVALID_JSON, f"The body is not valid JSON: {complaint}.")


def _too_deep() -> Refusal:
    return Refusal(Code.INVALID_JSON, f"The body's nesting is over {MAX_NESTING} levels deep.")


def _too_large(when: str) -> Refusal:
    return Refusal(Code.REQUEST_TOO_LARGE, f"The body is over the limit of 32 MiB{when}.")
