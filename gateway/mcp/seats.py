"""Bounds how much of one kind a worker has in hand at once."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from gateway.refusals import Code, Refusal

# Streams that an agent holds open, and calls of its that wait for a person.
MAX_WAITING = 2000


class Seats:
    def __init__(self) -> None:
        self._taken: Counter[Hashable] = Counter()

    def take(self, room: Hashable, seats: int, what: str) -> None:
        if self._taken[room] >= seats:
            raise Refusal(Code.OVERLOADED, f"There are already {seats:,} {what}. Try again shortly.")
        self._taken[room] += 1

    def leave(self, room: Hashable) -> None:
        self._taken[room] -= 1
        if not self._taken[room]:
            del self._taken[room]

    @contextmanager
    def waiting(self, agent_id: int) -> Iterator[None]:
        room = ("agent", agent_id)
        self.take(room, MAX_WAITING, "open streams and waiting calls for this agent")
        try:
            yield
        finally:
            self.leave(room)
