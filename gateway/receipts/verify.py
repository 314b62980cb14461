"""Offline verification of a bundle. It trusts only the keys that it is given.

1. The receipt's signature is by one of those keys.
2. The events are the chain that the receipt signs: none changed, missing, added or moved.
3. The receipt says what those events add up to.
4. Each piece of content has a digest that an event names.
"""

import binascii
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import jiter
import msgspec
from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from gateway.receipts import content, dsse, revocation
from gateway.receipts.chain import BrokenChain, ChainReader, event_hash, link_of
from gateway.receipts.events import SessionClosed, content_digests
from gateway.receipts.receipt import PAYLOAD_TYPE, VERSION, Chain, Payload

MAX_SIGNATURES = 16


class Reason(StrEnum):
    MALFORMED = "malformed"
    UNSUPPORTED_VERSION = "unsupported_version"
    UNKNOWN_KEY = "unknown_key"
    BAD_SIGNATURE = "bad_signature"
    EVENT_CHANGED = "event_changed"
    EVENT_MISSING = "event_missing"
    EVENT_ADDED = "event_added"
    EVENTS_REORDERED = "events_reordered"
    TOTALS_MISMATCH = "totals_mismatch"
    CONTENT_MISMATCH = "content_mismatch"


class Invalid(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class UnusableKeys(Exception):
    pass


@dataclass(frozen=True)
class Verified:
    receipt: Payload
    kid: str
    # False for a receipt that came without its bundle: only step 1 applies to it.
    events_checked: bool
    content_checked: int = 0
    content_withheld: int = 0


@dataclass(frozen=True)
class VerifiedRevocation:
    revocation: revocation.Revoked
    kid: str


class _Signature(msgspec.Struct):
    sig: str
    keyid: str = ""


class _Envelope(msgspec.Struct, rename="camel"):
    payload_type: str
    payload: str
    signatures: list[_Signature]


class _Piece(msgspec.Struct, forbid_unknown_fields=True):
    salt: str
    text: str


class _Bundle(msgspec.Struct):
    receipt: _Envelope
    events: list[str]
    content: dict[str, _Piece] | None = None


class _Jwks(msgspec.Struct):
    keys: list[dict[str, Any]]


class _Versioned(msgspec.Struct):
    version: int


def load_keys(jwks: bytes) -> dict[str, VerifyKey]:
    """The Ed25519 keys of a JWKS, by key id."""
    try:
        keys = {
            str(jwk.get("kid", jwk["x"])): VerifyKey(_base64(jwk["x"]))
            for jwk in _convert(_parse(jwks, "It"), _Jwks, "It is not a JWKS").keys
            if (jwk.get("kty"), jwk.get("crv")) == ("OKP", "Ed25519")
        }
    except Invalid as error:
        raise UnusableKeys(str(error)) from None
    except KeyError, ValueError, AttributeError:
        raise UnusableKeys('An Ed25519 key in it has no valid "x".') from None
    if not keys:
        raise UnusableKeys("It holds no Ed25519 key.")
    return keys


def verify(document: bytes, keys: Mapping[str, VerifyKey]) -> Verified:
    """Check a bundle, or a session's receipt on its own. Raises Invalid with the reason."""
    return _verify_session(_parse(document, "The file"), keys)


def verify_any(document: bytes, keys: Mapping[str, VerifyKey]) -> Verified | VerifiedRevocation:
    """The same, but a revocation's receipt is taken too."""
    parsed = _parse(document, "The file")
    if found := _revocation_receipt(parsed):
        envelope = _convert(found, _Envelope, "This is not a receipt")
        return VerifiedRevocation(*_open(envelope, keys, revocation.PAYLOAD_TYPE, revocation.Revoked))
    return _verify_session(parsed, keys)


def _verify_session(parsed: Any, keys: Mapping[str, VerifyKey]) -> Verified:
    if (
        isinstance(parsed, dict)
        and "payloadType" in parsed
        and not parsed.keys() & {"receipt", "events", "content"}
    ):
        return Verified(
            *_open(_convert(parsed, _Envelope, "This is not a receipt"), keys, PAYLOAD_TYPE, Payload),
            events_checked=False,
        )
    bundle = _convert(parsed, _Bundle, "This is not a bundle")
    receipt, kid = _open(bundle.receipt, keys, PAYLOAD_TYPE, Payload)
    named = _check_events([text.encode() for text in bundle.events], receipt)
    pieces = bundle.content or {}
    for digest, piece in pieces.items():
        _check_piece(digest, piece, named)
    return Verified(receipt, kid, True, len(pieces), len(named) - len(pieces))


def _revocation_receipt(parsed: Any) -> Any:
    """It comes alone, or in the reply that gave it. It signs no events, so it never passes for a bundle."""
    if not isinstance(parsed, dict) or parsed.keys() & {"events", "content"}:
        return None
    found = parsed.get("receipt", parsed)
    return found if isinstance(found, dict) and found.get("payloadType") == revocation.PAYLOAD_TYPE else None


def _open[T](
    envelope: _Envelope, keys: Mapping[str, VerifyKey], payload_type: str, shape: type[T]
) -> tuple[T, str]:
    if envelope.payload_type != payload_type:
        raise Invalid(Reason.MALFORMED, f"The envelope's payloadType is not {payload_type}.")
    if not 1 <= len(envelope.signatures) <= MAX_SIGNATURES:
        raise Invalid(Reason.MALFORMED, f"A receipt has 1 to {MAX_SIGNATURES} signatures.")
    known = [signature for signature in envelope.signatures if signature.keyid in keys]
    if not known:
        raise Invalid(
            Reason.UNKNOWN_KEY,
            f"The receipt's key, {envelope.signatures[0].keyid[:64]!r}, is not among the given keys.",
        )
    for signature in known:
        try:
            payload = _base64(envelope.payload)
            keys[signature.keyid].verify(dsse.signed_bytes(payload_type, payload), _base64(signature.sig))
        except BadSignatureError, ValueError:
            continue
        parsed = _parse(payload, "The receipt's payload")
        if (version := _convert(parsed, _Versioned, "The receipt has no version").version) != VERSION:
            raise Invalid(
                Reason.UNSUPPORTED_VERSION, f"The receipt is of version {version}. Use a newer Countersign."
            )
        return _convert(parsed, shape, "The receipt's payload is incomplete"), signature.keyid
    raise Invalid(
        Reason.BAD_SIGNATURE, "The signature does not match: the receipt was changed, or the key is wrong."
    )


def _check_events(texts: Sequence[bytes], receipt: Payload) -> set[str]:
    """Steps 2 and 3. Returns the content digests that the events name."""
    reader = ChainReader()
    named: set[str] = set()
    last = None
    try:
        for text in texts:
            last = reader.add(text)
            named.update(content_digests(last) if last else ())
    except BrokenChain as error:
        raise _diagnose(texts, receipt.chain) or Invalid(Reason.MALFORMED, str(error)) from None
    if (reader.count, reader.head) != (receipt.chain.events, receipt.chain.head):
        raise _diagnose(texts, receipt.chain) or Invalid(Reason.MALFORMED, "The receipt signs no events.")
    if reader.has_unknown_event:
        raise Invalid(
            Reason.UNSUPPORTED_VERSION,
            "The receipt signs events of a kind that is not known here. Use a newer Countersign.",
        )
    if not isinstance(last, SessionClosed):
        raise Invalid(Reason.MALFORMED, "The last event does not close the session.")
    recomputed = msgspec.structs.asdict(reader.tally.payload(last, receipt.chain.head))
    for name, value in msgspec.structs.asdict(receipt).items():
        if value != recomputed[name]:
            raise Invalid(Reason.TOTALS_MISMATCH, f"The receipt's {name} is not what its events add up to.")
    return named


def _diagnose(texts: Sequence[bytes], chain: Chain) -> Invalid | None:
    """Say how the events differ from the signed chain, walking back from its head, which alone is trusted."""
    positions = {event_hash(text): position for position, text in enumerate(texts)}
    genuine: list[int] = []
    wanted: str | None = chain.head
    while wanted in positions:
        genuine.append(positions[wanted])
        if (link := link_of(texts[genuine[-1]])) is None:
            return None
        wanted = link.prev
    counts = f"The receipt signs {chain.events} events, and the bundle has {len(texts)}."
    if wanted is not None:
        seq = chain.events - len(genuine) - 1
        if len(texts) < chain.events:
            return Invalid(Reason.EVENT_MISSING, f"Event {seq} is missing. {counts}")
        if len(texts) == chain.events:
            return Invalid(Reason.EVENT_CHANGED, f"Event {seq} was changed: its hash is not the signed one.")
        return Invalid(Reason.EVENT_ADDED, f"Events were added, and event {seq} was changed. {counts}")
    if extra := set(range(len(texts))) - set(genuine):
        return Invalid(Reason.EVENT_ADDED, f"The event at position {min(extra)} was added. {counts}")
    for seq, position in enumerate(reversed(genuine)):
        if seq != position:
            return Invalid(
                Reason.EVENTS_REORDERED, f"Events are out of order: event {seq} is at position {position}."
            )
    return None


def _check_piece(digest: str, piece: _Piece, named: set[str]) -> None:
    if digest not in named:
        raise Invalid(Reason.CONTENT_MISMATCH, f"No event names the content {digest[:64]!r}.")
    try:
        salt = bytes.fromhex(piece.salt)
    except ValueError:
        salt = b""
    if (
        len(salt) != content.SALT_BYTES
        or content.digest(salt, content.fingerprint(piece.text.encode())) != digest
    ):
        raise Invalid(
            Reason.CONTENT_MISMATCH, f"The content {digest} was changed or swapped: its digest differs."
        )


def _parse(data: bytes, subject: str) -> Any:
    try:
        # With a repeated key, another reader could be shown something that was never checked.
        return jiter.from_json(
            data.removeprefix(b"\xef\xbb\xbf"), catch_duplicate_keys=True, cache_mode="keys"
        )
    except ValueError as error:
        raise Invalid(Reason.MALFORMED, f"{subject} is not valid JSON: {str(error)[:200]}.") from None


def _convert[T](parsed: Any, shape: type[T], complaint: str) -> T:
    try:
        return msgspec.convert(parsed, shape)
    except msgspec.ValidationError as error:
        raise Invalid(Reason.MALFORMED, f"{complaint}: {str(error)[:200]}.") from None


def _base64(text: str) -> bytes:
    """Decode either alphabet, padded or not. Spare bits must be zero, so that no changed byte goes unseen."""
    standard = text.rstrip("=").replace("-", "+").replace("_", "/")
    data = binascii.a2b_base64(standard + "=" * (-len(standard) % 4), strict_mode=True)
    if binascii.b2a_base64(data, newline=False).decode().rstrip("=") != standard:
        raise ValueError("not canonical base64")
    return data
