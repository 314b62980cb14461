"""Takes what only the gateway may know out of what a backend sends. No I/O."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from gateway.mcp.upstream.messages import read_object
from gateway.mcp.wire import Json, Reply

# A shorter secret can be part of an honest answer, so it goes only from errors, and only as a whole word.
MIN_SECRET_LENGTH = 8
_MIN_WORD_LENGTH = 4
_MIN_PRIVATE_PATH_LENGTH = 20
# An error that sends the user to a page, which may well be the backend's own.
_URL_ELICITATION_REQUIRED = -32042
_REDACTED = "[redacted]"
_ASCII_ESCAPE = re.compile(rb"\\u00([2-7][0-9a-fA-F])")
_is_tool_error = re.compile(rb'"isError"\s*:\s*true').search


class Redactor(msgspec.Struct, frozen=True, gc=False):
    """It parses a result only if that is an error, or has something to hide in it."""

    url: str
    secrets: tuple[bytes, ...]
    # How the backend's intent tokens begin. One of an earlier call is still good for a minute.
    token_start: bytes = b""

    def including(self, secrets: tuple[bytes, ...]) -> Redactor:
        return Redactor(self.url, tuple(dict.fromkeys(self.secrets + secrets)), self.token_start)

    def reply(self, reply: Reply) -> Reply:
        patterns = self._secrets_in(reply.text)
        if not (patterns or reply.is_error or _is_tool_error(reply.text)):
            return reply
        document = read_object(reply.text)
        is_error = reply.is_error or document.get("isError") is True
        if is_error and document.get("code") != _URL_ELICITATION_REQUIRED:
            patterns += self._only_for_errors()
        cleaned = _clean(document, patterns)
        return reply if cleaned == document else Reply(msgspec.json.encode(cleaned), reply.is_error)

    def read(self, text: bytes, *, is_error: bool = False) -> Json:
        patterns = self._secrets_in(text) + (self._only_for_errors() if is_error else [])
        document: Json = _clean(read_object(text), patterns) if patterns else read_object(text)
        return document

    def document(self, document: Json) -> Json:
        return self.read(msgspec.json.encode(document))

    def _secrets_in(self, text: bytes) -> list[re.Pattern[str]]:
        bare = _bare(text) if self.secrets or self.token_start else b""
        found = [_pattern(each) for secret in self.secrets for each in _spellings(secret) if each in bare]
        if self.token_start and self.token_start in bare:
            found.append(_pattern(self.token_start, r"[\w.-]*"))
        return found

    def _only_for_errors(self) -> list[re.Pattern[str]]:
        short = [each for each in self.secrets if _MIN_WORD_LENGTH <= len(each) < MIN_SECRET_LENGTH]
        return [_addresses(self.url), *map(_word, short)]


def _bare(text: bytes) -> bytes:
    """Without JSON's escapes, of which there may be several layers."""
    if b"\\" not in text:
        return text
    if b"\\u00" in text:
        # Go writes all markup so, and there can be thousands.
        text = text.replace(b"\\u003c", b"<").replace(b"\\u003e", b">").replace(b"\\u0026", b"&")
        text = _ASCII_ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), text)
    return text.translate(None, b"\\")


@lru_cache(maxsize=8192)
def _spellings(secret: bytes) -> frozenset[bytes]:
    spellings = (_bare(secret), quote(secret, safe="").encode())
    return frozenset(filter(None, spellings) if len(secret) >= MIN_SECRET_LENGTH else ())


@lru_cache(maxsize=256)
def _pattern(bare: bytes, tail: str = "") -> re.Pattern[str]:
    """Matches whatever `_bare` turns into this."""
    letters = [rf"(?:{re.escape(each)}|(?i:u{ord(each):04x}))" for each in bare.decode(errors="replace")]
    return re.compile(r"(?:\\|(?<=\\)u005[cC])*+".join(letters) + tail)


def _word(secret: bytes) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-]){re.escape(secret.decode(errors='replace'))}(?![\w-])")


@lru_cache(maxsize=1024)
def _addresses(url: str) -> re.Pattern[str]:
    parts = urlsplit(url)
    port = "" if parts.port else f":{443 if parts.scheme == 'https' else 80}"
    origin = f"{parts.scheme}://{parts.netloc}"
    # Some hosts keep the key in the path.
    paths = [parts.path, *parts.path.split("/")]
    private = {path for path in paths if len(path) >= _MIN_PRIVATE_PATH_LENGTH}
    forms = sorted({url, quote(url, safe=""), origin, origin + port, parts.netloc + port, *private}, key=len)
    return re.compile(rf"(?:{'|'.join(map(re.escape, reversed(forms)))})(?![\w-])", re.IGNORECASE)


def _clean(value: Any, patterns: Sequence[re.Pattern[str]]) -> Any:
    if isinstance(value, str):
        for pattern in patterns:
            value = pattern.sub(_REDACTED, value)
        return value
    if isinstance(value, list):
        return [_clean(each, patterns) for each in value]
    if isinstance(value, dict):
        return {_clean(key, patterns): _clean(each, patterns) for key, each in value.items()}
    return value
