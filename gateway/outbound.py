"""The one way out to the network.

The address guard acts as each socket opens, after name resolution, so no DNS answer can get round it.
Nothing here follows a redirect, keeps a cookie or reads proxy settings.
"""

import asyncio
import errno
import socket
from collections.abc import Mapping

import aiohttp
import httpx
from django.conf import settings
from httpx_aiohttp import AiohttpTransport
from yarl import URL

from gateway.address_guard import is_permitted
from gateway.refusals import Code

CONNECT_SECONDS = 10
# A reasoning model can be silent for many minutes.
SILENCE_SECONDS = 30 * 60
MAX_FETCHED_BYTES = 16 * 1024**2

ADDRESS_REFUSED = (
    "its address is private, loopback or link-local, and the operator has not allowed it in "
    "COUNTERSIGN_PRIVATE_NETWORKS or with an address allowance"
)


class Unreachable(Exception):
    """Its message completes "cannot be reached: …", and names no address."""


def new_session(
    *, address_allowed: bool, keep_alive: float = 15.0, silence: float | None = SILENCE_SECONDS
) -> aiohttp.ClientSession:
    """Use an `address_allowed` session only for a host and port that an operator allowed the tenant.

    It has a pool of its own, so no other tenant's request can borrow its connections.
    """
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, keepalive_timeout=keep_alive, socket_factory=None if address_allowed else _guarded_socket
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=silence),
    )


def why_unreachable(error: BaseException | None) -> str | None:
    """The reason, if the error proves that no request was sent."""
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "connecting timed out"
    if isinstance(error, aiohttp.InvalidURL):
        return "its URL is not valid"
    if not isinstance(error, aiohttp.ClientConnectorError):
        return None
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name does not resolve"
    # By text, because the errors of a host's several addresses come merged into one.
    return ADDRESS_REFUSED if ADDRESS_REFUSED in str(error.os_error) else "the connection was refused"


def code_for(reason: str) -> Code:
    return Code.ADDRESS_NOT_ALLOWED if reason == ADDRESS_REFUSED else Code.UPSTREAM_UNREACHABLE


async def ask(
    client: aiohttp.ClientSession,
    url: str,
    body: bytes,
    headers: Mapping[str, str],
    timeout: float,
    limit: int,
) -> bytes:
    """POST a JSON question that is harmless to repeat. Returns a 200's body, of at most `limit` bytes."""
    headers = {**headers, "Content-Type": "application/json", "Accept-Encoding": "identity"}

    async def post() -> bytes:
        async with client.post(
            url, data=body, headers=headers, allow_redirects=False, auto_decompress=False
        ) as response:
            if response.status != 200:
                raise Unreachable(f"it answered with status {response.status}")
            answer = bytearray()
            async for chunk in response.content.iter_any():
                answer += chunk
                if len(answer) > limit:
                    raise Unreachable(f"its answer is over {limit // 1024} KiB")
            return bytes(answer)

    try:
        async with asyncio.timeout(timeout):
            try:
                return await post()
            except aiohttp.ServerDisconnectedError, aiohttp.ClientOSError:
                # The server may have closed a pooled connection just as it was taken.
                return await post()
    except TimeoutError:
        raise Unreachable(f"it did not answer within {timeout:g} s") from None
    except aiohttp.ClientError as error:
        raise Unreachable(why_unreachable(error) or "it gave no valid HTTP reply") from None


async def notify(
    url: str, body: bytes, headers: Mapping[str, str], *, address_allowed: bool, timeout: float
) -> tuple[int, int]:
    """POST JSON once. Returns the status, and the seconds in any Retry-After. The answer is not read."""
    headers = {**headers, "Content-Type": "application/json"}
    try:
        async with (
            asyncio.timeout(timeout),
            new_session(address_allowed=address_allowed) as client,
            # As it was given, since a signed URL breaks if its escapes are tidied.
            client.post(URL(url, encoded=True), data=body, headers=headers, allow_redirects=False) as answer,
        ):
            wait = answer.headers.get("Retry-After", "")
            return answer.status, int(wait) if wait.isdecimal() and len(wait) < 10 else 0
    except TimeoutError:
        raise Unreachable(f"it did not answer within {timeout:g} s") from None
    except aiohttp.ClientError as error:
        raise Unreachable(why_unreachable(error) or "it gave no valid HTTP reply") from None
    except ValueError:
        raise Unreachable("its URL is not valid") from None


def fetch(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    address_allowed: bool = False,
    timeout: float = 10.0,
) -> httpx.Response:
    """Make one request from synchronous code, and return the whole reply."""
    return asyncio.run(_fetch(method, url, headers or {}, address_allowed, timeout))


async def _fetch(
    method: str, url: str, headers: Mapping[str, str], address_allowed: bool, timeout: float
) -> httpx.Response:
    transport = AiohttpTransport(client=new_session(address_allowed=address_allowed))
    try:
        async with (
            asyncio.timeout(timeout),
            httpx.AsyncClient(transport=transport, trust_env=False, timeout=None) as client,
            # Uncompressed, so that the cap on what arrives is also a cap on memory.
            client.stream(method, url, headers={**headers, "accept-encoding": "identity"}) as response,
        ):
            if response.headers.get("content-encoding", "identity") != "identity":
                raise Unreachable("it compressed a reply that was asked for uncompressed")
            body = bytearray()
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_FETCHED_BYTES:
                    raise Unreachable("its reply is over 16 MiB")
    except TimeoutError:
        raise Unreachable(f"it did not answer within {timeout:g} seconds") from None
    except (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError) as error:
        raise Unreachable(why_unreachable(error.__cause__) or "it gave no valid HTTP reply") from None
    return httpx.Response(response.status_code, headers=response.headers, content=bytes(body))


def _guarded_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, (host, *_) = address
    if not is_permitted(host, settings.COUNTERSIGN_PRIVATE_NETWORKS):
        raise OSError(errno.EACCES, ADDRESS_REFUSED)
    return socket.socket(family, kind, protocol)
