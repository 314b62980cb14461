"""The credential that goes to a tool backend with each request."""

from collections.abc import Mapping

import msgspec

from gateway.identity.callers import Caller
from tenants.snapshot import Backend


class NoCredential(Exception):
    """Its message completes "cannot be reached: …". It says what to do, and names no secret or address."""

    # The fault is this caller's alone, and says nothing of the backend's health.
    is_callers = False


class Presented(msgspec.Struct, frozen=True):
    headers: Mapping[str, str] = {}
    # What must never come back to an agent.
    secrets: tuple[bytes, ...] = ()


class Credentials:
    async def for_request(self, caller: Caller, backend: Backend, tool: str | None = None) -> Presented:
        """`tool` is the backend's own name for it, on a call. Raises NoCredential."""
        key = backend.api_key
        return Presented({"Authorization": f"Bearer {key}"}, (key.encode(),)) if key else Presented()

    async def rejected(self, caller: Caller, backend: Backend, presented: Presented) -> bool:
        """The backend answered 401. Returns whether `for_request` may now give a better one."""
        return False

    async def stop(self) -> None:
        pass
