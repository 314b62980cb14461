"""Reads a text as it would be with its JSON escapes undone, and maps offsets between the two."""

import json
import re
from bisect import bisect_right
from functools import cached_property, lru_cache

import re2

# A tool's result is often JSON, and one of its strings may hold JSON again.
_MAX_LAYERS = 3
_ESCAPE = re.compile(rb'\\(?:["\\/bfnrt]|u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4})')
_UNFINISHED = re2.compile(rb"(?:\\+u(?i:d[89ab][0-9a-f]{2}))?(?:\\+(?:u[0-9a-fA-F]{0,3})?)?\z")


class Readings:
    """`layers[0]` is the text itself, and each further one has one more round of escapes undone."""

    def __init__(self, text: bytes) -> None:
        self.layers = [text]
        while b"\\" in text and len(self.layers) <= _MAX_LAYERS:
            text, count = _ESCAPE.subn(lambda escape: _meaning(escape[0]), text)
            if not count:
                break
            self.layers.append(text)

    def in_layer(self, layer: int, offset: int) -> int:
        """Where an offset of the text itself lies in a layer."""
        for outer, inner in self._borders[:layer]:
            offset = _translate(offset, outer, inner, False)
        return offset

    def in_text(self, layer: int, offset: int, *, round_up: bool = False) -> int:
        """Where a layer's offset lies in the text itself, never inside an escape or a character."""
        for outer, inner in self._borders[layer:]:
            offset = _translate(offset, outer, inner, round_up)
        plain = self.layers[-1]
        while 0 < offset < len(plain) and plain[offset] & 0xC0 == 0x80:
            offset += 1 if round_up else -1
        for outer, inner in reversed(self._borders):
            offset = _translate(offset, inner, outer, round_up)
        return offset

    @cached_property
    def _borders(self) -> list[tuple[list[int], list[int]]]:
        """For each layer but the last: where its escapes start and end, there and in the next."""
        borders = []
        for layer in self.layers[:-1]:
            outer, inner, saved = [0, 0], [0, 0], 0
            for escape in _ESCAPE.finditer(layer):
                start, end = escape.span()
                size = len(_meaning(escape[0]))
                outer += (start, end)
                inner += (start - saved, start - saved + size)
                saved += end - start - size
            borders.append((outer, inner))
        return borders


def without_unfinished_escape(text: bytes) -> bytes:
    return text[: _UNFINISHED.search(text).start()] if b"\\" in text else text


def _translate(offset: int, source: list[int], target: list[int], round_up: bool) -> int:
    after = bisect_right(source, offset)
    if after % 2 and offset > source[after - 1]:
        return target[after if round_up else after - 1]
    return target[after - 1] + offset - source[after - 1]


@lru_cache(maxsize=8192)
def _meaning(escape: bytes) -> bytes:
    character: str = json.loads(b'"%b"' % escape)
    return character.encode(errors="surrogatepass")
