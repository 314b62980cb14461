"""Keeps a consent's access token fresh. A refresh token may work only once, so workers take turns."""

import asyncio
import time

import msgspec

from gateway import threads
from gateway.journal.errors import Unavailable
from gateway.mcp.credentials import grants
from gateway.mcp.credentials.errors import GrantRefused, NeedsConsent, NoCredential
from gateway.mcp.credentials.grants import Grant
from gateway.mcp.credentials.token_endpoint import Tokens, request_tokens
from tenants.snapshot import Backend, Snapshot

_POLL_SECONDS = 0.05
_SAVE_AGAIN_SECONDS = 0.5


async def consented_tokens(snapshot: Snapshot, backend: Backend, rejected: str | None) -> Tokens:
    """`rejected` is an access token that the backend has refused."""
    deadline = time.monotonic() + grants.TURN_SECONDS + 1
    while time.monotonic() < deadline:
        stored = await threads.read(grants.load, backend)
        if stored is None:
            raise NeedsConsent("nobody has consented to its use", "connect")
        if stored.grant is None:
            raise NeedsConsent("its authorization has expired or was withdrawn")
        tokens, now = stored.grant.tokens, time.time()
        is_usable = tokens.access != rejected and now < tokens.expires_at
        if is_usable and now < tokens.renew_at:
            return tokens
        if not tokens.refresh:
            if is_usable:
                return msgspec.structs.replace(tokens, renew_at=tokens.expires_at)
            raise NeedsConsent("its token has expired or was refused, and cannot be refreshed")
        if not await threads.read(grants.take_turn, backend, stored.revision):
            await asyncio.sleep(_POLL_SECONDS)
        elif renewed := await _refresh(snapshot, backend, stored.revision, stored.grant, is_usable):
            return renewed
    raise NoCredential("its token is still being refreshed")


async def _refresh(
    snapshot: Snapshot, backend: Backend, revision: str, grant: Grant, is_usable: bool
) -> Tokens | None:
    """None if the authorization server has ended the grant."""
    form = {"grant_type": "refresh_token", "refresh_token": grant.tokens.refresh}
    try:
        tokens = await request_tokens(snapshot, grant.client, backend.api_key, form)
    except NoCredential as failure:
        # An admin can mend only a client that they configured.
        endings = ("invalid_grant", *(() if backend.settings.auth.client_id else ("invalid_client",)))
        has_ended = isinstance(failure, GrantRefused) and failure.error in endings
        await _save(backend, revision, None if has_ended else grant)
        if has_ended:
            return None
        if is_usable:
            return grant.tokens
        if isinstance(failure, GrantRefused):
            raise NoCredential(f"{failure}. If this lasts, an admin must reconnect it") from None
        raise
    tokens = msgspec.structs.replace(tokens, refresh=tokens.refresh or grant.tokens.refresh)
    await _save(backend, revision, Grant(grant.client, tokens))
    return tokens


async def _save(backend: Backend, revision: str, grant: Grant | None) -> None:
    """It keeps trying, since the refresh token that the database holds may be spent."""
    deadline = time.monotonic() + grants.TURN_SECONDS
    while True:
        try:
            return await threads.read(grants.end_turn, backend, revision, grant)
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(_SAVE_AGAIN_SECONDS)
