"""Keeps signed reasoning valid when it is masked.

A provider refuses reasoning that differs from what it signed. So the client gets the masked text, and in
place of the signature the real text and signature, encrypted. Sent back, they become the provider's own.
"""

import hmac
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import cached_property

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from gateway.identity.callers import Caller
from gateway.policy.json_text import encode_json

_PREFIX = "cs-sealed."


class Seal:
    def __init__(self, caller: Caller) -> None:
        self._snapshot = caller.snapshot

    def close(self, text: str, signature: str) -> str:
        return f"{_PREFIX}{urlsafe_b64encode(self._box.encrypt(encode_json([text, signature]))).decode()}."

    def open(self, signature: str) -> tuple[str, str] | None:
        """The real text and signature, if this tenant sealed them."""
        if not signature.startswith(_PREFIX):
            return None
        # A signature that was streamed in parts goes on after the seal.
        sealed, _, rest = signature.removeprefix(_PREFIX).partition(".")
        try:
            text, first_part = json.loads(self._box.decrypt(urlsafe_b64decode(sealed)))
        except ValueError, CryptoError:
            return None
        return text, first_part + rest

    @cached_property
    def _box(self) -> SecretBox:
        return SecretBox(hmac.digest(self._snapshot.keys.journal_key, b"sealed reasoning", "sha256"))
