"""Runs database work for the event loop, on a few threads that keep their connections."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import InterfaceError, OperationalError, connections

from gateway.journal.errors import Unavailable

logger = logging.getLogger(__name__)


PATIENCE_SECONDS = 8

# Apart, so that downloads and long closes never keep a call from being authenticated.
_quick = ThreadPoolExecutor(2, "database")
_slow = ThreadPoolExecutor(4, "database-slow")
# Alone, so that no flood of requests delays the stop of a revoked call.
_polling = ThreadPoolExecutor(1, "database-poll")


async def read[*Arguments, T](work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run a quick query. Raises Unavailable if the database does not answer soon."""
    return await _soon(asyncio.wrap_future(_quick.submit(_run, lambda: work(*arguments), 2)))


class SharedRead[K, T]:
    """A quick query that runs once for all who are waiting, so that a flood of requests queues no work.

    Nobody joins a query that has begun, so each sees all that was saved before they asked.
    """

    def __init__(self, query: Callable[[set[K]], T]) -> None:
        self._query = query
        self._turn = asyncio.Lock()
        self._keys: set[K] = set()
        self._next: asyncio.Task[T] | None = None

    async def including(self, keys: Iterable[K]) -> T:
        """The answer covers other callers' keys too."""
        self._keys.update(keys)
        if self._next is None:
            self._next = asyncio.create_task(self._ask())
            # All who wait may give up first, and asyncio would then log its failure as unhandled.
            self._next.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await _soon(asyncio.shield(self._next))

    async def _ask(self) -> T:
        async with self._turn:
            keys, self._keys, self._next = self._keys, set(), None
            return await read(self._query, keys)


async def run[*Arguments, T](
    work: Callable[[*Arguments], T], *arguments: *Arguments, repeatable: bool = True
) -> T:
    """Run work that may take long."""
    return await asyncio.wrap_future(_slow.submit(_run, lambda: work(*arguments), 2 if repeatable else 1))


async def poll[*Arguments, T](work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run the worker's own look for changes."""
    return await asyncio.wrap_future(_polling.submit(_run, lambda: work(*arguments), 2))


@contextmanager
def surviving(what: str) -> Iterator[None]:
    """One turn of a poll, which goes on whatever happens. A database that is away is not worth a log line."""
    try:
        yield
    except Unavailable:
        pass
    except Exception:
        logger.exception("%s failed.", what)


async def _soon[T](answer: asyncio.Future[T]) -> T:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await answer
    except TimeoutError:
        raise Unavailable("The database did not answer in time.") from None


def _run[T](work: Callable[[], T], tries: int) -> T:
    # A first try may only discover that the database has restarted.
    for _ in range(tries):
        try:
            return work()
        except OperationalError, InterfaceError:
            connections.close_all()
    raise Unavailable("The database cannot be reached.")
