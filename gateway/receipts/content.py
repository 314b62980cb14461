"""Salted digests, which let an event name content that can later be withheld or erased."""

from hashlib import sha256

SALT_BYTES = 16


def fingerprint(data: bytes) -> bytes:
    return sha256(data).digest()


def salt_for(session_secret: bytes, content_fingerprint: bytes) -> bytes:
    """Equal content gets an equal salt within a session, so it is stored once."""
    return sha256(session_secret + content_fingerprint).digest()[:SALT_BYTES]


def salted_digest(session_secret: bytes, content_fingerprint: bytes) -> str:
    return digest(salt_for(session_secret, content_fingerprint), content_fingerprint)


def digest(salt: bytes, content_fingerprint: bytes) -> str:
    return sha256(salt + content_fingerprint).hexdigest()
