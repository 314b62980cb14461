"""Reads the feed for all the live pages of one process, and wakes those that it concerns."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway import threads
from gateway.feed.following import latest_number, read_after

TICK_SECONDS = 0.5
MAX_SOCKETS = 1000
MAX_SOCKETS_PER_PERSON = 20
_MAX_BATCHES_PER_TICK = 10


class Topic(NamedTuple):
    """A tenant's work: all of it, one subject's, or one session's."""

    tenant_id: int
    subject_key: str | None = None
    session_id: str | None = None


@dataclass(eq=False)
class Listener:
    topic: Topic
    moved: asyncio.Event = field(default_factory=asyncio.Event)


class Full(Exception):
    pass


class Hub:
    def __init__(self) -> None:
        self._listeners: set[Listener] = set()
        self._sockets_of: Counter[int] = Counter()
        self._follower: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def listening(self, user_id: int, topic: Topic) -> AsyncIterator[Listener]:
        """Nothing that is committed after this has begun is missed."""
        number = None if self._follower else await threads.run(latest_number)
        if len(self._listeners) >= MAX_SOCKETS or self._sockets_of[user_id] >= MAX_SOCKETS_PER_PERSON:
            raise Full
        listener = Listener(topic)
        self._listeners.add(listener)
        self._sockets_of[user_id] += 1
        if number is not None and not self._follower:
            self._follower = asyncio.create_task(self._follow(number))
        try:
            yield listener
        finally:
            self._listeners.remove(listener)
            self._sockets_of -= Counter([user_id])
            if self._follower and not self._listeners:
                self._follower.cancel()
                self._follower = None

    async def _follow(self, number: int) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with threads.surviving("Reading the feed for live pages"):
                number, topics = await threads.run(_moved_after, number)
                for listener in self._listeners:
                    if listener.topic in topics:
                        listener.moved.set()


def _moved_after(number: int) -> tuple[int, set[Topic]]:
    moved: set[tuple[int, str | None, str | None]] = set()
    for _ in range(_MAX_BATCHES_PER_TICK):
        number, items = read_after(number)
        moved.update(
            (item.tenant_id, getattr(item, "subject_key", None), getattr(item, "session_id", None))
            for item in items
        )
        if not items or number >= latest_number():
            break
    return number, {
        topic
        for tenant, subject, session in moved
        for topic in (Topic(tenant), Topic(tenant, subject), Topic(tenant, None, session))
    }
