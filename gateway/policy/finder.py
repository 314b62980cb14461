"""Runs detectors over a text, whole or still arriving."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import re2

from gateway.policy.escapes import Readings, without_unfinished_escape
from tenants.policies.regexes import beginnings, compile_pattern, unanchored

# How far a detector may look behind and beyond what its shapes match.
LOOK_BEHIND, LOOK_AHEAD = 80, 2
# As a number, which `in` finds several times as fast as it does a bytes object.
_BACKSLASH = ord("\\")
_MASK_START = b"[redacted:"
MASK = _MASK_START + b"%b]"


class Match(NamedTuple):
    # What to mask, and the name in its mask. The name is None if a closer look cleared the match.
    start: int
    end: int
    name: str | None
    # All that was matched, such as an assignment around its value.
    outer_start: int
    outer_end: int


@dataclass(frozen=True, slots=True, eq=False)
class Detector:
    # Completes "found …".
    finds: str
    # The names that its masks can have.
    names: tuple[str, ...]
    # An RE2 pattern that matches wherever `search` finds something.
    shapes: str
    search: Callable[[bytes, int], Iterable[Match]]
    # It is shown a value with its field's name in front, which is what marks {"password": "…"}.
    reads_field_names: bool = False
    # It would misread an escape: `\n@app.route` looks like an address.
    reads_plain_text_only: bool = False
    is_built_in: bool = True
    # Where its first unfinished match begins, if its shapes alone would keep a finished one open.
    find_opening: Callable[[bytes, int], int] | None = None


class Hit(NamedTuple):
    match: Match
    detector: Detector


class Finder:
    """Passes over the masks of its own detectors and of `other_names`, so a masked text stays as it is."""

    def __init__(self, detectors: Iterable[Detector], other_names: Iterable[str] = ()) -> None:
        self._detectors = tuple(detectors)
        names = {*other_names, *(name for detector in self._detectors for name in detector.names)}
        self._mask_shapes = rf"\[redacted:(?:{'|'.join(map(re2.escape, sorted(names)))})\]"

    def suspects(self, document: bytes) -> bool:
        """One quick pass over all the values of an encoded JSON document. It errs towards yes."""
        if _BACKSLASH in document:
            try:
                document = document.decode("unicode_escape").encode("latin-1")
            except UnicodeError:
                return True
            if _BACKSLASH in document:
                return any(map(self._may_match, Readings(document).layers))
        return self._may_match(document)

    def find(self, text: bytes, field: str = "", start: int = 0) -> list[Hit]:
        label = f'{field}: "'.encode(errors="replace") if field else b""
        if self._is_plainly_clean(label + text):
            return []
        return _real(self._hits(Readings(text), start, label))

    def find_settled(self, text: bytes, start: int) -> tuple[list[Hit], int]:
        """The hits from `start` that no further text can change, and the offset up to which that holds."""
        if self._is_plainly_clean(text):
            return [], min([find_opening(text, start) for find_opening in self._opening_finders])
        readings = Readings(without_unfinished_escape(text))
        length = settled = len(readings.layers[0])
        for number, layer in enumerate(readings.layers):
            for find_opening in self._opening_finders:
                opening = find_opening(layer, readings.in_layer(number, start))
                settled = min(settled, readings.in_text(number, opening))
        hits = self._hits(readings, start, b"")
        for match in sorted([hit.match for hit in hits], key=lambda match: -match.outer_start):
            plain_after = len(readings.layers[-1]) - readings.in_layer(len(readings.layers), match.outer_end)
            if match.outer_end > settled or plain_after < LOOK_AHEAD:
                settled = min(settled, match.outer_start)
        settled = max(min(settled, length), start)
        return _real([hit for hit in hits if hit.match.outer_start < settled]), settled

    def _is_plainly_clean(self, text: bytes) -> bool:
        return _BACKSLASH not in text and not self._may_match(text)

    def _may_match(self, text: bytes) -> bool:
        for regex in self._hints:  # noqa: SIM110 (every call passes here, and a generator costs more)
            if regex.search(text):
                return True
        return False

    def _hits(self, readings: Readings, start: int, label: bytes) -> list[Hit]:
        hits: list[Hit] = []
        for number, layer in enumerate(readings.layers):
            if self._may_match(label + layer):
                hits += self._hits_in_layer(readings, number, readings.in_layer(number, start), label)
        text = readings.layers[0]
        if not hits or _MASK_START not in text:
            return hits
        masks = [(0, 0), *(mask.span() for mask in self._masks.finditer(text))]
        return [
            hit
            for hit in hits
            if masks[bisect_right(masks, (hit.match.start, len(text))) - 1][1] < hit.match.end
        ]

    def _hits_in_layer(self, readings: Readings, number: int, start: int, label: bytes) -> Iterator[Hit]:
        for detector in self._detectors:
            if detector.reads_plain_text_only and number < len(readings.layers) - 1:
                continue
            before = label if detector.reads_field_names else b""
            is_in_place = not before and len(readings.layers) == 1 and readings.layers[0].isascii()
            for match in detector.search(before + readings.layers[number], start):
                if match.end > len(before):
                    yield Hit(
                        match if is_in_place else _placed(match, readings, number, len(before)), detector
                    )

    @cached_property
    def _hints(self) -> list[Any]:
        return _any_of([unanchored(detector.shapes) for detector in self._detectors])

    @cached_property
    def _opening_finders(self) -> list[Callable[[bytes, int], int]]:
        finders = [detector.find_opening for detector in self._detectors if detector.find_opening]
        others = [detector for detector in self._detectors if not detector.find_opening]
        built_in = tuple(beginnings(detector.shapes) for detector in others if detector.is_built_in)
        own = [self._mask_shapes, *(detector.shapes for detector in others if not detector.is_built_in)]
        regexes = [*_shared_beginnings(built_in), *_any_of(list(map(beginnings, own)), r"\z")]
        return [*finders, *(partial(_start_of_match, regex) for regex in regexes)]

    @cached_property
    def _masks(self) -> Any:
        return compile_pattern(self._mask_shapes)


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def as_str(text: bytes) -> str:
    return text.decode(errors="surrogatepass")


def _real(hits: list[Hit]) -> list[Hit]:
    return [hit for hit in hits if hit.match.name]


def _placed(match: Match, readings: Readings, layer: int, shift: int) -> Match:
    def place(offset: int, round_up: bool) -> int:
        return readings.in_text(layer, max(offset - shift, 0), round_up=round_up)

    start, end = place(match.start, False), place(match.end, True)
    return Match(
        start,
        end,
        match.name,
        start if match.outer_start == match.start else place(match.outer_start, False),
        end if match.outer_end == match.end else place(match.outer_end, True),
    )


def _start_of_match(regex: Any, text: bytes, position: int) -> int:
    return int(regex.search(text, position).start())


@lru_cache(maxsize=64)
def _shared_beginnings(patterns: tuple[str, ...]) -> list[Any]:
    """RE2 builds this automaton as it goes, and it grows large, so all tenants share it."""
    return [compile_pattern(rf"(?:{'|'.join(sorted(patterns))})\z", 96 * 1024**2)] if patterns else []


def _any_of(patterns: Sequence[str], ending: str = "") -> list[Any]:
    """As few regexes as RE2's limit on size allows."""
    try:
        return [compile_pattern(f"(?:{'|'.join(patterns)}){ending}")]
    except re2.error:
        if len(patterns) == 1:
            raise
    middle = len(patterns) // 2
    return _any_of(patterns[:middle], ending) + _any_of(patterns[middle:], ending)
