"""Tells listeners when a backend is back, since the lists that they got meanwhile went without it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from gateway.journal.errors import Unavailable
from gateway.mcp.upstream.background import Background
from gateway.mcp.upstream.errands import BackendFault, Errand
from gateway.mcp.upstream.health import Health
from gateway.mcp.upstream.peer import Peer
from gateway.mcp.views import View
from gateway.mcp.wire import Reply

POLL_SECONDS = 3.0
_PROBE_SECONDS = 20.0


class Source(Protocol):
    peer: Peer

    async def current(self, view: View) -> Peer: ...

    async def send(self, view: View, errand: Errand) -> Reply: ...


class Returns:
    """For one backend. It goes by the stored health, since any worker may have served the list."""

    def __init__(self, background: Background, health: Health) -> None:
        self._background, self._health = background, health
        self._watchers: dict[Callable[[str], None], tuple[View, Source]] = {}

    @contextmanager
    def watched(self, view: View, source: Source, tell: Callable[[str], None]) -> Iterator[None]:
        if not self._watchers:
            self._task = self._background.start(self._watch())
        self._watchers[tell] = view, source
        try:
            yield
        finally:
            del self._watchers[tell]
            if not self._watchers:
                self._task.cancel()

    async def _watch(self) -> None:
        before = None
        while True:
            with suppress(Unavailable):
                now = await self._health.stored()
                if now and now.problem:
                    await self._probe()
                elif now and before and now.since != before.since:
                    for tell, (_, source) in self._watchers.items():
                        for method in source.peer.list_changes():
                            tell(method)
                before = now
            await asyncio.sleep(POLL_SECONDS)

    async def _probe(self) -> None:
        """By a list, since a backend may answer a ping while its lists hang."""
        view, source = next(reversed(self._watchers.values()))
        method = "tools/list" if "tools" in source.peer.offer.capabilities else source.peer.harmless_method
        with suppress(BackendFault, TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                await source.send(view, Errand(method, {}))
            self._health.report()
