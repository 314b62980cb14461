"""Looks for changes on behalf of all of a worker's open streams at once, so that an idle one costs little."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from gateway import threads
from gateway.identity.snapshots import Snapshots
from gateway.mcp import sessions
from gateway.mcp.views import View

POLL_SECONDS = 1


class Watched(Protocol):
    view: View

    def compare(self, versions: Mapping[int, int], revisions: Mapping[str, int]) -> None:
        """Takes the versions of tenants' configuration, and the revisions of the sessions that remain."""

    def check_life(self) -> None: ...


class Lookout:
    def __init__(self) -> None:
        self._watched: set[Watched] = set()
        self._looking: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, snapshots: Snapshots, stream: Watched) -> Iterator[None]:
        self._watched.add(stream)
        self._looking = self._looking or asyncio.create_task(self._keep_looking(snapshots))
        try:
            yield
        finally:
            self._watched.remove(stream)

    async def _keep_looking(self, snapshots: Snapshots) -> None:
        while self._watched:
            await asyncio.sleep(POLL_SECONDS)
            for stream in self._watched:
                stream.check_life()
            with threads.surviving("Reading changes for open streams"):
                await _look(snapshots, tuple(self._watched))
        self._looking = None


async def _look(snapshots: Snapshots, streams: tuple[Watched, ...]) -> None:
    tenants = {stream.view.caller.snapshot.keys.tenant for stream in streams}
    current = await asyncio.gather(*map(snapshots.current, tenants))
    versions = {snapshot.keys.tenant_id: snapshot.version for snapshot in current if snapshot}
    ids = [id_ for stream in streams if (id_ := stream.view.client.session)]
    revisions = await threads.read(sessions.revisions_of, ids)
    for stream in streams:
        stream.compare(versions, revisions)
