"""A worker's copy of one token, renewed once however many calls wait for it."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import msgspec

from gateway.journal.errors import Unavailable
from gateway.mcp.credentials.errors import NeedsConsent, NoCredential
from gateway.mcp.credentials.token_endpoint import Tokens

# A token endpoint that has failed is left alone for this long.
QUIET_SECONDS = 2
# A backend that refuses every token must not have a new one fetched for each call.
MAX_REJECTIONS, REJECTION_WINDOW_SECONDS = 5, 10
# A shorter secret could be an ordinary word of a reply.
_MIN_UNSENT_SECRET = 16

# Takes the access token that the backend has refused, if there is one.
Fetch = Callable[[str | None], Coroutine[Any, Any, Tokens]]


class Presented(msgspec.Struct, frozen=True):
    headers: Mapping[str, str] = {}
    # What must never come back to an agent.
    secrets: tuple[bytes, ...] = ()

    def __repr__(self) -> str:
        return f"Presented({', '.join(self.headers)})"


def as_bearer(token: str, *unsent: str) -> Presented:
    """A backend that is its own authorization server also knows the `unsent` secrets."""
    others = (secret.encode() for secret in unsent if len(secret) >= _MIN_UNSENT_SECRET)
    return Presented({"Authorization": f"Bearer {token}"}, (token.encode(), *others))


class Slot:
    __slots__ = (
        *("_expires_at", "_failure", "_key", "_quiet_until", "_rejected", "_rejections", "_window_end"),
        *("presented", "renew_at", "renewal"),
    )

    def __init__(self, key: str) -> None:
        self.presented = Presented()
        self.renew_at = self._expires_at = self._quiet_until = self._window_end = 0.0
        self.renewal: asyncio.Task[None] | None = None
        self._key = key
        self._failure: tuple[bool, str] | None = None
        self._rejected: str | None = None
        self._rejections = 0

    async def renewed(self, fetch: Fetch, running: set[asyncio.Task[None]]) -> Presented:
        if self.renewal is None and time.time() >= self._quiet_until:
            # Its own task, so that no caller who leaves can lose a refresh token on its way back.
            self.renewal = asyncio.create_task(self._renew(fetch))
            running.add(self.renewal)
            self.renewal.add_done_callback(running.discard)
            self.renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self.renewal:
            await asyncio.shield(self.renewal)
        if self._failure and time.time() >= self._expires_at:
            error = NoCredential(self._failure[1])
            error.is_callers = self._failure[0]
            raise error
        return self.presented

    def reject(self, presented: Presented) -> bool:
        """Returns whether asking again may give another token."""
        now = time.time()
        if presented != self.presented or not self._expires_at:
            return True
        if now >= self._window_end:
            self._window_end, self._rejections = now + REJECTION_WINDOW_SECONDS, 0
        if self._rejections >= MAX_REJECTIONS:
            return False
        self._rejections += 1
        self._rejected = presented.secrets[0].decode()
        self.renew_at = self._expires_at = 0
        return True

    async def _renew(self, fetch: Fetch) -> None:
        try:
            while True:
                rejected = self._rejected
                tokens = await fetch(rejected)
                # Unless it was refused while it was being read back.
                if rejected == self._rejected or tokens.access != self._rejected:
                    break
            self.presented, self._failure = as_bearer(tokens.access, tokens.refresh, self._key), None
            self.renew_at, self._expires_at = tokens.renew_at, tokens.expires_at
            # The old token, since the new one could not be had.
            if tokens.renew_at <= time.time():
                self.renew_at = min(time.time() + QUIET_SECONDS, tokens.expires_at)
        except NoCredential as failure:
            self._failure = failure.is_callers, str(failure)
            if isinstance(failure, NeedsConsent):
                self._expires_at = 0
            else:
                self._quiet_until = time.time() + QUIET_SECONDS
        except Unavailable:
            self._failure = False, "its token is in the gateway's database, which does not answer"
        finally:
            self.renewal = self._rejected = None
