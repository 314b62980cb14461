"""DSSE envelopes, signed with Ed25519."""

from base64 import b64encode
from functools import lru_cache
from typing import Any

from nacl.bindings import crypto_sign, crypto_sign_BYTES, crypto_sign_seed_keypair


def signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding: what a signature covers."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def sign(payload_type: str, payload: bytes, seed: bytes) -> bytes:
    return crypto_sign(signed_bytes(payload_type, payload), _private_key(seed))[:crypto_sign_BYTES]


def envelope(payload_type: str, payload: bytes, kid: str, signature: bytes) -> dict[str, Any]:
    return {
        "payloadType": payload_type,
        "payload": b64encode(payload).decode(),
        "signatures": [{"keyid": kid, "sig": b64encode(signature).decode()}],
    }


@lru_cache(maxsize=4096)
def _private_key(seed: bytes) -> bytes:
    # Expanding a seed costs as much as a signature.
    return crypto_sign_seed_keypair(seed)[1]
