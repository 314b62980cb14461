"""The public keys of a JWKS. Each key fixes its algorithm, so a JWT's header never chooses one."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jiter
from joserfc import jwk
from joserfc.errors import JoseError, SecurityWarning
from joserfc.jws import JWSRegistry

MAX_JWKS_BYTES = 256 * 1024
MAX_KEYS = 100
_RSA_BITS = range(2048, 8192 + 1)

_RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
# Each curve has one algorithm. RFC 9864 gave the Edwards curves' a second name.
_BY_CURVE = {
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA", "Ed25519"),
    ("OKP", "Ed448"): ("EdDSA", "Ed448"),
}

# A short RSA key is passed over below.
warnings.filterwarnings("ignore", "Key size should be", SecurityWarning)


class UnusableJwks(Exception):
    pass


class NoKeys(UnusableJwks):
    """It is a JWKS, but nothing in it can check a JWT."""


@dataclass(frozen=True, slots=True)
class PublicKey:
    kid: str | None
    algorithm_names: tuple[str, ...]
    key: jwk.Key

    def verifies(self, algorithm: object, message: bytes, signature: bytes) -> bool:
        if algorithm not in self.algorithm_names:
            return False
        try:
            return JWSRegistry.algorithms[self.algorithm_names[0]].verify(message, signature, self.key)
        except JoseError, ValueError:
            return False


@lru_cache(maxsize=1024)
def read_jwks(text: bytes) -> tuple[PublicKey, ...]:
    """Keys that are secret, weak, malformed or not for signatures are passed over."""
    if len(text) > MAX_JWKS_BYTES:
        raise UnusableJwks(f"The JWKS is over {MAX_JWKS_BYTES // 1024} KiB.")
    try:
        members = jiter.from_json(text)["keys"]
    except ValueError, KeyError, TypeError:
        members = None
    if not isinstance(members, list) or len(members) > MAX_KEYS:
        raise UnusableJwks(f'A JWKS is a JSON object whose "keys" lists at most {MAX_KEYS} keys.')
    keys = tuple(key for member in members if isinstance(member, dict) and (key := _public_key(member)))
    if not keys:
        raise NoKeys("The JWKS has no public signing key: RSA of 2048 to 8192 bits, EC or Edwards.")
    return keys


def is_secret(member: dict[str, Any]) -> bool:
    return not member.keys().isdisjoint(("d", "p", "q", "k", "priv"))


def _public_key(member: dict[str, Any]) -> PublicKey | None:
    # Some issuers write the members that they do not use as null or empty, and some pad their base64.
    member = {name: value for name, value in member.items() if value}
    member |= {name: str(member[name]).rstrip("=") for name in member.keys() & {"n", "e", "x", "y"}}
    stated = member.get("alg")
    if member.get("kty") == "RSA":
        names: tuple[str, ...] = (stated if stated in _RSA_ALGORITHMS else "RS256",)
    else:
        names = _BY_CURVE.get((str(member.get("kty")), str(member.get("crv"))), ())
    if not names or stated not in (None, *names) or member.get("use", "sig") != "sig" or is_secret(member):
        return None
    try:
        key = jwk.import_key(member)
    except JoseError, ValueError, TypeError, KeyError:
        return None
    if isinstance(key, jwk.RSAKey) and key.public_key.key_size not in _RSA_BITS:
        return None
    return PublicKey(key.kid, names, key)
