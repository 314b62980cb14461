"""Asks several backends for a list at once, and goes on without those that fail or hang."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from gateway.mcp.catalogue.entries import NO_ENTRIES, TOOLS, Kind
from gateway.mcp.catalogue.listings import Listing, Listings, offers, too_slow
from gateway.mcp.catalogue.pins import require_recorded
from gateway.mcp.upstream.links import Link, Links
from gateway.mcp.views import View
from gateway.recent import Recent
from gateway.refusals import Code, Refusal
from tenants.snapshot import Backend

PATIENCE_SECONDS = 3
# What a backend gets that lately kept a list waiting: enough to show that it has recovered.
_GRACE_SECONDS = 0.1
_SLOW_FOR_SECONDS = 60
# For each backend, how many requests may still run after their list has gone on without them.
_MAX_STRAGGLERS = 32


class Gathered(NamedTuple):
    # In the order of the backends.
    listings: list[tuple[Backend, Listing]]
    faults: dict[str, Refusal]


class Gatherer:
    def __init__(self, links: Links, listings: Listings) -> None:
        self._links = links
        self._listings = listings
        self._slow_until: Recent[tuple[int, str], float] = Recent(1024**2)
        self._stragglers: set[asyncio.Task[Listing]] = set()
        self._straggling: Counter[int] = Counter()

    async def gather(
        self, view: View, backends: Sequence[Backend], kind: Kind, max_age: float | None = None
    ) -> Gathered:
        """With no `max_age`, the lists are fresh."""
        links: dict[int, Link] = {}
        if len(backends) == 1:
            try:
                return Gathered([(backends[0], await self._ask(view, backends[0], kind, max_age, links))], {})
            except Refusal as fault:
                return Gathered([], {backends[0].name: fault.with_traceback(None)})
        tasks = {
            backend.id: asyncio.create_task(self._ask(view, backend, kind, max_age, links))
            for backend in backends
        }
        began = time.monotonic()
        slow = {each.id for each in backends if (self._slow_until.get((each.id, each.url)) or 0) > began}
        for backend in backends:
            tasks[backend.id].add_done_callback(partial(self._ended, backend, began))
        try:
            await _wait(tasks, slow, kind)
        finally:
            for backend in backends:
                if not tasks[backend.id].done():
                    self._leave(backend, tasks[backend.id])
        gathered = Gathered([], {})
        for backend in backends:
            outcome = self._outcome(view, backend, tasks[backend.id], links.get(backend.id), kind)
            if isinstance(outcome, Refusal):
                gathered.faults[backend.name] = outcome
            else:
                gathered.listings.append((backend, outcome))
        return gathered

    def stop(self) -> None:
        for task in self._stragglers:
            task.cancel()

    async def _ask(
        self, view: View, backend: Backend, kind: Kind, max_age: float | None, links: dict[int, Link]
    ) -> Listing:
        link = links[backend.id] = await self._links.link(view, backend)
        if not offers(backend, link, kind):
            return Listing(NO_ENTRIES, {})
        if max_age is None:
            listing = await self._listings.fresh(view, backend, link, kind)
        else:
            listing = await self._listings.within(view, backend, link, kind, max_age)
        require_recorded(backend, listing)
        return listing

    def _outcome(
        self, view: View, backend: Backend, task: asyncio.Task[Listing], link: Link | None, kind: Kind
    ) -> Listing | Refusal:
        if task.done():
            return error if isinstance(error := task.exception(), Refusal) else task.result()
        self._note_pace(backend, is_slow=True)
        # A backend that is always slow would otherwise never be listed.
        if link and (last := self._listings.last(backend, link, kind)):
            return last
        fault = too_slow(backend, kind, PATIENCE_SECONDS)
        if kind is TOOLS:
            self._links.left_out(view, backend, fault)
        return fault

    def _leave(self, backend: Backend, task: asyncio.Task[Listing]) -> None:
        """A request that is still out runs on, for the lists that follow."""
        if self._straggling[backend.id] >= _MAX_STRAGGLERS:
            task.cancel()
            return
        self._stragglers.add(task)
        self._straggling[backend.id] += 1
        task.add_done_callback(partial(self._straggled, backend))

    def _straggled(self, backend: Backend, task: asyncio.Task[Listing]) -> None:
        self._stragglers.discard(task)
        self._straggling -= Counter([backend.id])

    def _ended(self, backend: Backend, began: float, task: asyncio.Task[Listing]) -> None:
        if not task.cancelled():
            error = task.exception()
            timed_out = isinstance(error, Refusal) and error.code is Code.UPSTREAM_TIMEOUT
            self._note_pace(backend, timed_out or time.monotonic() - began >= PATIENCE_SECONDS)

    def _note_pace(self, backend: Backend, is_slow: bool) -> None:
        until = time.monotonic() + _SLOW_FOR_SECONDS if is_slow else 0
        self._slow_until.put((backend.id, backend.url), until)


async def _wait(tasks: dict[int, asyncio.Task[Listing]], slow: set[int], kind: Kind) -> None:
    if quick := [task for backend_id, task in tasks.items() if backend_id not in slow]:
        await asyncio.wait(quick, timeout=PATIENCE_SECONDS)
    if late := [tasks[backend_id] for backend_id in slow]:
        await asyncio.wait(late, timeout=_GRACE_SECONDS)
    # With nothing to show yet, waiting holds up nobody.
    while not any(_is_worth_showing(task, kind) for task in tasks.values()):
        if not (pending := [task for task in tasks.values() if not task.done()]):
            return
        await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)


def _is_worth_showing(task: asyncio.Task[Listing], kind: Kind) -> bool:
    if not task.done() or task.exception():
        return False
    return kind is not TOOLS or bool(task.result().entries.by_key)
