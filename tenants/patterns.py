"""Name patterns, in which * matches any run of characters and nothing else is special."""

from collections.abc import Iterable
from functools import lru_cache


class Wildcard:
    def __init__(self, pattern: str) -> None:
        self._first, *self._rest = literals = pattern.split("*")
        self.specificity = sum(map(len, literals))

    def matches(self, name: str) -> bool:
        if not self._rest:
            return name == self._first
        *middle, last = self._rest
        if len(name) < self.specificity or not name.startswith(self._first) or not name.endswith(last):
            return False
        # The earliest place for each literal leaves the most room for the next, so nothing is tried twice.
        position, end = len(self._first), len(name) - len(last)
        for literal in middle:
            position = name.find(literal, position, end)
            if position < 0:
                return False
            position += len(literal)
        return True


class Names:
    """The names that match any of some patterns.

    A `loose` set ignores case and outer spaces, as some providers and agents do. It is for lists that
    restrict, which another spelling must not get round.
    """

    def __init__(self, patterns: Iterable[str], *, loose: bool = False) -> None:
        self._loose = loose
        spelled = set(map(self._spell, patterns))
        self._exact = {pattern for pattern in spelled if "*" not in pattern}
        self._wildcards = list(map(Wildcard, spelled - self._exact))

    def __contains__(self, name: str) -> bool:
        name = self._spell(name)
        return name in self._exact or any(wildcard.matches(name) for wildcard in self._wildcards)

    def _spell(self, name: str) -> str:
        return name.strip().casefold() if self._loose else name


@lru_cache(maxsize=4096)
def loose_names(*patterns: str) -> Names:
    return Names(patterns, loose=True)
