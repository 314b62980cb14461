"""Encrypts secrets at rest under the master key."""

import hmac

from django.conf import settings
from nacl.exceptions import CryptoError
from nacl.secret import Aead


class WrongMasterKey(Exception):
    def __init__(self) -> None:
        super().__init__(
            "The master key does not open this database's secrets. Set COUNTERSIGN_MASTER_KEY to the key "
            "that it was created with, or restore master.key to the data folder."
        )


def seal(secret: bytes, context: str) -> bytes:
    """Encrypt a secret. It opens only under the same context, so it cannot be moved to another row."""
    return bytes(_box().encrypt(secret, context.encode()))


def unseal(sealed: bytes | memoryview, context: str) -> bytes:
    try:
        return _box().decrypt(bytes(sealed), context.encode())
    except CryptoError:
        raise WrongMasterKey from None


def _box() -> Aead:
    return Aead(hmac.digest(settings.COUNTERSIGN_MASTER_KEY.encode(), b"secrets at rest", "sha256"))
