"""The lists that this worker last saw on each link."""

import asyncio
import logging
import time
from functools import partial
from weakref import WeakValueDictionary

import msgspec
from django.db import DatabaseError

from gateway import threads
from gateway.journal.errors import Unavailable
from gateway.mcp.catalogue import versions
from gateway.mcp.catalogue.changes import Changes
from gateway.mcp.catalogue.entries import TOOLS, Entries, Kind
from gateway.mcp.catalogue.pages import UNLISTED, Pages
from gateway.mcp.catalogue.versions import Novelties
from gateway.mcp.upstream.links import BackendFault, Link
from gateway.mcp.views import View
from gateway.recent import Recent
from gateway.refusals import Code
from tenants.models import BackendKind
from tenants.snapshot import Backend

logger = logging.getLogger(__name__)

# For how long a listing routes calls, and the most that a backend's `ttlMs` counts for.
HELD_SECONDS = 30
# A listing this old is asked for again before anything is refused by it.
RELISTED_SECONDS = 1
MAX_LISTING_SECONDS = 20
# For how long a listing waits for an earlier one on its link, so that all who come meanwhile can share it.
_TURN_SECONDS = 0.25
_RECORDED_SECONDS = 600

_Key = tuple[int, str, Kind]


class Listing(msgspec.Struct, frozen=True, gc=False):
    entries: Entries
    # None if the tools could not be recorded.
    novelties: Novelties | None


class _Held(msgspec.Struct, frozen=True, gc=False):
    # It names the entries, which are bounded apart since links share them.
    digest: str
    novelties: Novelties | None
    began: float
    ttl_seconds: float


class _Flight(msgspec.Struct, frozen=True):
    task: asyncio.Task[Listing]
    began: float


def offers(backend: Backend, link: Link, kind: Kind) -> bool:
    if backend.kind == BackendKind.JSONRPC:
        return kind is TOOLS
    return link.offer.capabilities.get(kind.capability) is not None


class Listings:
    def __init__(self) -> None:
        self.changes = Changes()
        self._pages = Pages()
        self._held: Recent[_Key, _Held] = Recent()
        self._recorded: Recent[tuple[int, str], tuple[Novelties, float]] = Recent(4 * 1024**2)
        self._recording: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        self._flights: dict[_Key, _Flight] = {}
        self._tasks: set[asyncio.Task[Listing]] = set()

    def held(self, backend: Backend, link: Link, kind: Kind, max_age: float) -> Listing | None:
        held = self._held.get((backend.id, link.key, kind))
        if held is None or held.began < self.changes.changed_at(backend.id):
            return None
        if held.novelties is None:
            max_age = min(max_age, RELISTED_SECONDS)
        if time.monotonic() - held.began > max_age or (entries := self._pages.entries(held.digest)) is None:
            return None
        return Listing(entries, held.novelties)

    def last(self, backend: Backend, link: Link, kind: Kind) -> Listing | None:
        """However old. It is only for showing: no call is routed by it."""
        held = self._held.get((backend.id, link.key, kind))
        if held is None or held.novelties is None or (entries := self._pages.entries(held.digest)) is None:
            return None
        return Listing(entries, held.novelties)

    async def fresh(self, view: View, backend: Backend, link: Link, kind: Kind) -> Listing:
        """As the backend has it now, or within the time that it said its list would hold."""
        held = self._held.get((backend.id, link.key, kind))
        if held and held.ttl_seconds and self.held(backend, link, kind, held.ttl_seconds):
            # A client that has just been told of a change may ask any worker.
            await self.changes.check(backend.id)
            if listing := self.held(backend, link, kind, held.ttl_seconds):
                return listing
        return await self.within(view, backend, link, kind, 0)

    async def within(self, view: View, backend: Backend, link: Link, kind: Kind, max_age: float) -> Listing:
        """One that began at most `max_age` seconds ago. Raises BackendFault."""
        if listing := self.held(backend, link, kind, max_age):
            return listing
        key, since = (backend.id, link.key, kind), time.monotonic() - max_age
        await self.changes.watch(backend.id, HELD_SECONDS + MAX_LISTING_SECONDS)
        since = max(since, self.changes.changed_at(backend.id))
        if (flight := self._flights.get(key)) and flight.began < since:
            await asyncio.wait([flight.task], timeout=max(flight.began + _TURN_SECONDS - time.monotonic(), 0))
            flight = self._flights.get(key)
        if flight is None or flight.began < since:
            began = time.monotonic()
            task = asyncio.create_task(self._list(view, backend, link, kind, began))
            flight = self._flights[key] = _Flight(task, began)
            self._tasks.add(task)
            task.add_done_callback(partial(self._landed, key))
        return await asyncio.shield(flight.task)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.changes.stop()

    def _landed(self, key: _Key, task: asyncio.Task[Listing]) -> None:
        self._tasks.discard(task)
        if (flight := self._flights.get(key)) and flight.task is task:
            del self._flights[key]
        # All who waited may have gone, and asyncio would then log its failure as unhandled.
        if not task.cancelled():
            task.exception()

    async def _list(self, view: View, backend: Backend, link: Link, kind: Kind, began: float) -> Listing:
        seconds = min(backend.settings.timeout_seconds, MAX_LISTING_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                entries, ttl = await self._pages.fetch(view, backend, link, kind)
        except TimeoutError:
            raise too_slow(backend, kind, seconds) from None
        key = backend.id, link.key, kind
        novelties: Novelties | None = {}
        if kind is TOOLS and entries is not UNLISTED:
            novelties = await self._record(view, backend, entries, self._held.get(key), began)
        if (held := self._held.get(key)) is None or held.began < began:
            size = 300 + len(link.key) + 8 * len(novelties or ())
            self._held.put(key, _Held(entries.digest, novelties, began, min(ttl, HELD_SECONDS)), size)
        return Listing(entries, novelties)

    async def _record(
        self, view: View, backend: Backend, tools: Entries, before: _Held | None, began: float
    ) -> Novelties | None:
        replaced_at = before.began if before and before.digest != tools.digest else None
        tenant_id = view.caller.snapshot.keys.tenant_id
        if (novelties := self._lately_recorded(backend, tools, replaced_at)) is not None:
            return novelties
        try:
            # After a change every link brings the same list, and one record serves them all.
            turn = self._recording.setdefault(backend.id, asyncio.Lock())
            async with asyncio.timeout(threads.PATIENCE_SECONDS), turn:
                if (novelties := self._lately_recorded(backend, tools, replaced_at)) is not None:
                    return novelties
                novelties, revision = await threads.run(
                    versions.record, tenant_id, backend.id, backend.name, tools, replaced_at is not None
                )
        except (Unavailable, DatabaseError, TimeoutError) as error:
            logger.error('The tools of "%s" were not recorded: %s', backend.name, type(error).__name__)
            return None
        if revision is not None:
            self.changes.raised(backend.id, revision, began)
        self._recorded.put((backend.id, tools.digest), (novelties, time.monotonic()), 100 * len(novelties))
        return novelties

    def _lately_recorded(self, backend: Backend, tools: Entries, since: float | None) -> Novelties | None:
        if (known := self._recorded.get((backend.id, tools.digest))) is None:
            return None
        since = max(since or 0, time.monotonic() - _RECORDED_SECONDS, self.changes.changed_at(backend.id))
        return known[0] if known[1] > since else None


def too_slow(backend: Backend, kind: Kind, seconds: float) -> BackendFault:
    return BackendFault(
        Code.UPSTREAM_TIMEOUT,
        f'The backend "{backend.name}" did not answer {kind.method} within {seconds:g} s.',
    )
