"""Listens to each of a client's backends, for as long as that client holds a stream open."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from gateway.journal.errors import Unavailable
from gateway.mcp import wire
from gateway.mcp.outlets import Outlet
from gateway.mcp.screens import ask_screened, notify_screened
from gateway.mcp.state import McpState
from gateway.mcp.upstream.links import LISTENING, BackendFault
from gateway.mcp.views import View
from gateway.mcp.wire import Json, RpcError
from gateway.policy.findings import Findings
from gateway.refusals import Refusal
from tenants.snapshot import Backend

logger = logging.getLogger(__name__)

# How long a backend that is slow to open its stream may hold up the opening of the client's.
READY_SECONDS = 1
_LONGEST_PAUSE = 10


class _Feed:
    def __init__(self, state: McpState, outlet: Outlet, view: View, backend: Backend) -> None:
        self._state, self._outlet, self.view, self.backend = state, outlet, view, backend
        # The resources that the client subscribed to: its URI for each of the backend's.
        self.uris: dict[str, str] = {}
        self.is_ready = asyncio.Event()
        self.task: asyncio.Task[None] | None = None
        self.is_modern = True

    def start(self) -> None:
        self.stop()
        self.is_ready.clear()
        self.task = asyncio.create_task(self._listen())

    def stop(self) -> None:
        if self.task:
            self.task.cancel()
            self.task = None

    async def notify(self, method: str, params: Json) -> None:
        if method == LISTENING:
            self.is_ready.set()
            return
        if method in wire.LIST_CHANGES:
            await self._state.catalogue.changed(self.view, self.backend)
        elif method == wire.RESOURCE_UPDATED:
            if not (shown := self._subscribed(params.get("uri"))):
                return
            params = params | {"uri": shown}
        await notify_screened(self._outlet, self.view.caller, self.backend.name, method, params, Findings())

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        return await ask_screened(self._outlet, self.view.caller, self.backend.name, requests, Findings())

    def _subscribed(self, uri: Any) -> str | None:
        if not isinstance(uri, str):
            return None
        # An update may be of a part of the resource.
        parts = (shown + uri.removeprefix(own) for own, shown in self.uris.items() if _is_part(uri, own))
        return self.uris.get(uri) or next(parts, None)

    async def _listen(self) -> None:
        pause, was_down = 0.5, False
        while True:
            try:
                link = await self._state.links.link(self.view, self.backend)
                self.is_modern = link.offer.version == wire.MODERN
                for method in wire.LIST_CHANGES if was_down else ():
                    if method.split("/")[1] in link.offer.capabilities:
                        await self.notify(method, {})
                was_down = False
                await link.listen(self.view, list(self.uris), self)
            except BackendFault, Unavailable:
                was_down = True
            except Exception:
                logger.exception("Listening to a tool backend failed.")
            self.is_ready.set()
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))


class Feeds:
    def __init__(self, state: McpState, outlet: Outlet) -> None:
        self._state, self._outlet = state, outlet
        self._feeds: dict[str, _Feed] = {}
        # For each URI, its backend and its URI there, under this version of the configuration.
        self._places: dict[str, tuple[str, str]] = {}
        self._version = 0
        # A subscription could not be placed while a backend was down, so `follow` is worth repeating.
        self.lacks_some = False

    async def follow(self, view: View, uris: Collection[str]) -> list[str]:
        """Listen as this view and these subscriptions now require. Returns the URIs that lead somewhere."""
        wanted: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for uri, (name, own) in (await self._place(view, uris)).items():
            wanted[name][own] = uri
        backends = {backend.name: backend for backend in view.usable_backends()}
        for name in self._feeds.keys() - backends.keys():
            self._feeds.pop(name).stop()
        for name, backend in backends.items():
            feed = self._feeds.setdefault(name, _Feed(self._state, self._outlet, view, backend))
            # A legacy backend keeps a session's subscriptions itself, so its stream goes on undisturbed.
            asks_anew = feed.uris != wanted[name] and (feed.is_modern or not view.client.session)
            restarts = feed.task is None or feed.backend != backend or asks_anew
            feed.view, feed.backend, feed.uris = view, backend, wanted[name]
            if restarts:
                feed.start()
        with suppress(TimeoutError):
            async with asyncio.timeout(READY_SECONDS):
                for feed in self._feeds.values():
                    await feed.is_ready.wait()
        return [uri for each in wanted.values() for uri in each.values()]

    def stop(self) -> None:
        while self._feeds:
            self._feeds.popitem()[1].stop()

    async def _place(self, view: View, uris: Collection[str]) -> dict[str, tuple[str, str]]:
        version, places, lacks_some = view.caller.snapshot.version, {}, False
        known = self._places if version == self._version else {}
        for uri in uris:
            if uri in known:
                places[uri] = known[uri]
                continue
            try:
                backend, _, own = await self._state.catalogue.resource(view, uri)
                places[uri] = backend.name, own
            except (RpcError, Refusal) as error:
                lacks_some |= isinstance(error, BackendFault)
        self._places, self._version, self.lacks_some = places, version, lacks_some
        return places


def _is_part(uri: str, whole: str) -> bool:
    return uri.startswith(whole) and (whole.endswith(("/", ":")) or uri[len(whole) :][:1] in "/?#")
