import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.mcp.credentials.canonical import canonical_json

SCALARS = st.none() | st.booleans() | st.text() | st.integers() | st.floats(-1e15, 1e15)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("[1.0, -0.0, 4.50, 1e2, 2e-3, 1e-6, 1e-7, -1.5e-5]", "[1,0,4.5,100,0.002,0.000001,1e-7,-0.000015]"),
        ("[1e16, 1.5e20, 1e21, -1.25e30]", "[10000000000000000,150000000000000000000,1e+21,-1.25e+30]"),
        ("[9007199254740993, 123456789012345678901234]", "[9007199254740993,123456789012345678901234]"),
        (
            r'{"b": "\u00e9\/\u001F\n\u007f", "a": {"z": 1, "Z": []}}',
            '{"a":{"Z":[],"z":1},"b":"é/\\u001f\\n\x7f"}',
        ),
        (r'[{"\ufb33": 1.0, "\ud83d\ude00": 2, "1": 3}]', '[{"1":3,"\U0001f600":2,"\ufb33":1}]'),
    ],
)
def test_the_form_is_rfc_8785s(written, canonical):
    assert canonical_json(json.loads(written)).decode() == canonical


@given(VALUES)
def test_it_keeps_the_value_whatever_the_order_of_keys(value):
    reordered = json.loads(json.dumps(value), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    assert canonical_json(reordered) == canonical_json(value)
    assert json.loads(canonical_json(value)) == value
