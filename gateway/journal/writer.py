"""A worker's batch writer: one thread that commits whatever is waiting, with no timer.

A settlement is retried until it commits, whether or not anyone still waits for it. An admission that
its caller gave up on is dropped, or retracted if it may have committed.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from django.db import InterfaceError, OperationalError, connections

from gateway import metrics
from gateway.journal.batch import Placed, append
from gateway.journal.entries import Begin, Settle
from gateway.journal.errors import Busy, JournalError, Overloaded, Unavailable

logger = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 256 * 1024**2
SETTLEMENT_RESERVE_BYTES = 8 * 1024
MAX_BATCH_ENTRIES = 512
MAX_BATCH_BYTES = 8 * 1024**2
PATIENCE_SECONDS = 8.0
MAX_FAILURES = 3
_TICK_SECONDS = 0.5


@dataclass(slots=True, eq=False)
class _Job:
    entry: Begin | Settle
    size: int
    future: "asyncio.Future[Placed] | None"
    deadline: float
    failures: int = 0
    pause: float = 0.001
    due: float = 0.0


_Done = list[tuple[_Job, Placed | JournalError]]


class Writer:
    """Call its methods on the event loop that created it."""

    def __init__(self, lease_id: str) -> None:
        self._lease_id = lease_id
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()
        self._jobs: dict[_Job, None] = {}
        self._bytes = 0
        self._deferred: list[_Job] = []  # the thread's own
        self._database_is_down = False  # the thread's own
        self._thread = threading.Thread(target=self._run, name="journal-writer", daemon=True)
        self._thread.start()
        self._ticker = self._loop.call_later(_TICK_SECONDS, self._tick)

    @property
    def is_idle(self) -> bool:
        return not self._bytes

    @contextmanager
    def room_for_call(self) -> Iterator[None]:
        """Keep a place for a call's settlement, which is never turned away."""
        self._check_room()
        self._bytes += SETTLEMENT_RESERVE_BYTES
        try:
            yield
        finally:
            self._bytes -= SETTLEMENT_RESERVE_BYTES

    def commit(self, entry: Begin | Settle) -> "asyncio.Future[Placed]":
        """Queue an entry. The future fails with a JournalError, at the latest after PATIENCE_SECONDS."""
        if isinstance(entry, Begin):
            self._check_room()
        future: asyncio.Future[Placed] = self._loop.create_future()
        self._enqueue(entry, future)
        return future

    def commit_unattended(self, entry: Settle) -> None:
        self._enqueue(entry, None)

    async def stop(self) -> None:
        """Give what is queued a last chance to commit. The reconciler settles whatever does not."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._bytes and time.monotonic() < deadline:  # noqa: ASYNC110 (once, at shutdown)
            await asyncio.sleep(0.01)
        self._ticker.cancel()
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join, 1)

    def _check_room(self) -> None:
        if self._bytes > MAX_QUEUED_BYTES:
            raise Overloaded

    def _enqueue(self, entry: Begin | Settle, future: "asyncio.Future[Placed] | None") -> None:
        job = _Job(entry, entry.size, future, time.monotonic() + PATIENCE_SECONDS)
        self._jobs[job] = None
        self._bytes += job.size
        self._queue.put(job)

    def _deliver(self, done: _Done) -> None:
        for job, result in done:
            del self._jobs[job]
            self._bytes -= job.size
            waiter = job.future if job.future and not job.future.done() else None
            if waiter and isinstance(result, Placed):
                waiter.set_result(result)
                continue
            if waiter and isinstance(result, JournalError):
                waiter.set_exception(result)
            if retraction := job.entry.retraction():
                self.commit_unattended(retraction)

    def _tick(self) -> None:
        # One sweep instead of a timer for each entry. It runs here because the thread itself may be stuck.
        now = time.monotonic()
        for job in self._jobs:
            if job.deadline > now:
                break
            if job.future and not job.future.done():
                job.future.set_exception(Unavailable("The database did not answer in time."))
        metrics.QUEUED_BYTES.set(self._bytes)
        self._ticker = self._loop.call_later(_TICK_SECONDS, self._tick)

    # Everything below runs on the writer's thread.

    def _run(self) -> None:
        while (jobs := self._take_waiting()) is not None:
            done: _Done = []
            wanted = []
            for job in jobs:
                if isinstance(job.entry, Begin) and job.future and job.future.done():
                    done.append((job, Unavailable()))
                else:
                    wanted.append(job)
            if wanted:
                self._commit(wanted, done)
            if done:
                self._loop.call_soon_threadsafe(self._deliver, done)
        connections.close_all()

    def _take_waiting(self) -> list[_Job] | None:
        jobs: list[_Job] = []
        size = 0
        wait = None
        if self._deferred:
            now, waiting, self._deferred = time.monotonic(), self._deferred, []
            for job in waiting:
                if job.due <= now and len(jobs) < MAX_BATCH_ENTRIES and size < MAX_BATCH_BYTES:
                    jobs.append(job)
                    size += job.size
                else:
                    self._deferred.append(job)
            wait = max(min((job.due for job in self._deferred), default=now) - now, 0)
        try:
            while len(jobs) < MAX_BATCH_ENTRIES and size < MAX_BATCH_BYTES:
                queued = self._queue.get(block=not jobs, timeout=wait)
                if queued is None:
                    return None
                jobs.append(queued)
                size += queued.size
        except Empty:
            pass
        return jobs

    def _commit(self, jobs: list[_Job], done: _Done) -> None:
        try:
            results = append([job.entry for job in jobs], self._lease_id)
        except Exception as error:
            self._recover(jobs, error, done)
            return
        self._database_is_down = False
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, Busy):
                self._defer(job)
            else:
                done.append((job, result))

    def _recover(self, jobs: list[_Job], error: Exception, done: _Done) -> None:
        """Find out whether the database or one entry is at fault, and let the others through."""
        if not self._reconnect():
            for job in jobs:
                if isinstance(job.entry, Settle):
                    self._defer(job)
                else:
                    done.append((job, Unavailable("The database cannot be reached.")))
        elif len(jobs) > 1:
            self._commit(jobs[: len(jobs) // 2], done)
            self._commit(jobs[len(jobs) // 2 :], done)
        else:
            self._retry_alone(jobs[0], error, done)

    def _retry_alone(self, job: _Job, error: Exception, done: _Done) -> None:
        passing = isinstance(error, OperationalError | InterfaceError)
        job.failures += not (passing and isinstance(job.entry, Settle))
        if job.failures < MAX_FAILURES:
            self._defer(job)
            return
        # Only the type: a driver's message can quote the row, and so a prompt.
        logger.error("The journal could not take an entry: %s", type(error).__name__)
        done.append((job, Unavailable("The database did not take the record.")))
        if isinstance(job.entry, Settle) and (bare := job.entry.bare()) != job.entry:
            self._loop.call_soon_threadsafe(self.commit_unattended, bare)

    def _reconnect(self) -> bool:
        try:
            connections.close_all()
            append([], self._lease_id)
        except Exception as error:
            if not self._database_is_down:
                logger.error("The database cannot be written: %s", error)
            self._database_is_down = True
            return False
        return True

    def _defer(self, job: _Job) -> None:
        job.pause = min(job.pause * 2, 0.25)
        job.due = time.monotonic() + job.pause
        self._deferred.append(job)
