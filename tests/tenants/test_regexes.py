import msgspec
import pytest
import re2
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tenants.policies.kinds import read_spec
from tenants.policies.regexes import beginnings, compile_pattern, unanchored

PIECES = [
    *"ab1é .^$|*+?(){}[]-,",
    *(
        r"\b",
        r"\B",
        r"\A",
        r"\z",
        r"\d",
        r"\pL",
        r"\p{Lu}",
        r"\x61",
        r"\x{e9}",
        r"\141",
        r"\.",
        r"\Qa.\E",
        r"\Q(",
    ),
    *(
        "(?:",
        "(?i)",
        "(?m)",
        "(?s:",
        "(?P<n>",
        "{2}",
        "{1,2}",
        "{01}",
        "[^a]",
        "[]a]",
        "[[:alpha:]]",
        r"[a\]]",
    ),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5), st.text("aAb1é .(]{}0\n", max_size=8))
def test_derived_patterns_match_every_match_and_every_beginning_of_one(pieces, text):
    pattern = "".join(pieces)
    try:
        regex = compile_pattern(pattern)
    except re2.error:
        assume(False)
    partial = compile_pattern(beginnings(pattern) + r"\z")
    if found := regex.search(text.encode()):
        assert compile_pattern(unanchored(pattern)).search(f'"{text}"'.encode())
        for length in range(len(text) + 1):
            if found.start() <= len(prefix := text[:length].encode()) <= found.end():
                assert partial.search(prefix).start() <= found.start()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({}, "looks for nothing"),
        ({"detectors": ["email"], "where": []}, "names no place"),
        ({"patterns": {"x": "(a"}}, r'"x".*not valid RE2.*missing \)'),
        ({"patterns": {"x": "a(?=b)"}}, "look-around"),
        ({"patterns": {"x": r"(a)\1"}}, "back-references"),
        ({"patterns": {"x": ""}}, "empty string"),
        ({"patterns": {"x": "a|b*"}}, "empty string"),
        ({"patterns": {"x": r"\b"}}, "empty string"),
        ({"patterns": {"x": r"a\C"}}, "half a character"),
        ({"patterns": {"x": r"\b(?:Иван)"}}, "letter outside ASCII"),
        ({"patterns": {"x": r"\bZoë\b"}}, "letter outside ASCII"),
        ({"patterns": {"x": "a" * 1001}}, "over 1,000 characters"),
        ({"patterns": {"x": r"\pL{50}"}}, "too complex"),
        ({"patterns": {"x": r"\pL{999}"}}, "too complex"),
    ],
)
def test_a_bad_guardrail_is_refused_with_the_cause(spec, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        read_spec("guardrail", spec)
