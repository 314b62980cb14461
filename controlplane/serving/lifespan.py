"""Starts a server process's worker, and drains it before the process ends."""

import asyncio
import gc
import signal
import time
from types import FrameType
from typing import Any

from django.conf import settings

from gateway.worker import Worker, current_worker

_LAST_SECONDS = 15


async def lifespan(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    worker = await current_worker()
    _drain_before_exit(worker)
    # What start-up built lives for good, so the collector need not walk it again and again.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    await send({"type": "lifespan.startup.complete"})
    await receive()
    # A thread that waits on a frozen database would otherwise keep the process from ending.
    signal.alarm(_LAST_SECONDS)
    await worker.stop()
    await send({"type": "lifespan.shutdown.complete"})


def _drain_before_exit(worker: Worker) -> None:
    """Delay the exit while calls finish, so that /readyz can say why. A second Ctrl-C does not wait."""
    loop = asyncio.get_running_loop()
    server_handlers: dict[int, Any] = {}

    def exit_once_idle(number: int, deadline: float) -> None:
        if worker.writer.is_idle or time.monotonic() > deadline:
            server_handlers[number](number, None)
        else:
            loop.call_later(0.05, exit_once_idle, number, deadline)

    def drain(number: int, frame: FrameType | None) -> None:
        if not worker.draining:
            worker.draining = True
            loop.call_soon_threadsafe(
                exit_once_idle, number, time.monotonic() + settings.COUNTERSIGN_DRAIN_SECONDS
            )
        elif number == signal.SIGINT:
            server_handlers[number](number, frame)

    for number in (signal.SIGINT, signal.SIGTERM):
        server_handlers[number] = signal.signal(number, drain)
