"""A worker's batch writer: whenever its thread is free, it commits whatever is waiting, with no timer.

A settlement is retried until it commits, whether or not anyone still waits for it. An admission that
its caller gave up on is dropped, or retracted if it may have committed.
"""

import asyncio
import logging
import os
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from queue import SimpleQueue

import msgspec
from django.db import connections

from gateway import metrics
from gateway.journal.arrivals import Begin
from gateway.journal.batch import Placed
from gateway.journal.committer import Committer, Results
from gateway.journal.errors import Busy, JournalError, Overloaded, Rejected, Unavailable
from gateway.journal.settlements import RaiseHold, Settle

logger = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 256 * 1024**2
SETTLEMENT_RESERVE_BYTES = 8 * 1024
MAX_BATCH_ENTRIES = 512
MAX_BATCH_BYTES = 8 * 1024**2
PATIENCE_SECONDS = 8.0
MAX_REJECTIONS = 3
_TICK_SECONDS = 0.5
# A lock is soon free, while retrying a rejected entry costs its batch a reconnection.
_LONGEST_PAUSES = {Busy: 0.01, Rejected: 2.0}


class _Job(msgspec.Struct, eq=False):
    entry: Begin | RaiseHold | Settle
    size: int
    future: asyncio.Future[Placed] | None
    deadline: float
    rejections: int = 0
    pause: float = 0.001

    def waiter(self) -> asyncio.Future[Placed] | None:
        return None if self.future is None or self.future.done() else self.future


class Writer:
    """Call its methods on the event loop that created it."""

    def __init__(self, lease_id: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._unfinished: dict[_Job, None] = {}  # oldest first
        self._waiting: deque[_Job] = deque()
        self._bytes = 0
        self._thread_is_claimed = False
        self._batches: SimpleQueue[list[_Job] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write, args=[lease_id], name="journal", daemon=True)
        self._thread.start()
        self._ticker = self._loop.call_later(_TICK_SECONDS, self._tick)

    @property
    def is_idle(self) -> bool:
        return not self._bytes

    def reserve_place(self) -> None:
        """Keep a place for a call's settlement, which is never turned away. Release it when the call ends."""
        self._check_room()
        self._bytes += SETTLEMENT_RESERVE_BYTES

    def release_place(self) -> None:
        self._bytes -= SETTLEMENT_RESERVE_BYTES

    def commit(self, entry: Begin | RaiseHold | Settle) -> asyncio.Future[Placed]:
        """Queue an entry. The future fails with a JournalError, at the latest after PATIENCE_SECONDS."""
        if isinstance(entry, Begin):
            self._check_room()
        future: asyncio.Future[Placed] = self._loop.create_future()
        self._add(entry, future)
        return future

    async def commit_or_retract(self, entry: Begin | Settle) -> Placed:
        """Commit an entry that may admit an attempt, which the caller must then settle."""
        future = self.commit(entry)
        try:
            return await future
        except asyncio.CancelledError:
            # Between the commit and waking up, when the writer has already handed the attempt over.
            if not future.cancelled() and not future.exception():
                self._retract(entry)
            raise

    def commit_unattended(self, entry: Settle) -> None:
        self._add(entry, None)

    async def stop(self) -> None:
        """Give what is queued a last chance to commit. The reconciler settles whatever does not."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._bytes and time.monotonic() < deadline:  # noqa: ASYNC110 (once, at shutdown)
            await asyncio.sleep(0.01)
        self._ticker.cancel()
        self._batches.put(None)
        await asyncio.to_thread(self._thread.join, 1)

    def _check_room(self) -> None:
        if self._bytes > MAX_QUEUED_BYTES:
            raise Overloaded

    def _add(self, entry: Begin | RaiseHold | Settle, future: asyncio.Future[Placed] | None) -> None:
        job = _Job(entry, entry.size(), future, time.monotonic() + PATIENCE_SECONDS)
        self._unfinished[job] = None
        self._bytes += job.size
        self._queue(job)

    def _queue(self, job: _Job) -> None:
        self._waiting.append(job)
        if not self._thread_is_claimed:
            self._thread_is_claimed = True
            # After the callbacks that are already due, which are likely to add entries of their own.
            self._loop.call_soon(self._hand_over)

    def _hand_over(self) -> None:
        jobs: list[_Job] = []
        size = 0
        while self._waiting and len(jobs) < MAX_BATCH_ENTRIES and size < MAX_BATCH_BYTES:
            job = self._waiting.popleft()
            if not isinstance(job.entry, Settle) and not job.waiter():
                self._finish(job, Unavailable())
            else:
                jobs.append(job)
                size += job.size
        self._thread_is_claimed = bool(jobs)
        if jobs:
            self._batches.put(jobs)

    def _write(self, lease_id: str) -> None:
        """All that runs on the writer's thread."""
        if sys.platform == "linux":
            # Where both share a core, this thread then waits its turn, and does not preempt the loop.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        committer = Committer(lease_id)
        while jobs := self._batches.get():
            self._loop.call_soon_threadsafe(
                self._take_results, jobs, committer.commit([job.entry for job in jobs])
            )
        connections.close_all()

    def _take_results(self, jobs: list[_Job], results: Results) -> None:
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, JournalError) and self._is_worth_retrying(job, result):
                job.pause = min(job.pause * 2, _LONGEST_PAUSES.get(type(result), 0.25))
                self._loop.call_later(job.pause, self._queue, job)
            else:
                self._finish(job, result)
        self._loop.call_soon(self._hand_over)

    def _is_worth_retrying(self, job: _Job, error: JournalError) -> bool:
        settles = isinstance(job.entry, Settle)
        if isinstance(error, Rejected):
            # Even a fault of the entry's own may pass: two workers can race to open one name.
            job.rejections += not (settles and error.may_pass)
            # Nobody else settles a live worker's call, so its bare charge is never given up.
            return job.rejections < MAX_REJECTIONS or (isinstance(job.entry, Settle) and job.entry.is_bare)
        return isinstance(error, Busy) or (settles and type(error) is Unavailable)

    def _finish(self, job: _Job, result: Placed | JournalError) -> None:
        del self._unfinished[job]
        self._bytes -= job.size
        entry, waiter = job.entry, job.waiter()
        if waiter and isinstance(result, Placed):
            waiter.set_result(result)
            return
        if waiter and isinstance(result, JournalError):
            waiter.set_exception(result)
        if isinstance(result, Rejected):
            logger.error("The journal could not take an entry: %s", result)
            if isinstance(entry, Settle):
                self.commit_unattended(entry.bare())
        self._retract(entry)

    def _retract(self, entry: Begin | RaiseHold | Settle) -> None:
        if retraction := entry.retraction():
            self.commit_unattended(retraction)

    def _tick(self) -> None:
        # One sweep instead of a timer for each entry. It runs here because the thread may be stuck.
        now = time.monotonic()
        for job in self._unfinished:
            if job.deadline > now:
                break
            if waiter := job.waiter():
                waiter.set_exception(Unavailable("The database did not answer in time."))
        metrics.QUEUED_BYTES.set(self._bytes)
        self._ticker = self._loop.call_later(_TICK_SECONDS, self._tick)
