"""Takes what only the gateway may know out of what a backend sends. No I/O."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from gateway.mcp.upstream.messages import read_object
from gateway.mcp.wire import Json, Reply

# A shorter secret can be part of an honest answer, so it goes only from errors, and only as a whole word.
MIN_SECRET_LENGTH = 8
# An error that sends the user to a page, which may well be the backend's own.
_URL_ELICITATION_REQUIRED = -32042
_REDACTED = "[redacted]"
# An ASCII character that an encoder escaped needlessly, in JSON that may itself be inside a string.
_needless_escapes = re.compile(r"(?<!\\)\\++(?:u00(?!22|5[cC])([2-7][0-9a-fA-F])|/)")
_has_needless_escape = re.compile(rb"\\(?:/|u00[2-7])").search
_is_tool_error = re.compile(rb'"isError"\s*:\s*true').search


class Redactor(msgspec.Struct, frozen=True, gc=False):
    """It parses a text only if something to hide is in it."""

    url: str
    secrets: tuple[bytes, ...]
    # How the backend's intent tokens begin. One of an earlier call is still good for a minute.
    token_start: bytes = b""

    def including(self, secrets: tuple[bytes, ...]) -> "Redactor":
        return Redactor(self.url, tuple(dict.fromkeys(self.secrets + secrets)), self.token_start)

    def reply(self, reply: Reply) -> Reply:
        text = reply.text
        if reply.is_error:
            error = read_object(text)
            cleaned = self.document(error, is_error=error.get("code") != _URL_ELICITATION_REQUIRED)
            return reply if cleaned == error else Reply(msgspec.json.encode(cleaned), is_error=True)
        is_error = bool(_is_tool_error(text))
        if not is_error and not self._is_in(text):
            return reply
        result = read_object(text)
        cleaned = self.document(result, is_error=is_error and result.get("isError") is True)
        return reply if cleaned == result else Reply(msgspec.json.encode(cleaned))

    def params(self, text: bytes, *, is_error: bool = False) -> Json:
        params = read_object(text)
        return self.document(params, is_error=is_error) if is_error or self._is_in(text) else params

    def document(self, document: Json, *, is_error: bool = False) -> Json:
        pattern = _pattern(self.secrets, self.token_start, self.url if is_error else "")
        cleaned: Json = _clean(document, pattern) if pattern else document
        return cleaned

    def _is_in(self, text: bytes) -> bool:
        needles = _needles(self.secrets, self.token_start)
        if needles and _has_needless_escape(text):
            text = _unescaped(text.decode()).encode()
        return any(needle in text for needle in needles)


def _spellings(secret: bytes) -> set[str]:
    plain = secret.decode(errors="replace")
    in_json = msgspec.json.encode(plain).decode()[1:-1]
    return {plain, in_json, quote(plain, safe="")}


@lru_cache(maxsize=4096)
def _needles(secrets: tuple[bytes, ...], token_start: bytes) -> tuple[bytes, ...]:
    spellings = {
        each for secret in secrets if len(secret) >= MIN_SECRET_LENGTH for each in _spellings(secret)
    }
    return (*(msgspec.json.encode(each)[1:-1] for each in spellings), *filter(None, [token_start]))


@lru_cache(maxsize=1024)
def _pattern(secrets: tuple[bytes, ...], token_start: bytes, url: str) -> re.Pattern[str] | None:
    patterns = [re.escape(token_start.decode()) + r"[\w.-]*"] if token_start else []
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:
            patterns.append(_any_of(_spellings(secret)))
        elif url and len(secret) > 3:
            patterns.append(rf"(?<![\w-])(?:{_any_of(_spellings(secret))})(?![\w-])")
    if url:
        patterns.append(rf"(?i:{_any_of(_addresses(url))})(?![\w-])")
    return re.compile("|".join(patterns)) if patterns else None


def _addresses(url: str) -> set[str]:
    parts = urlsplit(url)
    port = "" if parts.port else f":{443 if parts.scheme == 'https' else 80}"
    origin = f"{parts.scheme}://{parts.netloc}"
    return {url, quote(url, safe=""), origin, origin + port, parts.netloc + port}


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))


def _unescaped(text: str) -> str:
    return _needless_escapes.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "/", text)


def _clean(value: Any, pattern: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        value = pattern.sub(_REDACTED, value)
        if "\\" in value and pattern.search(plain := _unescaped(value)):
            return pattern.sub(_REDACTED, plain)
        return value
    if isinstance(value, list):
        return [_clean(each, pattern) for each in value]
    if isinstance(value, dict):
        return {_clean(key, pattern): _clean(each, pattern) for key, each in value.items()}
    return value
