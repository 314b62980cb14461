"""Where a worker's calls wait for decisions. One poll serves them all, and runs only while some wait."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gateway import threads
from gateway.journal.errors import Unavailable
from gateway.journal.leases import database_now
from gateway.mcp.tables import Approval

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
# Each parked call keeps a connection and a place in the journal's queue.
MAX_PARKED_PER_AGENT = 500
_BATCH_ROWS = 500


@dataclass(eq=False)
class Parked:
    """A call that waits until one of its pending requests, or the configuration, changes."""

    agent_id: int
    config_version: int
    pending: list[str]
    news: asyncio.Event = field(default_factory=asyncio.Event)
    # The call must be decided again: the configuration has changed, or a duplicate has spent the approval.
    is_stale: bool = False


class Parking:
    def __init__(self) -> None:
        self._by_agent: dict[int, set[Parked]] = {}
        self._poll: asyncio.Task[None] | None = None

    def has_room_for(self, agent_id: int) -> bool:
        return len(self._by_agent.get(agent_id, ())) < MAX_PARKED_PER_AGENT

    @contextmanager
    def watching(self, call: Parked) -> Iterator[None]:
        calls = self._by_agent.setdefault(call.agent_id, set())
        calls.add(call)
        if self._poll is None or self._poll.done():
            self._poll = asyncio.create_task(self._keep_polling())
        try:
            yield
        finally:
            calls.remove(call)
            if not calls:
                del self._by_agent[call.agent_id]

    async def _keep_polling(self) -> None:
        while self._by_agent:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._wake([call for calls in self._by_agent.values() for call in calls])
            except Unavailable:
                pass
            except Exception:
                logger.exception("The look for decisions on parked calls failed.")

    async def _wake(self, calls: list[Parked]) -> None:
        found = await threads.poll(_read_live, list({id_ for call in calls for id_ in call.pending}))
        for call in calls:
            for id_ in call.pending:
                state, version = found.get(id_, ("", call.config_version))
                call.is_stale |= state == Approval.State.USED or version != call.config_version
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
