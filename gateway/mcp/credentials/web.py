"""Requests to authorization servers, through the address guard. No redirect is followed."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec

from gateway import outbound
from gateway.mcp.credentials.errors import NoCredential
from gateway.mcp.wire import Json
from gateway.policy.json_text import read_strictly
from tenants.snapshot import Snapshot
from tenants.validators import host_and_port

REQUEST_SECONDS = 10
MAX_REPLY_BYTES = 256 * 1024


class Answer(msgspec.Struct, frozen=True):
    status: int
    # Empty unless the body is a JSON object.
    document: Json
    challenge: str


async def request(
    snapshot: Snapshot, whom: str, method: str, url: str, headers: Mapping[str, str] = {}, **body: Any
) -> Answer:
    """`whom` is what an error calls the server, such as "its token endpoint"."""
    headers = {"Accept": "application/json", "Accept-Encoding": "identity", **headers}
    text = bytearray()
    try:
        async with (
            asyncio.timeout(REQUEST_SECONDS),
            outbound.new_session(address_allowed=host_and_port(url) in snapshot.allowances) as client,
            client.request(
                method, url, headers=headers, allow_redirects=False, auto_decompress=False, **body
            ) as response,
        ):
            # An event stream need never end.
            while response.content_type != "text/event-stream" and (part := await response.content.readany()):
                text += part
                if len(text) > MAX_REPLY_BYTES:
                    raise NoCredential(f"{whom} sent over {MAX_REPLY_BYTES // 1024} KiB")
    except TimeoutError:
        raise NoCredential(f"{whom} did not answer within {REQUEST_SECONDS} s") from None
    except (aiohttp.ClientError, ValueError) as error:
        why = outbound.why_unreachable(error) or "it gave no valid HTTP reply"
        raise NoCredential(f"{whom} is out of reach ({why})") from None
    challenge = ", ".join(response.headers.getall("WWW-Authenticate", ()))
    return Answer(response.status, _object(bytes(text)), challenge)


def _object(text: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(document := read_strictly(text), dict):
            return document
    return {}
