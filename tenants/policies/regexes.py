"""Checks the RE2 patterns that tenants write, and derives from a pattern the two that scanning needs."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import re2

MAX_PATTERN_LENGTH = 1000
# In RE2's instructions. It bounds the work for each byte where RE2 cannot use its fast automaton.
MAX_PROGRAM_SIZE = 10_000
_TOO_COMPLEX = "is too complex. Lower its repeat counts, or use + in their place"

# Splits a pattern that RE2 has accepted.
_TOKEN = re.compile(
    r"""
      \\Q(?P<quoted>.*?)(?:\\E|\Z)
    | (?P<group>\((?:\?P?<[^>]*>|(?!\?)))
    | (?P<syntax>\(\?[a-zA-Z-]*[:)]|[)|*+?]|\{(?:0|[1-9][0-9]{0,8})(?:,(?:0|[1-9][0-9]{0,8})?)?\})
    | (?P<anchor>[$^]|\\[Az])
    | (?P<boundary>\\[bB])
    | (?P<character>
          \[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*\]
        | \\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)
        | .
      )
    """,
    re.VERBOSE | re.DOTALL,
)


def compile_pattern(pattern: str, max_memory: int = 8 * 1024**2) -> Any:
    """For searching UTF-8 bytes. Raises re2.error."""
    options = re2.Options()
    options.never_capture, options.log_errors, options.max_mem = True, False, max_memory
    return re2.compile(pattern.encode(errors="surrogatepass"), options)


def pattern_fault(pattern: str) -> str | None:
    """What is wrong with a pattern, as the rest of a sentence about it."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        return f"is over {MAX_PATTERN_LENGTH:,} characters long"
    try:
        if compile_pattern(pattern).programsize > MAX_PROGRAM_SIZE:
            return _TOO_COMPLEX
        compile_pattern(beginnings(pattern))
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:200]
        if "too large" in cause:
            return _TOO_COMPLEX
        return f"is not valid RE2, which has no look-around or back-references ({cause})"
    if ("character", r"\C") in _tokens(pattern):
        return r"uses \C, which can match half a character"
    if _has_boundary_at_other_letter(pattern):
        return r"has \b beside a letter outside ASCII, where RE2 sees no word's edge. Leave that \b out"
    if compile_pattern(_rewrite(pattern, lambda kind, text: text if kind == "character" else "(?:)")).match(
        b""
    ):
        return "can match the empty string, so it would match everywhere"
    return None


def unanchored(pattern: str) -> str:
    """Matches wherever `pattern` matches some part of a text that is searched on its own."""
    return _rewrite(pattern, lambda kind, text: "(?:)" if kind == "anchor" else text)


def beginnings(pattern: str) -> str:
    """At the end of a text, matches what more text could turn into a match of `pattern`, or a longer one."""
    return _rewrite(pattern, lambda _, text: rf"(?:{text}|\z)")


def is_lazy(pattern: str) -> bool:
    """Whether it has a repeat that stops as early as it can, such as `.*?`."""
    return any(
        first[0] == "syntax" and first[1][0] in "*+?{" and second == ("syntax", "?")
        for first, second in pairwise(_tokens(pattern))
    )


def _has_boundary_at_other_letter(pattern: str) -> bool:
    texts = [text for kind, text in _tokens(pattern) if kind != "syntax" or text == "|"]
    return any(
        r"\b" in pair and any(text.isalpha() and not text.isascii() for text in pair)
        for pair in pairwise(texts)
    )


def _rewrite(pattern: str, replace: Callable[[str, str], str]) -> str:
    parts = [text if kind == "syntax" else replace(kind, text) for kind, text in _tokens(pattern)]
    return f"(?:{''.join(parts)})"


def _tokens(pattern: str) -> Iterator[tuple[str, str]]:
    for token in _TOKEN.finditer(pattern):
        if token.lastgroup == "quoted":
            yield from (("character", rf"\x{{{ord(character):x}}}") for character in token["quoted"])
        elif token.lastgroup == "group":
            yield "syntax", "(?:"
        else:
            yield str(token.lastgroup), token[0]
