"""What backends offer, as each caller may see it, and where each name leads."""

from functools import partial
from typing import Any

import msgspec

from gateway.mcp.catalogue import pins, showing
from gateway.mcp.catalogue.entries import KINDS, PROMPTS, TOOLS, Entry
from gateway.mcp.catalogue.gathering import Gatherer
from gateway.mcp.catalogue.inputs import inputs_of
from gateway.mcp.catalogue.listings import HELD_SECONDS, RELISTED_SECONDS, Listing, Listings, offers
from gateway.mcp.catalogue.pages import UNLISTED
from gateway.mcp.catalogue.resources import Resources
from gateway.mcp.catalogue.versions import Origin
from gateway.mcp.upstream.links import Link, Links
from gateway.mcp.views import SEPARATOR, View
from gateway.mcp.wire import INVALID_PARAMS, Json, RpcError
from gateway.policy.names import MAX_NAME, shown_name
from gateway.refusals import Code, Refusal
from tenants.snapshot import Backend

UNAVAILABLE_KEY = "countersign/unavailable"


class Tool(msgspec.Struct, frozen=True, gc=False):
    # The backend's own name for it.
    name: str
    # Of its definition. Empty for a tool of a backend that lists none.
    digest: str = ""
    # The definition is not the one that was first seen, and no admin has accepted it.
    is_changed: bool = False
    entry: Entry | None = None

    def check(self, view: View, arguments: Json) -> None:
        """Raises a Refusal if the arguments do not fit the tool's own input schema. No I/O."""
        if self.entry and (fault := inputs_of(self.entry).fault(arguments, partial(shown_name, view.caller))):
            raise Refusal(
                Code.INVALID_ARGUMENTS,
                f"This call does not fit the tool's input schema: {fault}. Correct the arguments.",
            )

    def mirrored(self, arguments: Json) -> dict[str, Any]:
        """The values of the arguments marked `x-mcp-header`, by that name. None for one that is absent."""
        return inputs_of(self.entry).mirrored(arguments) if self.entry else {}


class Catalogue:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._listings = Listings()
        self._gatherer = Gatherer(links, self._listings)
        self._shower = showing.Shower()
        self._resources = Resources(self._gatherer, self._shower)

    async def tool(self, view: View, shown: str, *, afresh: bool = False) -> tuple[Backend, Link, Tool]:
        """Route a call. Raises a Refusal: TOOL_NOT_FOUND, TOOL_WITHHELD or a BackendFault.

        It does no I/O for a tool that was listed lately, unless `afresh`.
        """
        backend, name = _split(view, shown)
        if backend is None:
            raise _no_such_tool(view, shown)
        link = await self._links.link(view, backend)
        if not offers(backend, link, TOOLS):
            raise _no_such_tool(view, shown)
        listing = self._listings.held(backend, link, TOOLS, HELD_SECONDS)
        if listing is None or afresh or _would_refuse(backend, listing, name):
            if listing:
                # The client may have had a newer list from another worker a moment ago.
                await self._listings.changes.check(backend.id)
            listing = await self._listings.within(view, backend, link, TOOLS, RELISTED_SECONDS)
        if listing.entries is UNLISTED:
            if backend.settings.pin_tools:
                raise _withheld(view, shown, "its backend lists no definition to pin", "turn pinning off")
            return backend, link, Tool(name)
        if (entry := listing.entries.by_key.get(name)) is None:
            raise _no_such_tool(view, shown)
        pins.require_recorded(backend, listing)
        origin = pins.unaccepted_origin(backend, listing, name)
        if origin and backend.settings.pin_tools:
            why = "it is new" if origin == Origin.NEW else "its definition has changed"
            raise _withheld(view, shown, why, "review and accept it")
        return backend, link, Tool(name, entry.digest, origin == Origin.CHANGED, entry)

    async def listing(self, view: View, method: str, params: Json) -> Json:
        """The result of any of the four list methods. Its values may be msgspec.Raw."""
        kind, start = KINDS[method], None
        backends = view.usable_backends() if kind is TOOLS else view.readable_backends()
        if (cursor := params.get("cursor")) not in (None, ""):
            start = showing.read_cursor(view, kind, cursor, backends)
            backends = backends[[backend.id for backend in backends].index(start.backend_id) :]
        listings, faults = await self._gatherer.gather(view, backends, kind)
        if kind in (TOOLS, PROMPTS):
            show = self._shower.tools if kind is TOOLS else self._shower.prompts
            lists = [(backend, show(view, backend, listing)) for backend, listing in listings]
        else:
            lists = await self._resources.show(view, kind, listings)
        # A client would take an empty list of tools for the truth, and not ask again.
        if faults and not any(kind is not TOOLS or shown.text for _, shown in lists):
            raise next(iter(faults.values()))
        result = showing.page(view, kind, lists, start)
        if faults:
            reasons = {
                name: {"code": each.code.value, "message": each.message} for name, each in faults.items()
            }
            result["_meta"] = {UNAVAILABLE_KEY: reasons}
        return result

    async def prompt(self, view: View, shown: str) -> tuple[Backend, Link, str]:
        """Where a prompt is, and its name there. Raises an RpcError or a Refusal."""
        backend, name = _split(view, shown)
        if backend is not None:
            link = await self._link_for_reading(view, backend)
            if view.mount or offers(backend, link, PROMPTS):
                return backend, link, name
        raise RpcError(INVALID_PARAMS, "There is no such prompt. Use a name from prompts/list.")

    async def resource(self, view: View, uri: str) -> tuple[Backend, Link, str]:
        """Where a resource or template is, and its URI there. Raises an RpcError or a Refusal."""
        backend, own = await self._resources.locate(view, uri)
        return backend, await self._link_for_reading(view, backend), own

    async def note_links(self, view: View, backend: Backend, result: Json) -> None:
        """Remember the resources that a result points to, so that they can be read."""
        await self._resources.note_links(view, backend, result)

    async def changed(self, view: View, backend: Backend) -> None:
        """The backend has announced a change to one of its lists. Tell the client only after this."""
        await self._listings.changes.announce(view.caller.snapshot.keys.tenant_id, backend.id)

    async def stop(self) -> None:
        self._gatherer.stop()
        await self._listings.stop()

    async def _link_for_reading(self, view: View, backend: Backend) -> Link:
        view.caller.require(f"tool:{backend.name}{SEPARATOR}*")
        return await self._links.link(view, backend)


def _split(view: View, shown: str) -> tuple[Backend | None, str]:
    backend, _, name = view.full_name(shown).partition(SEPARATOR)
    return view.backend(backend) if 0 < len(name) <= MAX_NAME and name.isprintable() else None, name


def _would_refuse(backend: Backend, listing: Listing, name: str) -> bool:
    if name not in listing.entries.by_key:
        return listing.entries is not UNLISTED or backend.settings.pin_tools
    return backend.settings.pin_tools and pins.unaccepted_origin(backend, listing, name) is not None


def _no_such_tool(view: View, shown: str) -> Refusal:
    return Refusal(
        Code.TOOL_NOT_FOUND,
        f'There is no tool "{shown_name(view.caller, shown)}" that you may use. '
        "List the tools again, and use a name exactly as it is listed.",
    )


def _withheld(view: View, shown: str, why: str, remedy: str) -> Refusal:
    return Refusal(
        Code.TOOL_WITHHELD,
        f'The tool "{shown_name(view.caller, shown)}" is withheld, because {why}. '
        f"Do without it, or ask an administrator to {remedy}.",
    )
