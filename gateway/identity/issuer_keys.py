"""A worker's copies of issuers' public keys."""

import asyncio
import logging
import math
import time

import aiohttp
import jiter
from django.core.exceptions import ValidationError

from gateway import outbound
from gateway.identity.jwts import Jwt
from tenants.jwks import MAX_JWKS_BYTES, NoKeys, PublicKey, UnusableJwks, read_jwks
from tenants.snapshot import Issuer, Snapshot
from tenants.validators import host_and_port, validate_keys_url

logger = logging.getLogger(__name__)

FRESH_SECONDS = 5 * 60
# How long the last keys serve while their issuer cannot be reached.
USABLE_SECONDS = 60 * 60
# Anyone can send an unknown key id, so that, like a failure, causes at most one fetch in this time.
RETRY_SECONDS = 10
FETCH_SECONDS = 5
# How long a fetch may hold up the JWTs that the last keys can check.
PATIENCE_SECONDS = 1
MAX_COPIES = 4096


class _Copy:
    def __init__(self) -> None:
        self.keys: tuple[PublicKey, ...] = ()
        self.fetched_at = self.quiet_until = self.patient_until = -math.inf
        self.failed = False
        self.fetching: asyncio.Task[None] | None = None

    def usable(self) -> tuple[PublicKey, ...]:
        return self.keys if time.monotonic() - self.fetched_at < USABLE_SECONDS else ()


class IssuerKeys:
    def __init__(self) -> None:
        self._copies: dict[tuple[int, str, str], _Copy] = {}

    async def for_jwt(self, snapshot: Snapshot, issuer: Issuer, jwt: Jwt) -> tuple[PublicKey, ...]:
        """The issuer's keys, fetched if they are old or lack this JWT's. Empty if they cannot be had."""
        if issuer.jwks:
            return read_jwks(issuer.jwks)
        source = (snapshot.keys.tenant_id, issuer.settings.issuer, issuer.settings.jwks_url)
        if source not in self._copies and len(self._copies) >= MAX_COPIES:
            del self._copies[next(iter(self._copies))]
        copy, now = self._copies.setdefault(source, _Copy()), time.monotonic()
        has_key, is_old = bool(jwt.keys_among(copy.usable())), now - copy.fetched_at >= FRESH_SECONDS
        if has_key and not is_old:
            return copy.keys
        if not copy.fetching and now >= copy.quiet_until:
            if not is_old:
                copy.quiet_until = now + RETRY_SECONDS
            copy.patient_until = now + (0 if copy.failed else PATIENCE_SECONDS)
            copy.fetching = asyncio.create_task(_refresh(copy, snapshot, issuer))
        if copy.fetching:
            await asyncio.wait([copy.fetching], timeout=copy.patient_until - now if has_key else None)
        return copy.usable()


async def _refresh(copy: _Copy, snapshot: Snapshot, issuer: Issuer) -> None:
    settings = issuer.settings
    try:
        url = settings.jwks_url or await _discover(snapshot, settings.issuer)
        copy.keys = read_jwks(await _get(snapshot, url))
        copy.fetched_at, copy.failed = time.monotonic(), False
    except UnusableJwks as error:
        if isinstance(error, NoKeys):
            copy.keys = ()
        copy.quiet_until, copy.failed = time.monotonic() + RETRY_SECONDS, True
        logger.warning("No keys for issuer %s of tenant %s. %s", settings.name, snapshot.keys.tenant, error)
    finally:
        copy.fetching = None


async def _discover(snapshot: Snapshot, issuer: str) -> str:
    text = await _get(snapshot, f"{issuer.rstrip('/')}/.well-known/openid-configuration")
    try:
        document = jiter.from_json(text)
        if document["issuer"] == issuer and isinstance(url := document["jwks_uri"], str):
            validate_keys_url(url)
            return url
    except ValueError, KeyError, TypeError, ValidationError:
        pass
    raise UnusableJwks("Its discovery document does not name this issuer and a safe jwks_uri.")


async def _get(snapshot: Snapshot, url: str) -> bytes:
    allowed, body = host_and_port(url) in snapshot.allowances, bytearray()
    try:
        async with (
            asyncio.timeout(FETCH_SECONDS),
            outbound.new_session(address_allowed=allowed) as client,
            client.get(url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise UnusableJwks(f"It answered with status {response.status}.")
            while chunk := await response.content.read(MAX_JWKS_BYTES):
                body += chunk
                if len(body) > MAX_JWKS_BYTES:
                    raise UnusableJwks(f"Its reply is over {MAX_JWKS_BYTES // 1024} KiB.")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        why = outbound.why_unreachable(error) or "it gave no valid reply in time"
        raise UnusableJwks(f"It cannot be reached: {why}.") from None
    return bytes(body)
