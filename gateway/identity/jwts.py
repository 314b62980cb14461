"""Reads a signed JWT, and checks its signature and dates."""

import binascii
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from joserfc.util import urlsafe_b64decode

from gateway.policy.json_text import read_strictly
from tenants.jwks import PublicKey

MAX_JWT_BYTES = 16 * 1024
_LAST_TIME = 2**37
# How far ahead of ours an issuer's clock may be.
CLOCK_SKEW_SECONDS = 5
# Of the tokens that tell a backend of one call. None is ever a credential.
INTENT_TYPE = "countersign-intent+jwt"


class BadToken(Exception):
    """It carries no reason, since a caller must not learn what is configured."""


@dataclass(frozen=True, slots=True, repr=False)
class Jwt:
    """Nothing in it is trusted until `is_signed_by` says so."""

    header: dict[str, Any]
    claims: dict[str, Any]
    signed: bytes
    signature: bytes

    def keys_among(self, keys: Iterable[PublicKey]) -> list[PublicKey]:
        kid = self.header.get("kid")
        return [key for key in keys if kid is None or key.kid in (kid, None)]

    def is_signed_by(self, keys: Iterable[PublicKey]) -> bool:
        algorithm = self.header.get("alg")
        return any(key.verifies(algorithm, self.signed, self.signature) for key in self.keys_among(keys))

    def digest(self) -> str:
        """Leaves the signature out, since an ECDSA signature can be respelled."""
        return hashlib.sha256(self.signed).hexdigest()[:32]

    def audiences(self) -> tuple[str, ...]:
        stated = self.claims.get("aud")
        return tuple(
            each for each in (stated if isinstance(stated, list) else [stated]) if isinstance(each, str)
        )

    def is_for(self, audience: str) -> bool:
        return audience in self.audiences()

    def time(self, claim: str) -> float:
        """Zero if the claim is absent."""
        value = self.claims.get(claim, 0)
        if type(value) not in (int, float) or not 0 <= value < _LAST_TIME:
            raise BadToken
        return float(value)

    def check_dates(self, now: float) -> None:
        if self.time("exp") <= now or max(self.time("nbf"), self.time("iat")) > now + CLOCK_SKEW_SECONDS:
            raise BadToken

    def claim(self, name: str) -> Any:
        """A name that starts with a slash is a JSON Pointer into nested objects."""
        if not name.startswith("/"):
            return self.claims.get(name) if name else None
        value: Any = self.claims
        for part in name[1:].split("/"):
            value = value.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(value, dict) else None
        return value


def read_jwt(text: bytes) -> Jwt:
    if len(text) > MAX_JWT_BYTES or text.count(b".") != 2:
        raise BadToken
    try:
        header, claims, signature = map(urlsafe_b64decode, text.split(b"."))
        jwt = Jwt(_object(header), _object(claims), text.rpartition(b".")[0], signature)
    except ValueError, binascii.Error:
        raise BadToken from None
    # No extension is understood here.
    if "crit" in jwt.header or jwt.header.get("typ") == INTENT_TYPE:
        raise BadToken
    return jwt


def _object(text: bytes) -> dict[str, Any]:
    # With a repeated claim, a backend could read another token than the gateway did.
    value = read_strictly(text)
    if not isinstance(value, dict):
        raise BadToken
    return value
