"""Work that no request waits for."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

import aiohttp

from gateway.journal.errors import Unavailable
from gateway.mcp.upstream.errands import BackendFault

logger = logging.getLogger(__name__)


LINGER_SECONDS = 1.0
GRACE_SECONDS = 1.0


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._lingering: list[aiohttp.ClientResponse] = []
        self._overdue: list[aiohttp.ClientResponse] = []
        self._sweep: asyncio.TimerHandle | None = None

    def start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Nobody has to await it: a fault of the backend or the database is then dropped."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def release(self, response: aiohttp.ClientResponse) -> None:
        """A stream's end often comes just after its reply. Closing it now would cost the connection."""
        if response.content.is_eof():
            response.release()
            return
        self._lingering.append(response)
        if self._sweep is None:
            self._sweep = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._close_overdue)

    async def stop(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=GRACE_SECONDS)
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        if self._sweep:
            self._sweep.cancel()
        for response in (*self._overdue, *self._lingering):
            response.release()

    def _close_overdue(self) -> None:
        for response in self._overdue:
            response.release()
        self._overdue, self._lingering, self._sweep = self._lingering, [], None
        if self._overdue:
            self._sweep = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._close_overdue)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, BackendFault | Unavailable | TimeoutError):
            logger.error("Work for a tool backend failed.", exc_info=error)
