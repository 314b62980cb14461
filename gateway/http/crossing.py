"""What may cross the gateway: which headers, and no credential or address of an upstream."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote, urlsplit

from gateway.http.exchange import Header
from gateway.policy.detectors import MIN_KNOWN_SECRET_LENGTH
from tenants.snapshot import Backend

# Unknown request headers pass, so that a client's new beta header reaches its provider.
_NOT_FOR_UPSTREAM = re.compile(
    rb"""
      connection | keep-alive | te | trailer | transfer-encoding | upgrade | http2-settings | proxy-.*
    | host | expect | range | if-.* | content-.* | accept-encoding | digest
    | .*cookie.* | origin | referer | access-control-.* | sec-.*
    | .*(auth|api[-_]?key|secret|password|credential|signature|jwt).*
    | .*token | x-ms-token-.* | .*(?<!idempotency)-key
    | openai-organization | openai-project | x-goog-user-project
    | forwarded | via | x-forwarded-.* | x-real-ip | x-original-.* | x-rewrite-url | true-client-ip | cf-.*
    | x-http-method.* | x-method-override | metadata | metadata-flavor | x-amzn-.*
    | x-countersign-.* | x-pv-.*
    """,
    re.VERBOSE,
)
# Reply headers pass only by name: a tenant chooses the upstream, and the dashboard shares this origin.
_FOR_AGENT = re.compile(
    rb"""
      retry-after(-ms)? | x-should-retry | (x-)?ratelimit.* | anthropic-ratelimit-.*
    | (x-|apim-|x-ms-client-)?request-id | x-generation-id | openai-(model|processing-ms|version)
    """,
    re.VERBOSE,
)
_VISIBLE_ASCII = re.compile(rb"[\t -~]*")
_REDACTED = b"[redacted]"


@lru_cache(maxsize=1024)
def _is_for_upstream(name: bytes) -> bool:
    return not _NOT_FOR_UPSTREAM.fullmatch(name)


@lru_cache(maxsize=1024)
def _name_for_agent(name: bytes) -> bytes | None:
    return name.lower() if _FOR_AGENT.fullmatch(name.lower()) else None


def headers_for_upstream(headers: list[Header], agent_key: bytes) -> list[tuple[str, str]]:
    hop_by_hop = {
        option.strip()
        for name, value in headers
        if name == b"connection"
        for option in value.lower().split(b",")
    }
    return [
        (name.decode("latin-1"), value.decode())
        for name, value in headers
        if _is_for_upstream(name)
        and name not in hop_by_hop
        and agent_key not in value
        and _VISIBLE_ASCII.fullmatch(value)
    ]


class Scrubber:
    """Takes one backend's key and address out of what it sends back."""

    def __init__(self, backend: Backend) -> None:
        key, address = backend.api_key, urlsplit(backend.url)
        escaped = json.dumps(key)[1:-1]
        spellings = [
            text.encode() for text in {key, escaped, escaped.replace("/", "\\/"), quote(key, safe="")}
        ]
        # A short key or a host name can be part of an honest answer, so those go only from errors.
        self._in_replies = spellings if len(key) >= MIN_KNOWN_SECRET_LENGTH else []
        # A bare name such as "ollama" is also a word in its own errors, so it goes only as part of a URL.
        host = re.escape((address.hostname or "").encode())
        before = rb"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%2F))"
        patterns = (
            [host + rb"(?::\d+)?"] if b"." in host or b":" in host else [host + rb":\d+", rb"(?<=/)" + host]
        )
        patterns += map(re.escape, spellings if len(key) > 3 else [])
        self._in_errors = re.compile(rb"%b(?:%b)(?![\w-])" % (before, b"|".join(patterns)), re.IGNORECASE)

    def reply(self, data: bytes) -> bytes:
        for spelling in self._in_replies:
            data = data.replace(spelling, _REDACTED)
        return data

    def error(self, data: bytes) -> bytes:
        return self._in_errors.sub(_REDACTED, self.reply(data))

    def headers_for_agent(self, headers: Iterable[Header]) -> list[Header]:
        return [
            (passing, value)
            for name, value in headers
            if (passing := _name_for_agent(name))
            and _VISIBLE_ASCII.fullmatch(value)
            and self.error(value) == value
        ]


scrubber_for = lru_cache(maxsize=4096)(Scrubber)
