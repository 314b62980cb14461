"""Where a worker's calls wait for decisions. One poll serves them all, and runs only while some wait."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gateway import threads
from gateway.journal.leases import database_now
from gateway.mcp.tables import Approval

POLL_SECONDS = 0.2
_BATCH_ROWS = 500


@dataclass(eq=False)
class Parked:
    """A call that waits until one of its pending requests, or the configuration, changes."""

    config_version: int
    pending: list[str]
    news: asyncio.Event = field(default_factory=asyncio.Event)
    # The configuration has changed, so the call must be decided again.
    is_stale: bool = False


class Parking:
    def __init__(self) -> None:
        self._calls: set[Parked] = set()
        self._poll: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, call: Parked) -> Iterator[None]:
        self._calls.add(call)
        if self._poll is None or self._poll.done():
            self._poll = asyncio.create_task(self._keep_polling())
        try:
            yield
        finally:
            self._calls.remove(call)

    async def _keep_polling(self) -> None:
        while self._calls:
            await asyncio.sleep(POLL_SECONDS)
            with threads.surviving("The look for decisions on parked calls"):
                await self._wake(list(self._calls))

    async def _wake(self, calls: list[Parked]) -> None:
        found = await threads.poll(_read_live, list({id_ for call in calls for id_ in call.pending}))
        for call in calls:
            for id_ in call.pending:
                state, version = found.get(id_, ("", call.config_version))
                call.is_stale |= version != call.config_version
                if call.is_stale or state != Approval.State.PENDING:
                    call.news.set()


def _read_live(ids: list[str]) -> dict[str, tuple[str, int]]:
    """The state of each that has not expired, and its tenant's config version."""
    live = Approval.unscoped.filter(expires_at__gt=database_now())
    return {
        id_: (state, version)
        for start in range(0, len(ids), _BATCH_ROWS)
        for id_, state, version in live.filter(id__in=ids[start : start + _BATCH_ROWS]).values_list(
            "id", "state", "tenant__config_version"
        )
    }
