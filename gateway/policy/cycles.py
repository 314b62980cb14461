"""Finds a loop in a history of steps, or in a session that sends the same requests again."""

import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from gateway.policy.effort import Effort, Exhausted
from gateway.policy.names import MAX_NAME
from gateway.policy.steps import Step, are_a_batch
from tenants.patterns import Names

LONGEST_CYCLE = 4
_LENGTHS = range(1, LONGEST_CYCLE + 1)


class History:
    """Two steps are compared once, however many policies ask."""

    def __init__(self, newest_first: Iterator[Step], effort: Effort) -> None:
        self._unread, self._effort = newest_first, effort
        self._steps: list[Step] = []
        # For each length of cycle, how many of the latest steps are known to follow it.
        self._following = {length: length for length in _LENGTHS}
        self._broken: set[int] = set()

    def cycle(self, repeats: int) -> Sequence[Step]:
        """The steps that it ends by going round `repeats` times. None of them if it does not."""
        with suppress(Exhausted):
            for length in _LENGTHS:
                if self._goes_round(length, repeats):
                    return self._steps[:length]
        return ()

    def _goes_round(self, length: int, repeats: int) -> bool:
        steps, span = self._steps, length * repeats
        for back in range(self._following[length], span):
            if length in self._broken or not (
                self._reaches(back + 1) and steps[back % length].is_like(steps[back])
            ):
                self._broken.add(length)
                return False
            self._following[length] = back + 1
        return not any(are_a_batch(steps[place:span:length], self._effort) for place in range(length))

    def _reaches(self, count: int) -> bool:
        if count > len(self._steps):
            self._steps += islice(self._unread, count - len(self._steps))
        return count <= len(self._steps)


def is_spared(step: Step, ignored: Names) -> bool:
    return step.is_patient or any(tool[:MAX_NAME] in ignored for tool in set(step.tools))


class Trail:
    """A session's latest requests and their answers, as hashes."""

    __slots__ = ("answered_at", "exchanges")

    def __init__(self) -> None:
        self.exchanges: list[tuple[int, int]] = []
        self.answered_at = 0.0

    def goes_round_again(self, request: int, repeats: int) -> bool:
        for length in _LENGTHS:
            if len(self.exchanges) < length * repeats:
                break
            if self.exchanges[-length][0] == request and (
                self.exchanges[-length * repeats :] == self.exchanges[-length:] * repeats
            ):
                return True
        return False


class Trails:
    """The trails of the sessions that this worker has answered lately."""

    MAX_SESSIONS = 10_000
    # An agent that pauses for this long between calls runs on a schedule.
    FORGET_SECONDS = 60

    def __init__(self) -> None:
        self._trails: OrderedDict[Hashable, Trail] = OrderedDict()

    def now(self) -> float:
        return time.monotonic()

    def of(self, session: Hashable) -> Trail:
        trail = self._trails.get(session)
        return trail if trail and self.now() - trail.answered_at < self.FORGET_SECONDS else Trail()

    def extend(self, session: Hashable, trail: Trail, exchange: tuple[int, int], repeats: int) -> None:
        # Only what may be part of a cycle is kept, so a session that makes progress takes little room.
        kept = LONGEST_CYCLE * (repeats if exchange in trail.exchanges[-LONGEST_CYCLE:] else 1)
        trail.exchanges = [*trail.exchanges, exchange][-kept:]
        trail.answered_at = self.now()
        self._trails[session] = trail
        self._trails.move_to_end(session)
        if len(self._trails) > self.MAX_SESSIONS:
            self._trails.popitem(last=False)
