"""Reading and redacting what a backend sends."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.mcp.upstream.messages import MAX_DEPTH, Malformed, read_message
from gateway.mcp.upstream.redaction import Redactor
from gateway.mcp.wire import Reply

URL = "https://tools.example/s/private-path/mcp"
TEXT = st.text('ab"\\/[]{}u0é\n', max_size=8)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
SECRETS = st.text('k3+/"\\<-', min_size=4, max_size=8).map(lambda marks: f"nQZ{marks}ZQ")


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


@given(VALUES, st.integers(MAX_DEPTH - 6, MAX_DEPTH))
def test_a_result_comes_out_as_it_went_in_unless_it_is_too_deep(value, levels):
    for _ in range(levels):
        value = {"[": value}
    text = json.dumps({"id": 1, "result": value}).encode()
    if depth(value) < MAX_DEPTH:
        assert read_message(text).reply_to(1) == Reply(json.dumps(value).encode())
    else:
        with pytest.raises(Malformed, match="nested"):
            read_message(text)


@given(st.binary(max_size=20) | VALUES.map(lambda value: json.dumps({"id": 1, "error": value}).encode()))
def test_any_bytes_are_a_reply_or_malformed(text):
    try:
        reply = read_message(text).reply_to(1)
    except Malformed:
        return
    assert reply is None or isinstance(json.loads(reply.text), dict)


def test_half_a_surrogate_pair_is_replaced():
    reply = read_message(rb'{"id":1,"result":{"a":"\ud83d\ude00 \\ud83d \ud83d"}}').reply_to(1)
    assert json.loads(reply.text) == {"a": "😀 \\ud83d \ufffd"}


def fussy_json(value):
    return json.dumps(value).replace("/", "\\/").replace("+", "\\u002B").replace("<", "\\u003c")


@given(
    SECRETS, TEXT, st.sampled_from([json.dumps, fussy_json]), st.sampled_from([str, json.dumps, fussy_json])
)
def test_a_secret_goes_however_it_is_escaped_and_the_rest_stays(secret, before, outer, inner):
    redactor = Redactor(URL, (secret.encode(),))
    text = outer({"text": inner(before + secret), "link": quote(secret, safe=""), "kept": before})
    cleaned = json.loads(redactor.reply(Reply(text.encode())).text)
    assert "QZ" not in cleaned["text"]
    assert (cleaned["link"], cleaned["kept"]) == ("[redacted]", before)
    harmless = Reply(outer({"text": inner(before)}).encode())
    assert redactor.reply(harmless) is harmless


def test_addresses_and_short_secrets_go_only_from_errors():
    redactor, words = Redactor(URL, (b"test",)), f"test testing {URL} tools.example:443"
    result = Reply(json.dumps({"text": words}).encode())
    assert redactor.reply(result) is result
    error = redactor.reply(Reply(json.dumps({"code": 1, "message": words}).encode(), is_error=True))
    assert json.loads(error.text)["message"] == "[redacted] testing [redacted] [redacted]"
    visit = Reply(b'{"code":-32042,"data":{"url":"https://tools.example/connect"}}', is_error=True)
    assert redactor.reply(visit) is visit


def test_a_key_in_the_urls_path_goes_from_errors():
    key = "k3y" * 8
    reply = Reply(json.dumps({"message": f"Cannot POST /s/{key}/mcp: {key} on /mcp"}).encode(), is_error=True)
    cleaned = Redactor(f"https://tools.example/s/{key}/mcp", ()).reply(reply)
    assert json.loads(cleaned.text)["message"] == "Cannot POST [redacted]: [redacted] on /mcp"
