import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.http.body import decode_json
from gateway.http.json_limits import has_more_values_than, is_nested_deeper_than
from gateway.llm.dialects import CHAT
from gateway.refusals import Refusal
from tests.support.strategies import JSON, json_with_keys


def depth(value):
    members = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, members), default=0) if isinstance(value, dict | list) else 0


@given(JSON, st.integers(0, 5))
def test_nesting_is_counted_exactly(document, limit):
    assert is_nested_deeper_than(limit, document) == (depth(document) > limit)


@given(st.lists(st.text(',[{"\\'), min_size=1, max_size=9))
def test_values_are_counted_whatever_their_strings_hold(texts):
    encoded = json.dumps(texts).encode()
    assert (has_more_values_than(len(texts) - 1, encoded), has_more_values_than(len(texts), encoded)) == (
        True,
        False,
    )


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d"])).map("".join))
def test_half_a_surrogate_pair_is_replaced_and_nothing_else_is(text):
    sent = json.dumps({"text": text}).encode()
    body, document, changes = decode_json(sent, b"")
    assert document["text"] == text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert (json.loads(body), bool(changes)) == (document, body != sent)


@given(st.binary(max_size=60), st.sampled_from([b"gzip", b"zstd", b"deflate"]))
def test_noise_is_refused_cleanly_under_any_encoding(noise, encoding):
    with pytest.raises(Refusal):
        decode_json(b"\x00" + noise, encoding)


REQUEST_KEYS = ["stream", "stream_options", "n", "max_tokens", "content", "type", "image_url", "url", "tools"]


@given(
    st.dictionaries(st.sampled_from(REQUEST_KEYS), json_with_keys(REQUEST_KEYS)), json_with_keys(REQUEST_KEYS)
)
def test_any_request_is_read_or_refused_cleanly(fields, message):
    body, document, _ = decode_json(json.dumps({"model": "m", "messages": [message], **fields}).encode(), b"")
    try:
        request = CHAT.read_request(document, len(body))
    except Refusal:
        return
    assert request.estimated_input_tokens > 0
    assert request.choices >= 1


def test_a_long_repeated_key_is_not_quoted_in_part():
    key = b"4242 " * 100
    with pytest.raises(Refusal, match='duplicate key "…" at line 1'):
        decode_json(b'{"%b": 1, "%b": 2}' % (key, key), b"")
