from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st

from tenants.patterns import Names, Wildcard


@settings(max_examples=500)
@given(st.text("ab.*", max_size=7), st.text("ab.*\n", max_size=7))
def test_a_wildcard_agrees_with_fnmatch(pattern, name):
    assert Wildcard(pattern).matches(name) == (name in Names([pattern])) == fnmatchcase(name, pattern)


def test_only_a_loose_set_takes_other_spellings():
    assert " bASH" in Names(["Bash"], loose=True)
    assert "bash" not in Names(["Bash"])
