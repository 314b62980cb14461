"""The signed token by which a backend can check that a call passed the gateway."""

from gateway.identity.callers import Caller
from gateway.mcp.wire import Json
from tenants.snapshot import Backend


def intent_headers(
    caller: Caller, backend: Backend, tool: str, arguments: Json, *, call: str, session: str
) -> dict[str, str]:
    """`tool` is the backend's own name for it, and `arguments` are those that it gets. No I/O."""
    return {}
