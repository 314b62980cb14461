import gzip
import json
import socket
import zlib

import httpx
import pytest

from gateway.http.body import MAX_BODY_BYTES, zstd
from tests.support.server import HELLO

BODY = json.dumps({"model": "m", "messages": HELLO}).encode()
JSON = {"Content-Type": "application/json"}


def post(agent, content, headers=JSON):
    return agent.http.post("/v1/chat/completions", content=content, headers=headers)


def with_field(text):
    return BODY[:-1] + b", " + text + b"}"


def nested(levels):
    """A request whose deepest value, counting the request itself, is this many containers down."""
    return with_field(b'"x": ' + b"[" * (levels - 1) + b"]" * (levels - 1))


def status_of_headers_alone(server, *headers):
    """Send a request's head and none of the body that it announces."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        head = ["POST /t/acme/v1/chat/completions HTTP/1.1", "Host: localhost", *headers, "", ""]
        connection.sendall("\r\n".join(head).encode())
        return int(connection.recv(4096).split()[1])


REFUSED = {
    "not JSON": (b"{model", JSON, 400, "invalid_json", "line 1 column 2"),
    "empty": (b"", JSON, 400, "invalid_json", "not valid JSON"),
    "not an object": (b"[]", JSON, 400, "invalid_json", "object"),
    "not UTF-8": (with_field(b'"x": "\xff"'), JSON, 400, "invalid_json", "not valid JSON"),
    "NaN": (with_field(b'"x": NaN'), JSON, 400, "invalid_json", "not valid JSON"),
    "duplicate key": (with_field(b'"model": "other"'), JSON, 400, "invalid_json", 'duplicate key "model"'),
    "escaped duplicate": (with_field(b'"x": {"a": 1, "\\u0061": 2}'), JSON, 400, "invalid_json", "duplicate"),
    "65 deep": (nested(65), JSON, 400, "invalid_json", "64 levels"),
    "100,000 deep": (nested(100_000), JSON, 400, "invalid_json", "64 levels"),
    "a million values": (
        with_field(b'"x": [' + b"0," * 1_000_000 + b"0]"),
        JSON,
        413,
        "request_too_large",
        "values",
    ),
    "no model": (b'{"messages": [{}]}', JSON, 400, "invalid_request", '"model"'),
    "no messages": (b'{"model": "m"}', JSON, 400, "invalid_request", '"messages"'),
    "stream as text": (with_field(b'"stream": "false"'), JSON, 400, "invalid_request", '"stream"'),
    "n of zero": (with_field(b'"n": 0'), JSON, 400, "invalid_request", '"n"'),
    "endless limit": (with_field(b'"max_tokens": 1e999'), JSON, 400, "invalid_request", '"max_tokens"'),
    "unknown model": (BODY.replace(b'"m"', b'"nope"'), JSON, 404, "model_not_found", '"nope"'),
    "a form": (BODY, {"Content-Type": "text/plain"}, 415, "unsupported_media_type", "application/json"),
    "brotli": (BODY, {"Content-Encoding": "br"}, 415, "unsupported_encoding", "gzip"),
    "cut gzip": (gzip.compress(BODY)[:-9], {"Content-Encoding": "gzip"}, 400, "invalid_request", "gzip"),
    "cut zstd": (zstd.compress(BODY)[:-4], {"Content-Encoding": "zstd"}, 400, "invalid_request", "zstd"),
    "cut deflate": (
        zlib.compress(BODY)[:-4],
        {"Content-Encoding": "deflate"},
        400,
        "invalid_request",
        "deflate",
    ),
    "slash in session": (BODY, {"X-Countersign-Session": "a/b"}, 400, "invalid_session", "slash"),
    "space in session": (BODY, {"X-Countersign-Session": "a b"}, 400, "invalid_session", "visible ASCII"),
    "empty session": (BODY, {"X-Countersign-Session": ""}, 400, "invalid_session", "1 to 128"),
    "long session": (BODY, {"X-PV-Session": "a" * 129}, 400, "invalid_session", "1 to 128"),
    "repeated session": (BODY, [("X-Countersign-Session", "a")] * 2, 400, "invalid_session", "repeated"),
}
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}


@pytest.mark.parametrize(("content", "headers", "status", "code", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_request_is_refused_by_name_and_recorded(
    agent, provider, content, headers, status, code, cause
):
    reply = post(agent, content, headers)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], reply.headers["x-countersign-error"]) == (status, code, code)
    assert cause in error["message"]
    assert reply.headers["x-should-retry"] == "false"
    assert provider.received == []
    evidence = agent.evidence(reply)
    assert (evidence.receipt.model_calls, evidence.receipt.refused_calls) == (0, 1)
    assert evidence.of_type("call.refused")[0]["error"]["code"] == code


@pytest.mark.parametrize(
    ("content", "headers"),
    [(nested(64), JSON), (BODY, {}), (BODY, {"Content-Type": "Application/JSON; charset=utf-8"})],
    ids=["64 deep", "no declared type", "type with a charset"],
)
def test_a_request_within_the_limits_reaches_the_upstream_byte_for_byte(agent, provider, content, headers):
    assert post(agent, content, headers).status_code == 200
    assert provider.received[0].body == content


def test_a_body_saved_with_a_bom_reads_like_a_clean_one(agent, provider):
    assert post(agent, b"\xef\xbb\xbf" + BODY).status_code == 200
    assert provider.received[0].body == BODY


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_compressed_body_is_decoded_under_the_size_cap(agent, provider, encoding):
    compress, headers = COMPRESSORS[encoding], {"Content-Encoding": encoding}
    assert post(agent, compress(BODY), headers).status_code == 200
    assert provider.received[0].body == BODY
    assert "Content-Encoding" not in provider.received[0].headers
    bomb = post(agent, compress(BODY + b" " * MAX_BODY_BYTES), headers)
    assert (bomb.status_code, "once decompressed" in bomb.text) == (413, True)


def test_the_size_limit_is_exact_with_or_without_a_declared_length(agent):
    largest = BODY.ljust(MAX_BODY_BYTES)
    assert post(agent, largest).status_code == 200
    assert post(agent, largest + b" ").status_code == 413
    assert post(agent, iter([largest, b" "])).status_code == 413


def test_a_wrong_key_and_an_oversized_body_are_refused_before_the_body_is_read(server, agent):
    assert status_of_headers_alone(server, "Authorization: Bearer wrong", "Content-Length: 100") == 401
    too_long = f"Content-Length: {MAX_BODY_BYTES + 1}"
    assert status_of_headers_alone(server, f"Authorization: Bearer {agent.key}", too_long) == 413


@pytest.mark.parametrize("header", ["x-api-key", "x-goog-api-key"])
def test_the_key_may_come_in_other_vendors_headers(agent, provider, header):
    reply = httpx.post(f"{agent.base_url}/v1/chat/completions", content=BODY, headers={header: agent.key})
    assert reply.status_code == 200
    assert agent.key not in str(provider.received[0].headers)


def test_a_foreign_host_is_refused_except_on_probes(agent, server, provider):
    foreign = {"Host": "rebound.example"}
    reply = agent.chat(headers=foreign)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_host")
    assert provider.received == []
    assert server.http.get("/readyz", headers=foreign).status_code == 200


def test_agent_routes_offer_no_cors(agent):
    origin = {"Origin": "https://site.example", "Access-Control-Request-Method": "POST"}
    preflight = agent.http.options("/v1/chat/completions", headers=origin)
    assert (preflight.status_code, preflight.headers["allow"]) == (405, "POST")
    for reply in (preflight, agent.chat(headers=origin)):
        assert not [name for name in reply.headers if name.startswith("access-control")]


def test_a_wrong_base_url_gets_a_hint_and_no_page(agent, server):
    for reply in (agent.http.post("/chat/completions"), server.http.post("/v1/chat/completions")):
        assert reply.status_code == 404
        assert "/t/{tenant}/v1" in reply.json()["error"]["message"]
