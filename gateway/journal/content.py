"""Turns prompts and replies into the pieces that are stored: JSON, with credentials redacted."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from gateway.policy.detectors import CredentialScanner
from gateway.receipts.content import fingerprint

_FEW_MEMBERS = 8
_encode_json = msgspec.json.Encoder().encode


class Piece(msgspec.Struct, frozen=True, gc=False):
    data: bytes
    fingerprint: bytes


class _RecentlyClean:
    """Pieces found free of credentials, so that a history that is resent is not scanned again."""

    GENERATION = 100_000

    def __init__(self) -> None:
        self._young: set[bytes] = set()
        self._old: set[bytes] = set()

    def __contains__(self, key: bytes) -> bool:
        return key in self._young or key in self._old

    def update(self, keys: Sequence[bytes]) -> None:
        if len(self._young) > self.GENERATION:
            self._old, self._young = self._young, set()
        self._young.update(keys)


_recently_clean = _RecentlyClean()


@lru_cache(maxsize=256)
def scanner_for(known_secrets: frozenset[str]) -> CredentialScanner:
    return CredentialScanner(known_secrets)


def plain_piece(value: Any) -> Piece:
    data = _encode(value)
    return Piece(data, fingerprint(data))


def _encode(value: Any) -> bytes:
    try:
        return _encode_json(value)
    except UnicodeEncodeError:
        # Some upstreams send half a surrogate pair, which only an escape can carry.
        return json.dumps(value, separators=(",", ":")).encode()


def redacted_pieces(
    values: Sequence[Any], scanner: CredentialScanner, memory_scope: bytes = b""
) -> list[Piece]:
    """One piece for each value. Within a `memory_scope`, a clean piece is scanned only once."""
    pieces = list(map(plain_piece, values))
    unscanned = pieces
    if memory_scope:
        unscanned = [piece for piece in pieces if memory_scope + piece.fingerprint not in _recently_clean]
    redacted = pieces
    if scanner.finds_any(b"\n".join([piece.data for piece in unscanned])):
        suspect = {piece.fingerprint for piece in unscanned if scanner.finds_any(piece.data)}
        redacted = [
            plain_piece(_redact(value, scanner)) if piece.fingerprint in suspect else piece
            for value, piece in zip(values, pieces, strict=True)
        ]
    if memory_scope:
        clean = [piece for piece, stored in zip(pieces, redacted, strict=True) if piece == stored]
        _recently_clean.update([memory_scope + piece.fingerprint for piece in clean])
    return redacted


def redacted_piece(value: Any, scanner: CredentialScanner) -> Piece:
    piece = plain_piece(value)
    return plain_piece(_redact(value, scanner)) if scanner.finds_any(piece.data) else piece


def _redact(value: Any, scanner: CredentialScanner, name: str = "") -> Any:
    if isinstance(value, str):
        # Scanned with its field's name in front, which is what marks {"password": "…"} as a secret.
        label = f'{name}: "'
        labelled = scanner.redact(label + value)
        return labelled[len(label) :] if labelled.startswith(label) else scanner.redact(value)
    if not isinstance(value, list | dict) or not scanner.finds_any(_encode(value)):
        return value
    members = list(value.items()) if isinstance(value, dict) else value
    if len(members) > _FEW_MEMBERS:
        # Halving passes over the clean parts of a long list in a few quick scans.
        middle = len(members) // 2
        first, second = (_redact(type(value)(half), scanner) for half in (members[:middle], members[middle:]))
        return first | second if isinstance(value, dict) else first + second
    if isinstance(value, dict):
        return {scanner.redact(key): _redact(item, scanner, key) for key, item in members}
    return [_redact(item, scanner) for item in members]
