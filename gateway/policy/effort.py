"""An allowance of work for looking at one request, since that runs on the event loop."""

from typing import Any


class Exhausted(Exception):
    pass


class Effort:
    """A unit is about one character under a pattern, or half a microsecond."""

    def __init__(self, units: int) -> None:
        self._left = units

    def spend(self, units: int) -> None:
        """Call it before the work. Raises Exhausted."""
        self._left -= units
        if self._left < 0:
            raise Exhausted

    def spend_on_reading(self, message: dict[str, Any]) -> None:
        """Reading a message takes time for each of its parts and calls, and next to none for its text."""
        self.spend(len(message))
        for value in message.values():
            if type(value) is list:
                self.spend(4 * len(value))
                for item in value:
                    if type(item) is dict:
                        self.spend_on_reading(item)
