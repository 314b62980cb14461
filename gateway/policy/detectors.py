"""The detectors that a tenant can have, and the scanner that keeps what they find out of storage."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import re2

from gateway.policy.credentials import CREDENTIALS, compile_for_bytes
from gateway.policy.finder import MASK, Detector, Finder, Match, as_bytes, as_str
from gateway.policy.json_text import edit_scalars, is_json
from gateway.policy.masks import masked
from gateway.policy.personal_data import PERSONAL_DATA
from tenants.policies.regexes import beginnings, compile_pattern, is_lazy

# A shorter key, such as a local server's "EMPTY", is also an ordinary word.
MIN_KNOWN_SECRET_LENGTH = 12
BUILT_IN = {"credentials": CREDENTIALS, **PERSONAL_DATA}

# One search is linear, but a pattern such as `a(.*z)?` reads to the text's end for each of its matches.
_SEARCH_SECONDS, _SECONDS_PER_MATCH, _MATCHES_PER_CHECK = 1.0, 50e-6, 64
# No encoder escapes a letter, a digit or a hyphen, unless it has something to hide.
_NEEDLESS_ESCAPE = r"\\u00(?:2[dD]|3[0-9]|[46][1-9a-fA-F]|[57][0-9aAfF])"
_WORD = re.compile(rb"[\w\x80-\xff]")


@lru_cache(maxsize=4096)
def pattern_detector(name: str, pattern: str, finds: str = "") -> Detector:
    regex = compile_pattern(pattern)

    def search(text: bytes, position: int) -> Iterator[Match]:
        return (Match(*span, name, *span) for span in _spans(regex, text, position))

    return Detector(
        finds or f'a match of the pattern "{name}"',
        (name,),
        pattern,
        search,
        is_built_in=False,
        find_opening=partial(_opening, compile_pattern(beginnings(pattern))) if is_lazy(pattern) else None,
    )


def _spans(regex: Any, text: bytes, position: int) -> Iterator[tuple[int, int]]:
    """If they take too long to find, the rest of the text counts as one."""
    deadline = None
    for count, found in enumerate(regex.finditer(text, position), 1):
        if count % _MATCHES_PER_CHECK == 0:
            deadline = deadline or time.thread_time() + _SEARCH_SECONDS
            if time.thread_time() > deadline + count * _SECONDS_PER_MATCH:
                yield found.start(), len(text)
                return
        yield found.span()


def _opening(regex: Any, text: bytes, position: int) -> int:
    return next(start for start, end in _spans(regex, text, position) if end == len(text))


def known_secret_detectors(secrets: Iterable[str]) -> list[Detector]:
    known = sorted(secret for secret in secrets if len(secret) >= MIN_KNOWN_SECRET_LENGTH)
    return [pattern_detector("backend_key", re2.escape(secret), CREDENTIALS.finds) for secret in known]


class CredentialScanner:
    """Knows common credentials, the exact text of one tenant's own, and what its guardrails look for."""

    def __init__(self, known_secrets: Iterable[str] = (), guarded: Sequence[Detector] = ()) -> None:
        always = [*known_secret_detectors(known_secrets), CREDENTIALS]
        self._finder = Finder(dict.fromkeys([*always, *guarded]))
        self._is_guarded = bool(guarded)
        # These patterns allow for escapes themselves, so a document need not be unescaped for them.
        shapes = "|".join([_NEEDLESS_ESCAPE, *(detector.shapes for detector in always)])
        self._credentials = compile_for_bytes(shapes, capture=False)

    def finds_any(self, text: bytes) -> bool:
        """One quick pass over encoded JSON, which errs towards yes."""
        return self._finder.suspects(text) if self._is_guarded else self._credentials.search(text) is not None

    def redact(self, text: str, field: str = "") -> str:
        # A guardrail looks at each value of a tool's arguments on its own, where `^` and `$` can match.
        if self._is_guarded and is_json(text):
            text = edit_scalars(text, self._redact_text, self._finder.suspects)
        return self._redact_text(text, field)

    def without_open_end(self, text: str) -> str:
        """A text that broke off may end in half a match, which `redact` would not know for one."""
        if not self._is_guarded:
            return text
        data = as_bytes(text)
        opening = _WORD.search(data, self._finder.find_settled(data, 0)[1])
        return as_str(data[: opening.start()] + MASK % b"unfinished") if opening else text

    def _redact_text(self, text: str, field: str) -> str:
        data = as_bytes(text)
        hits = self._finder.find(data, field)
        return as_str(masked(data, hits)) if hits else text


@lru_cache(maxsize=4096)
def redact_name(scanner: CredentialScanner, name: str) -> str:
    """For short texts that recur, such as a model's name, in whose place a client may send its key."""
    return scanner.redact(name)
