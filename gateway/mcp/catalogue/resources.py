"""Where each URI leads when several backends share /mcp."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from django.db import DatabaseError

from gateway import threads
from gateway.journal.errors import Unavailable
from gateway.mcp.catalogue import addresses
from gateway.mcp.catalogue.entries import MAX_URI, RESOURCES, TEMPLATES, Kind
from gateway.mcp.catalogue.gathering import Gatherer
from gateway.mcp.catalogue.listings import HELD_SECONDS, RELISTED_SECONDS, Listing
from gateway.mcp.catalogue.showing import Shower, Shown
from gateway.mcp.views import View
from gateway.mcp.wire import INVALID_PARAMS, RESOURCE_NOT_FOUND, Json, RpcError
from gateway.recent import Recent
from tenants.snapshot import Backend

logger = logging.getLogger(__name__)

# Followed by a backend's name, a colon and its own URI. With no slash after it, URL parsers tidy nothing.
SCHEME = "countersign:"
MAX_LINKS_OF_A_RESULT = 1000
_STORED_SECONDS = 3600
_STORING_SECONDS = 2


def qualified(backend: Backend, uri: str) -> str:
    return f"{SCHEME}{backend.name}:{uri}"


class Resources:
    def __init__(self, gatherer: Gatherer, shower: Shower) -> None:
        self._gatherer = gatherer
        self._shower = shower
        # When a URI, or the list with some digest, was stored for a backend.
        self._stored: Recent[tuple[int, str], float] = Recent(4 * 1024**2)

    async def show(
        self, view: View, kind: Kind, listings: Sequence[tuple[Backend, Listing]]
    ) -> list[tuple[Backend, Shown]]:
        key, contested = _key(view), frozenset[str]()
        if len(view.backends()) > 1:
            await self._store_lists(view, kind, listings)
            find = addresses.contested_uris if kind is RESOURCES else addresses.contested_templates
            contested = await threads.run(find, key, list(_readable(view)))

        def rename(backend: Backend, uri: str) -> str:
            is_contested = contested and addresses.mark_of(key, uri) in contested
            return qualified(backend, uri) if is_contested or _looks_qualified(view, uri) else uri

        return [
            (
                backend,
                self._shower.renamed(
                    view,
                    kind,
                    listing.entries,
                    (backend.name, view.mount, contested),
                    partial(rename, backend),
                ),
            )
            for backend, listing in listings
        ]

    async def locate(self, view: View, uri: str) -> tuple[Backend, str]:
        """Raises an RpcError or a Refusal."""
        if _looks_qualified(view, uri):
            name, _, own = uri.removeprefix(SCHEME).partition(":")
            if own and (backend := view.backend(name)):
                return backend, own
        if len(granted := view.backends()) == 1:
            return granted[0], uri
        readable = _readable(view)
        found, silent = await self._claimants(view, readable, uri)
        if not found:
            but = f" (no list came from {', '.join(sorted(silent))})" if silent else ""
            raise RpcError(
                INVALID_PARAMS if view.client.is_modern else RESOURCE_NOT_FOUND,
                f"No backend that you may read has named this resource{but}. "
                f"If you know its backend, ask for {SCHEME}BACKEND:URI.",
                {"uri": uri},
            )
        if len(found) > 1:
            backends = [backend for backend in readable.values() if backend.id in found]
            forms = " or ".join(qualified(backend, "URI") for backend in backends)
            raise RpcError(
                INVALID_PARAMS,
                f"Several backends have this resource. Ask for {forms}.",
                {"uri": uri, "candidates": [qualified(backend, uri) for backend in backends]},
            )
        return readable[found.pop()], uri

    async def note_links(self, view: View, backend: Backend, result: Json) -> None:
        if view.mount or not (uris := set(_links(result))) or len(view.backends()) == 1:
            return
        if new := [uri for uri in uris if self._is_due(backend, uri)][:MAX_LINKS_OF_A_RESULT]:
            try:
                async with asyncio.timeout(_STORING_SECONDS):
                    await threads.run(addresses.store, _key(view), backend.id, new, False)
            except Unavailable, DatabaseError, TimeoutError:
                # The result is worth more than its links, which still have their qualified form.
                logger.warning('The links in a result of "%s" were not stored.', backend.name)
                return
            for uri in new:
                self._stored.put((backend.id, uri), time.monotonic(), len(uri))

    async def _claimants(
        self, view: View, readable: dict[int, Backend], uri: str
    ) -> tuple[set[int], set[str]]:
        """The ids of the backends that have it, and the names of those that could not be asked."""
        key, ids, silent = _key(view), list(readable), set[str]()
        if len(uri) > MAX_URI:
            return set(), silent
        if found := await threads.read(addresses.holders, key, ids, uri):
            return found, silent
        # Every backend has its say before a template decides.
        for max_age in (HELD_SECONDS, RELISTED_SECONDS):
            kinds, backends = (RESOURCES, TEMPLATES), list(readable.values())
            asked = (self._gatherer.gather(view, backends, kind, max_age) for kind in kinds)
            for kind, gathered in zip(kinds, await asyncio.gather(*asked), strict=True):
                await self._store_lists(view, kind, gathered.listings)
                silent.update(gathered.faults)
            if found := await threads.read(addresses.claimants, key, ids, uri):
                break
        return found, silent

    async def _store_lists(self, view: View, kind: Kind, listings: Sequence[tuple[Backend, Listing]]) -> None:
        for backend, listing in listings:
            uris: Collection[str] = listing.entries.by_key
            # No URI holds this character.
            name = f"\0{listing.entries.digest}"
            if uris and self._is_due(backend, name):
                await threads.run(addresses.store, _key(view), backend.id, uris, kind is TEMPLATES)
                self._stored.put((backend.id, name), time.monotonic(), len(name))

    def _is_due(self, backend: Backend, name: str) -> bool:
        stored_at = self._stored.get((backend.id, name))
        return stored_at is None or time.monotonic() - stored_at > _STORED_SECONDS


def _key(view: View) -> bytes:
    return view.caller.snapshot.keys.journal_key


def _readable(view: View) -> dict[int, Backend]:
    return {backend.id: backend for backend in view.readable_backends()}


def _looks_qualified(view: View, uri: str) -> bool:
    return not view.mount and uri.startswith(SCHEME)


def _links(result: Json) -> Iterator[str]:
    """The URIs in the result of a tool or a prompt."""
    for member in ("content", "messages"):
        if isinstance(blocks := result.get(member), list):
            for block in blocks:
                # A prompt's message wraps a block, and an embedded resource wraps its contents.
                for wrapper in ("content", "resource"):
                    block = block.get(wrapper, block) if isinstance(block, dict) else None
                uri = block.get("uri") if isinstance(block, dict) else None
                if isinstance(uri, str) and len(uri) <= MAX_URI and "\0" not in uri:
                    yield uri
