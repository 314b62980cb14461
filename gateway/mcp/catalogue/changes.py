"""Tells the workers, through the database, that a backend's lists have changed."""

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass

from gateway import threads
from gateway.journal.errors import Unavailable
from gateway.mcp.catalogue import versions

POLL_SECONDS = 0.5
TELLING_SECONDS = 2


@dataclass(slots=True)
class _Watched:
    until: float
    # Listings that began before this are out of date.
    changed_at: float
    # None until the database has answered.
    revision: int | None = None


class Changes:
    """All times are by `time.monotonic`. It polls only while some backend is watched."""

    def __init__(self) -> None:
        self._watched: dict[int, _Watched] = {}
        # The tenant of each backend whose change the other workers have yet to hear of.
        self._untold: dict[int, int] = {}
        self._revisions = threads.SharedRead(versions.revisions)
        self._wake, self._told = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def changed_at(self, backend_id: int) -> float:
        watched = self._watched.get(backend_id)
        return watched.changed_at if watched else math.inf

    async def watch(self, backend_id: int, seconds: float) -> None:
        """Call it before listing, so that no change falls between the two."""
        now = time.monotonic()
        watched = self._watched.setdefault(backend_id, _Watched(now, now))
        watched.until = now + seconds
        self._run()
        if watched.revision is None:
            await self.check(backend_id)

    async def check(self, backend_id: int) -> None:
        """Learn of every change that was saved before now, if the database answers."""
        with contextlib.suppress(Unavailable):
            self._learn(await self._revisions.including([backend_id]))

    async def announce(self, tenant_id: int, backend_id: int) -> None:
        """Returns once any worker can learn of it, unless the database is slow or away."""
        if watched := self._watched.get(backend_id):
            watched.changed_at = time.monotonic()
        self._untold[backend_id] = tenant_id
        self._wake.set()
        self._run()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TELLING_SECONDS):
                await self._told.wait()

    def raised(self, backend_id: int, revision: int, at: float) -> None:
        """This worker raised the revision, for a change that came before `at`."""
        if watched := self._watched.get(backend_id):
            watched.changed_at = max(watched.changed_at, at)
            if watched.revision == revision - 1:
                watched.revision = revision

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def _run(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll())

    def _learn(self, revisions: dict[int, int]) -> None:
        for backend_id, revision in revisions.items():
            watched = self._watched.get(backend_id)
            if watched and (watched.revision is None or revision > watched.revision):
                watched.revision, watched.changed_at = revision, time.monotonic()

    async def _poll(self) -> None:
        while self._watched or self._untold:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            now = time.monotonic()
            self._watched = {key: each for key, each in self._watched.items() if each.until > now}
            with threads.surviving("Looking for changed lists"):
                told, self._told = self._told, asyncio.Event()
                await self._tell()
                told.set()
                self._learn(await threads.read(versions.revisions, list(self._watched)))
            # So that a backend that announces without end costs few writes.
            await asyncio.sleep(0.05)

    async def _tell(self) -> None:
        for backend_id in list(self._untold):
            tenant_id = self._untold.pop(backend_id)
            try:
                revision = await threads.run(versions.raise_revision, tenant_id, backend_id)
            except Unavailable:
                self._untold[backend_id] = tenant_id
                raise
            self.raised(backend_id, revision, 0)
