import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenants.keys import common_scopes, grants, is_scope

patterns = st.lists(st.text("ab*", max_size=4).map("tool:{}".format), max_size=3)


@pytest.mark.parametrize(
    ("held", "wanted", "granted"),
    [
        ("tool:*", "tool:github__search", True),
        ("tool:github__*", "tool:github__get_*", True),
        ("tool:github__*", "tool:*", False),
        ("tool:github__get", "tool:github__get_issue", False),
        ("tool:a.c*", "tool:abc", False),
        ("session:*", "chat:write", False),
        ("*", "session:content", True),
    ],
)
def test_a_star_matches_any_run_of_characters(held, wanted, granted):
    assert grants([held], wanted) is granted


def test_a_scope_names_something():
    assert all(map(is_scope, ["*", "chat:*", "session:*", "tool:x", "tool:x__*", "session:close"]))
    assert not any(
        map(is_scope, ["", "root", "tool:", "tools:*", "chat:read", "tool:a b", "tool:" + "x" * 300])
    )


@given(patterns, patterns, st.text("ab", max_size=5).map("tool:{}".format))
def test_narrowing_never_grants_what_either_side_lacks(first, second, tool):
    if grants(common_scopes(first, second), tool):
        assert grants(first, tool)
        assert grants(second, tool)
