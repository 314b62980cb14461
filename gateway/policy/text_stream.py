"""Screens a text that arrives in parts, holding back only what could still become a match."""

import re
from collections.abc import Callable

from gateway.policy.escapes import Readings
from gateway.policy.finder import LOOK_BEHIND, Finder, Hit, as_bytes, as_str
from gateway.policy.masks import MaskWriter

# A longer hold is scanned again only once it has grown by a quarter, which keeps the cost linear.
_LONG_HOLD_BYTES = 1024
_SENTENCE_END = re.compile(rb"[.!?:\n]\s*\Z")


class TextStream:
    """What it gives out adds up to the masked form of the whole text. `on_hits` may raise to stop it."""

    def __init__(self, finder: Finder, on_hits: Callable[[list[Hit]], None]) -> None:
        self._finder, self._on_hits = finder, on_hits
        self._text, self._writer = bytearray(), MaskWriter()
        # Offsets into the text. What lies before both is kept only as context.
        self._settled = self._given = 0
        self._scan_at = 0
        self.has_masked = False

    def feed(self, part: str) -> str:
        self._text += as_bytes(part)
        if len(self._text) < self._scan_at:
            return ""
        text = bytes(self._text)
        hits, self._settled = self._finder.find_settled(text, self._settled)
        given = self._give(text[: self._settled], hits)
        if self._settled > 3 * LOOK_BEHIND:
            self._forget(text)
        self._scan_at = len(self._text) * 5 // 4 if len(self._text) > _LONG_HOLD_BYTES else 0
        return given

    def pause(self) -> str:
        """The model has turned to something else. A finished sentence need not wait for the reply's end."""
        return self.flush() if _SENTENCE_END.search(self._text[-8:]) and not self._scan_at else ""

    def flush(self) -> str:
        """All that is held. If more text does follow, the rest of a match that began here is still caught."""
        text = bytes(self._text)
        hits = self._finder.find(text, start=self._settled) if len(text) > self._given else []
        return self._give(text, hits) + as_str(self._writer.flush())

    def _give(self, text: bytes, hits: list[Hit]) -> str:
        if hits:
            self._on_hits(hits)
            self.has_masked = True
        start, self._given = self._given, max(self._given, len(text))
        return as_str(self._writer.write(text, hits, start))

    def _forget(self, text: bytes) -> None:
        readings = Readings(text[: self._settled])
        count = readings.in_text(len(readings.layers) - 1, max(len(readings.layers[-1]) - LOOK_BEHIND, 0))
        del self._text[:count]
        self._settled -= count
        self._given -= count
