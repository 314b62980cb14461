"""Name patterns, in which * matches any run of characters and nothing else is special."""

import re2


class Wildcard:
    def __init__(self, pattern: str) -> None:
        literals = pattern.split("*")
        self.specificity = sum(map(len, literals))
        self._regex = re2.compile(".*".join(map(re2.escape, literals)))

    def matches(self, name: str) -> bool:
        return self._regex.fullmatch(name) is not None
