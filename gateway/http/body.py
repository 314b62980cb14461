"""Reads a JSON request body, within stated limits."""

import gc
import gzip
import io
import sys
import zlib
from typing import Any

import jiter

from gateway.http.exchange import Exchange
from gateway.refusals import Code, Refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY_BYTES = 32 * 1024**2
MAX_NESTING = 64
_UTF8_BOM = b"\xef\xbb\xbf"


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


async def receive_json(exchange: Exchange) -> tuple[bytes, bytes]:
    """The body as it arrived, and its compression or b"". What the headers rule out is refused unread."""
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


def decode_json(body: bytes, encoding: bytes) -> tuple[bytes, dict[str, Any]]:
    """The plain text of a JSON object, and its value."""
    if encoding:
        try:
            body = _DECOMPRESSORS[encoding](body, MAX_BODY_BYTES + 1)
        except (OSError, EOFError, zlib.error, zstd.ZstdError):
            raise Refusal(Code.INVALID_REQUEST, f"The body is not valid {encoding.decode()} data.") from None
        if len(body) > MAX_BODY_BYTES:
            raise _too_large(" once decompressed")
    body = body.removeprefix(_UTF8_BOM)
    try:
        # With a repeated key, the gateway and the upstream could each read a different request.
        document = jiter.from_json(body, allow_inf_nan=False, cache_mode="keys", catch_duplicate_keys=True)
    except ValueError as error:
        raise _unreadable(str(error)) from None
    if not isinstance(document, dict):
        raise Refusal(Code.INVALID_JSON, "The body must be a JSON object.")
    if is_nested_deeper_than(MAX_NESTING, document):
        raise _too_deep()
    return body, document


def is_nested_deeper_than(limit: int, document: Any) -> bool:
    # get_referents lists the members of many containers at once, in C, and gives none for a scalar.
    level = [document]
    for _ in range(limit):
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(value, dict | list) for value in level)


def _unreadable(complaint: str) -> Refusal:
    if complaint.startswith("recursion limit"):
        return _too_deep()
    if len(complaint) > 200:
        complaint = f"{complaint[:100]}…{complaint[-60:]}"
    return Refusal(Code.INVALID_JSON, f"The body is not valid JSON: {complaint}.")


def _too_deep() -> Refusal:
    return Refusal(Code.INVALID_JSON, f"The body's nesting is over {MAX_NESTING} levels deep.")


def _too_large(when: str) -> Refusal:
    return Refusal(Code.REQUEST_TOO_LARGE, f"The body is over the limit of 32 MiB{when}.")
