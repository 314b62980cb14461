"""The credential that goes to a tool backend with each request."""

import asyncio
import time
from functools import partial

from gateway.identity.callers import Caller
from gateway.mcp.credentials.discovery import Server, configured_client, find_server
from gateway.mcp.credentials.errors import NoCredential
from gateway.mcp.credentials.exchanging import callers_token, exchanged_token, own_token
from gateway.mcp.credentials.refreshing import consented_tokens
from gateway.mcp.credentials.slots import Presented, Slot, as_bearer
from gateway.mcp.credentials.token_endpoint import Tokens, request_tokens
from gateway.mcp.credentials.web import REQUEST_SECONDS
from gateway.recent import Recent
from tenants.snapshot import Backend, Snapshot

__all__ = ["Credentials", "NoCredential", "Presented"]

_NOTHING = Presented()
_USUAL_SLOT_BYTES = 4096

_Name = tuple[object, ...]


class Credentials:
    def __init__(self) -> None:
        self._slots: Recent[_Name, Slot] = Recent()
        # For `rejected`, which is not told the tool.
        self._by_token: Recent[tuple[int, bytes], Slot] = Recent()
        self._renewals: set[asyncio.Task[None]] = set()

    async def for_request(self, caller: Caller, backend: Backend, tool: str | None = None) -> Presented:
        """`tool` is the backend's own name for it, on a call. Raises NoCredential."""
        kind = backend.settings.auth.kind
        if kind in ("header", "none"):
            return _in_header(backend) if backend.api_key else _NOTHING
        if kind == "caller":
            return as_bearer(callers_token(caller, backend))
        name: _Name = (backend.id, backend.auth_version, backend.api_key)
        if kind == "exchange":
            name += (caller.key, caller.host, caller.principal, tool)
        slot = self._slots.get(name)
        if slot is None:
            slot = Slot(backend.api_key)
            self._slots.put(name, slot, _USUAL_SLOT_BYTES + len(caller.key))
        if time.time() < slot.renew_at:
            return slot.presented
        presented = await slot.renewed(partial(_fetch, caller, backend, tool), self._renewals)
        self._by_token.put((backend.id, presented.secrets[0]), slot, _USUAL_SLOT_BYTES + len(caller.key))
        return presented

    async def rejected(self, caller: Caller, backend: Backend, presented: Presented) -> bool:
        """The backend answered 401. Returns whether `for_request` may now give a better one."""
        auth = backend.settings.auth
        if auth.kind in ("client_credentials", "consent"):
            slot = self._slots.get((backend.id, backend.auth_version, backend.api_key))
        elif auth.token_url:
            slot = self._by_token.get((backend.id, presented.secrets[0]))
        else:
            return False
        return slot is None or slot.reject(presented)

    async def stop(self) -> None:
        """Lets a refresh finish, since its answer may be the only copy of a refresh token."""
        if self._renewals:
            await asyncio.wait(self._renewals, timeout=REQUEST_SECONDS + 1)
        for renewal in self._renewals:
            renewal.cancel()


def _in_header(backend: Backend) -> Presented:
    auth, key = backend.settings.auth, backend.api_key
    prefix = auth.prefix
    if prefix is None:
        prefix = "Bearer" if auth.header.lower() == "authorization" else ""
    # "Token" stands apart from the key, and "token=" does not.
    gap = " " if prefix[-1:].isalnum() else ""
    return Presented({auth.header: prefix.lstrip() + gap + key}, (key.encode(),))


async def _fetch(caller: Caller, backend: Backend, tool: str | None, rejected: str | None) -> Tokens:
    auth = backend.settings.auth
    if auth.kind == "consent":
        return await consented_tokens(caller.snapshot, backend, rejected)
    if auth.kind == "client_credentials":
        return await _client_tokens(caller.snapshot, backend)
    if auth.token_url:
        return await exchanged_token(caller, backend, tool)
    # A backend goes by its name, as in the tokens that agents exchange for it themselves.
    return own_token(caller, backend, tool, backend.name)


async def _client_tokens(snapshot: Snapshot, backend: Backend) -> Tokens:
    auth = backend.settings.auth
    server = Server("", auth.token_url) if auth.token_url else await find_server(snapshot, auth.issuer or "")
    form = {"grant_type": "client_credentials", "scope": " ".join(auth.scopes), "audience": auth.audience}
    return await request_tokens(
        snapshot, configured_client(backend, server, backend.url), backend.api_key, form
    )
