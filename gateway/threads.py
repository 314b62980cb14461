"""Runs database work for the event loop, on a few threads that keep their connections."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from django.db import InterfaceError, OperationalError, connections

from gateway.journal.errors import Unavailable

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

PATIENCE_SECONDS = 8

# Apart, so that downloads and long closes never keep a call from being authenticated.
_quick = ThreadPoolExecutor(2, "database")
_slow = ThreadPoolExecutor(4, "database-slow")
# Alone, so that no flood of requests delays the stop of a revoked call.
_polling = ThreadPoolExecutor(1, "database-poll")


async def read(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run a quick query. Raises Unavailable if the database does not answer soon."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await asyncio.wrap_future(_quick.submit(_run, lambda: work(*arguments), 2))
    except TimeoutError:
        raise Unavailable("The database did not answer in time.") from None


async def run(work: Callable[[*Arguments], T], *arguments: *Arguments, repeatable: bool = True) -> T:
    """Run work that may take long."""
    return await asyncio.wrap_future(_slow.submit(_run, lambda: work(*arguments), 2 if repeatable else 1))


async def poll(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run the worker's own look for changes."""
    return await asyncio.wrap_future(_polling.submit(_run, lambda: work(*arguments), 2))


def _run(work: Callable[[], T], tries: int) -> T:
    # A first try may only discover that the database has restarted.
    for _ in range(tries):
        try:
            return work()
        except (OperationalError, InterfaceError):
            connections.close_all()
    raise Unavailable("The database cannot be reached.")
