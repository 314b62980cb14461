"""Writes a text out with masks in place of its matches."""

import re
from collections.abc import Iterable, Iterator

from gateway.policy.finder import MASK, Hit

_IN_STRING = re.compile(rb'"|(?P<text>(?:[^"\\]++|\\.?)++)', re.DOTALL)
_OUTSIDE = re.compile(rb'"|[\s{}\[\],:]++|(?P<bare>[^\s{}\[\],:"]++)')
# A number, true, false or null, or the beginning of one.
_SCALAR = re.compile(
    rb"-?(?:(?:0|[1-9][0-9]{0,400})(?:\.[0-9]{0,400})?(?:[eE][+-]?[0-9]{0,9})?)?"
    rb"|t(?:r(?:ue?)?)?|f(?:a(?:l(?:se?)?)?)?|n(?:u(?:ll?)?)?"
)


def masked(text: bytes, hits: Iterable[Hit]) -> bytes:
    """As plain text, whatever it is."""
    return b"".join([mask or stretch for stretch, mask in _stretches(text, hits, 0)])


class MaskWriter:
    """Takes a text whole or in parts. For as long as it reads as JSON, no mask breaks that.

    A match then keeps its quotes and punctuation, and each key or value that it touches gets the mask.
    """

    def __init__(self, is_json: bool | None = None) -> None:
        self._is_json, self._in_string = is_json, False
        # A scalar waits for its end, since a mask on any part of it makes a string of the whole.
        self._scalar = self._scalar_as_text = self._scalar_mask = b""

    def write(self, text: bytes, hits: list[Hit], start: int = 0) -> bytes:
        """The text from `start` on."""
        if self._is_json is False and not hits:
            return text[start:]
        return b"".join([self._write(*stretch) for stretch in _stretches(text, hits, start)])

    def flush(self) -> bytes:
        scalar = b'"%b"' % self._scalar_mask if self._scalar_mask else self._scalar
        self._scalar = self._scalar_as_text = self._scalar_mask = b""
        return scalar

    def _write(self, stretch: bytes, mask: bytes) -> bytes:
        if self._is_json is None and stretch.strip():
            self._is_json = stretch.lstrip().startswith((b"{", b"["))
        if not self._is_json:
            return mask or stretch
        parts, position, waiting = list[bytes](), 0, self._scalar_as_text
        while token := (_IN_STRING if self._in_string else _OUTSIDE).match(stretch, position):
            if token.lastgroup != "bare":
                parts += [self.flush(), mask if mask and token.lastgroup == "text" else token[0]]
                self._in_string ^= token[0] == b'"'
            elif _SCALAR.fullmatch(self._scalar + token[0]):
                self._scalar += token[0]
                self._scalar_as_text += mask or token[0]
                self._scalar_mask = self._scalar_mask or mask
            else:
                # It only began like JSON.
                parts = [waiting, mask] if mask else [*parts, self._scalar_as_text, stretch[position:]]
                self._is_json = False
                self.flush()
                break
            position = token.end()
        return b"".join(parts)


def _stretches(text: bytes, hits: Iterable[Hit], start: int) -> Iterator[tuple[bytes, bytes]]:
    """Each with its mask, or b"". Hits that overlap share the mask of the first."""
    mask, end = b"", start
    for match in sorted([hit.match for hit in hits], key=lambda match: (match.start, -match.end)):
        if match.end > end and (match.start >= end or not mask):
            yield text[start:end], mask
            yield text[end : match.start], b""
            start, mask = max(match.start, end), MASK % str(match.name).encode()
        end = max(end, match.end)
    yield text[start:end], mask
    yield text[end:], b""
