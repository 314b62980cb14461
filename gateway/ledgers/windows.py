"""A rate's sliding window.

Spending is kept in 60 slots, and a slot leaves the window only when its last moment has. So no stretch of
the window's length ever exceeds the cap, and a call is at most a sixtieth of the window late.
"""

from math import ceil

import msgspec

SLOTS = 60

_decode = msgspec.msgpack.Decoder(list[tuple[float, int]]).decode


class Window:
    __slots__ = ("_expiry", "_now", "_slots", "used")

    def __init__(self, stored: bytes, seconds: int, now: float) -> None:
        self._now = now
        self._expiry = (now * SLOTS // seconds + 1) * seconds / SLOTS + seconds
        # When each slot leaves the window, and its amount, oldest first.
        self._slots = [slot for slot in _decode(stored) if slot[0] > now] if stored else []
        self.used = sum([amount for _, amount in self._slots])

    def add(self, amount: int) -> None:
        slots = self._slots
        self.used += amount
        if slots and slots[-1][0] >= self._expiry:
            slots[-1] = slots[-1][0], slots[-1][1] + amount
        else:
            slots.append((self._expiry, amount))

    def seconds_until_at_most(self, amount: int) -> int:
        used, free_at = self.used, self._now
        for expiry, leaving in self._slots:
            if used <= amount:
                break
            used, free_at = used - leaving, expiry
        return max(1, ceil(free_at - self._now))

    def stored(self) -> bytes:
        return msgspec.msgpack.encode(self._slots)


def window_of(period: str, stored: bytes, now: float) -> Window | None:
    """The window of a ledger whose period is a rate's, such as "60s"."""
    return Window(stored, int(period[:-1]), now) if period.endswith("s") else None
