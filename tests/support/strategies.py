from hypothesis import strategies as st

_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)


def _json(keys, texts):
    return st.recursive(
        _SCALARS | texts,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
        max_leaves=12,
    )


JSON = _json(st.text(max_size=3), st.text(max_size=5))


def json_with_keys(names):
    """JSON made of a protocol's own words in arbitrary shapes."""
    return _json(st.sampled_from(names), st.sampled_from(["", *names]))
