"""Turns prompts and replies into the pieces that are stored: JSON, with what detectors find redacted."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

import msgspec

from gateway.policy.detectors import CredentialScanner
from gateway.policy.json_text import encode_json
from gateway.receipts.content import fingerprint
from gateway.recent import Recent

_FEW_MEMBERS = 8
_EVENT_BYTES = 1024


class Piece(msgspec.Struct, frozen=True, gc=False):
    data: bytes
    fingerprint: bytes


# By scope and fingerprint: the redacted form of a piece, or False for one that is clean.
_scanned: Recent[bytes, Piece | Literal[False]] = Recent()


@lru_cache(maxsize=256)
def scanner_for(known_secrets: frozenset[str]) -> CredentialScanner:
    return CredentialScanner(known_secrets)


def queued_size(pieces: Iterable[Piece]) -> int:
    """Roughly what an event with these pieces takes in the writer's queue."""
    size = _EVENT_BYTES
    for piece in pieces:
        size += len(piece.data)
    return size


def plain_piece(value: Any) -> Piece:
    data = encode_json(value)
    return Piece(data, fingerprint(data))


def plain_pieces(values: Sequence[Any]) -> list[Piece]:
    return list(map(plain_piece, values))


def redacted_pieces(
    values: Sequence[Any], scanner: CredentialScanner, memory_scope: bytes = b""
) -> list[Piece]:
    """One piece for each value. Within a `memory_scope`, a piece is scanned only once."""
    pieces = plain_pieces(values)
    unscanned: Sequence[int] = range(len(pieces))
    if memory_scope:
        known = [_scanned.get(memory_scope + piece.fingerprint) for piece in pieces]
        unscanned = [number for number in unscanned if known[number] is None]
        pieces = [stored or piece for stored, piece in zip(known, pieces, strict=True)]
    is_suspect = scanner.finds_any(b"\n".join([pieces[number].data for number in unscanned]))
    for number in unscanned if is_suspect or memory_scope else ():
        piece = pieces[number]
        stored = pieces[number] = _redacted(values[number], piece, scanner) if is_suspect else piece
        if memory_scope:
            changed = stored != piece and stored
            _scanned.put(memory_scope + piece.fingerprint, changed, len(stored.data) if changed else 0)
    return pieces


def redacted_piece(value: Any, scanner: CredentialScanner) -> Piece:
    return _redacted(value, plain_piece(value), scanner)


def _redacted(value: Any, piece: Piece, scanner: CredentialScanner) -> Piece:
    return plain_piece(_redact(value, scanner)) if scanner.finds_any(piece.data) else piece


def _redact(value: Any, scanner: CredentialScanner, name: str = "") -> Any:
    if isinstance(value, str):
        return scanner.redact(value, name)
    if type(value) in (int, float):
        # A card or phone number may come as a number.
        return value if (text := scanner.redact(str(value), name)) == str(value) else text
    if not isinstance(value, list | dict) or not scanner.finds_any(encode_json(value)):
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
