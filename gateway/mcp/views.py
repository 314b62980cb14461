"""One caller's view of its tenant's tool backends."""

import msgspec

from gateway.identity.callers import Caller
from gateway.mcp.wire import MODERN, Json
from tenants.keys import grants_any
from tenants.models import TOOL_KINDS
from tenants.snapshot import Backend

# Between a backend's name and a tool's. No backend's name holds it, or ends with a part of it.
SEPARATOR = "__"


class Client(msgspec.Struct, frozen=True):
    """The MCP client, as it describes itself."""

    version: str
    # Only those that are bridged.
    capabilities: Json
    info: Json
    # Its Mcp-Session-Id. None in the modern revision, and for a plain post outside any session.
    session: str | None = None
    log_level: str | None = None

    @property
    def is_modern(self) -> bool:
        return self.version == MODERN


class View(msgspec.Struct, frozen=True):
    caller: Caller
    client: Client
    # The backend that the URL names. None for /mcp, where names carry their backend's.
    mount: str | None

    def backends(self) -> list[Backend]:
        """Those that the caller is granted, in the order of their names."""
        names = [self.mount] if self.mount else sorted(self.caller.snapshot.backends)
        return [backend for name in names if (backend := self.backend(name))]

    def usable_backends(self) -> list[Backend]:
        """Those of them for which its credential has any scope."""
        scopes = self.caller.principal.scopes
        return [each for each in self.backends() if grants_any(scopes, f"tool:{each.name}{SEPARATOR}")]

    def readable_backends(self) -> list[Backend]:
        return [each for each in self.backends() if self.may_read(each)]

    def backend(self, name: str) -> Backend | None:
        backend = self.caller.snapshot.backends.get(name)
        is_offered = backend and backend.kind in TOOL_KINDS and self.mount in (None, name)
        return backend if backend and is_offered and backend.serves(self.caller.principal) else None

    def full_name(self, shown: str) -> str:
        """A tool's name as policies and scopes have it."""
        return f"{self.mount}{SEPARATOR}{shown}" if self.mount else shown

    def shown_name(self, backend: Backend, own: str) -> str:
        return own if self.mount else f"{backend.name}{SEPARATOR}{own}"

    def may_read(self, backend: Backend) -> bool:
        """Resources and prompts have no scopes of their own, so they need the whole backend's."""
        return self.caller.may(f"tool:{backend.name}{SEPARATOR}*")
