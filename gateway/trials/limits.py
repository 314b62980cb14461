"""How much a trial may look at, so that its cost does not grow with the record."""

import time

MAX_SESSIONS = 1000
MAX_EVENTS = 6000
MAX_SESSION_EVENTS = 2000
MAX_EVENT_BYTES = 16 * 1024**2
MAX_CONTENT_BYTES = 16 * 1024**2
MAX_PIECE_BYTES = 512 * 1024
MAX_CPU_SECONDS = 2
MAX_SECONDS = 15

_TURN_SECONDS, _PAUSE_SECONDS = 0.002, 0.001


class Spent(Exception):
    """The trial has used up its time or its bytes."""


class Pace:
    """Relayed calls may share the process, so a trial works in short turns."""

    def __init__(self) -> None:
        self._turn_began = time.monotonic()
        self._ends, self._cpu_ends = self._turn_began + MAX_SECONDS, time.thread_time() + MAX_CPU_SECONDS

    def step(self) -> None:
        """Raises Spent."""
        now = time.monotonic()
        if now - self._turn_began > _TURN_SECONDS:
            if now > self._ends or time.thread_time() > self._cpu_ends:
                raise Spent
            time.sleep(_PAUSE_SECONDS)
            self._turn_began = time.monotonic()
