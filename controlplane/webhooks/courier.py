"""Sends on an event loop of its own, so that no task, and no other webhook, waits for a slow endpoint."""

import asyncio
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from controlplane.webhooks.sending import attempt
from controlplane.webhooks.turns import Turn, advance, take_turns
from gateway import threads

# Webhooks that one process sends to at once.
MAX_TURNS = 256
# Then a busy webhook queues again behind the others.
_SHARE_SECONDS = 20


class Courier:
    def __init__(self) -> None:
        self._turns: list[Future[None]] = []
        self._loop = asyncio.new_event_loop()
        # Names are resolved on these threads, and one look-up that hangs must not hold up the next.
        self._loop.set_default_executor(ThreadPoolExecutor(MAX_TURNS, "webhook-dns"))
        threading.Thread(target=self._loop.run_forever, name="webhooks", daemon=True).start()

    def start_due(self) -> list[Future[None]]:
        """Returns at once, with the turns that it began."""
        self._turns = [turn for turn in self._turns if not turn.done()]
        due = take_turns(MAX_TURNS - len(self._turns))
        begun = [asyncio.run_coroutine_threadsafe(_deliver(turn), self._loop) for turn in due]
        self._turns += begun
        return begun


def courier() -> Courier:
    """This process's own, since threads do not survive a fork."""
    return _courier_of(os.getpid())


@cache
def _courier_of(process: int) -> Courier:
    return Courier()


async def _deliver(turn: Turn) -> None:
    with threads.surviving("Sending to a webhook"):
        outcome, deadline = None, time.monotonic() + _SHARE_SECONDS
        while message := await threads.run(advance, turn, outcome, time.monotonic() < deadline):
            outcome = await attempt(message)
