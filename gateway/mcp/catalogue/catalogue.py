"""What backends offer, as each caller may see it, and where each name leads."""

from typing import Any

import msgspec

from gateway.mcp.upstream.links import Link, Links
from gateway.mcp.views import View
from gateway.mcp.wire import Json
from tenants.snapshot import Backend


class Tool(msgspec.Struct, frozen=True):
    # The backend's own name for it.
    name: str
    # Of its definition. Empty for a tool of a backend that lists none.
    digest: str = ""
    # The definition is not the one that was first seen, and no admin has accepted it.
    is_changed: bool = False

    def check(self, view: View, arguments: Json) -> None:
        """Raises a Refusal if the arguments do not fit the tool's own input schema. No I/O."""

    def mirrored(self, arguments: Json) -> dict[str, Any]:
        """The values of the arguments marked `x-mcp-header`, by that name. None for one that is absent."""
        return {}


class Catalogue:
    def __init__(self, links: Links) -> None:
        self._links = links

    async def tool(self, view: View, shown: str, *, afresh: bool = False) -> tuple[Backend, Link, Tool]:
        """Route a call. Raises a Refusal: TOOL_NOT_FOUND, TOOL_WITHHELD or a BackendFault.

        It does no I/O for a tool that was listed lately, unless `afresh`.
        """
        raise NotImplementedError

    async def listing(self, view: View, method: str, params: Json) -> Json:
        """The result of any of the four list methods. Its values may be msgspec.Raw."""
        raise NotImplementedError

    async def prompt(self, view: View, shown: str) -> tuple[Backend, Link, str]:
        """Where a prompt is, and its name there. Raises an RpcError or a Refusal."""
        raise NotImplementedError

    async def resource(self, view: View, uri: str) -> tuple[Backend, Link, str]:
        """Where a resource or template is, and its URI there. Raises an RpcError or a Refusal."""
        raise NotImplementedError

    async def note_links(self, view: View, backend: Backend, result: Json) -> None:
        """Remember the resources that a result points to, so that they can be read."""

    def changed(self, view: View, backend: Backend) -> None:
        """The backend has announced a change to one of its lists."""

    async def stop(self) -> None:
        pass
