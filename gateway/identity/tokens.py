"""The gateway's own tokens. None is stored: each carries what it rests on, and falls with any of that."""

import dataclasses
import time
from functools import lru_cache
from typing import Any

import msgspec
from joserfc.util import urlsafe_b64encode
from nacl.bindings import crypto_sign, crypto_sign_BYTES

from gateway.identity.credentials import Credential
from gateway.identity.jwts import BadToken, Jwt
from gateway.receipts.events import Token
from tenants.jwks import read_jwks
from tenants.models import subject_key
from tenants.snapshot import Principal, Snapshot


class _Basis(msgspec.Struct, omit_defaults=True):
    revocable: tuple[str, ...]
    keys: tuple[int, ...] = ()
    issuers: tuple[tuple[int, int], ...] = ()
    # The key that its principal comes from. With none, that is the first issuer.
    key: int | None = None
    has_subject: bool = False
    team: str = ""


class _Actor(msgspec.Struct, omit_defaults=True):
    sub: str
    act: _Actor | None = None


class _Claims(msgspec.Struct, omit_defaults=True):
    iss: str
    sub: str
    aud: str
    iat: int
    exp: int
    jti: str
    client_id: str
    scope: str
    countersign: _Basis
    act: _Actor | None = None
    instance_id: str | None = None
    session: str | None = None


def sign_token(snapshot: Snapshot, credential: Credential) -> str:
    """Write a credential as an RFC 9068 access token."""
    principal, token = credential.principal, credential.token
    assert token is not None
    act = None
    for name in reversed(token.actors):
        act = _Actor(name, act)
    claims = _Claims(
        iss=token.issuer,
        sub=principal.subject or principal.agent,
        # A backend goes by its name, since its address must not reach an agent.
        aud=credential.backend or token.issuer,
        iat=int(time.time()),
        exp=int(principal.expires_at),
        jti=token.id,
        client_id=principal.agent,
        scope=" ".join(sorted(principal.scopes)),
        countersign=_Basis(
            credential.revocable,
            credential.keys,
            credential.issuers,
            principal.key_id,
            bool(principal.subject),
            principal.team,
        ),
        act=act,
        instance_id=token.instance,
        session=credential.session,
    )
    return sign(snapshot, "at+jwt", claims)


def sign(snapshot: Snapshot, media_type: str, claims: object) -> str:
    """A JWT under the tenant's token key."""
    key = snapshot.token_key
    signed = b"%b.%b" % (_header(media_type, key.kid), urlsafe_b64encode(msgspec.json.encode(claims)))
    return (signed + b"." + urlsafe_b64encode(crypto_sign(signed, key.secret)[:crypto_sign_BYTES])).decode()


@lru_cache(maxsize=4096)
def _header(media_type: str, kid: str) -> bytes:
    return urlsafe_b64encode(msgspec.json.encode({"alg": "EdDSA", "typ": media_type, "kid": kid}))


def is_own(snapshot: Snapshot, jwt: Jwt) -> bool:
    return any(key.kid == jwt.header.get("kid") for key in read_jwks(snapshot.token_jwks))


def verify_own(snapshot: Snapshot, jwt: Jwt) -> Credential:
    if not jwt.is_signed_by(read_jwks(snapshot.token_jwks)):
        raise BadToken
    claims = msgspec.convert(jwt.claims, _Claims)
    basis = claims.countersign
    try:
        keys = [snapshot.principals_by_key_id[key] for key in basis.keys]
        if any(snapshot.issuers[issuer].settings.revision != revision for issuer, revision in basis.issuers):
            raise BadToken
        origin = _origin(snapshot, claims)
    except KeyError:
        raise BadToken from None
    actors, act = [], claims.act
    while act:
        actors.append(act.sub)
        act = act.act
    return Credential(
        dataclasses.replace(
            origin,
            scopes=frozenset(claims.scope.split()),
            # A rotation can have shortened a key's life since.
            expires_at=min([claims.exp, *(key.expires_at for key in keys)]),
        ),
        Token(claims.jti, claims.iss, claims.instance_id, tuple(actors)),
        basis.revocable,
        basis.keys,
        basis.issuers,
        claims.session,
        None if claims.aud == claims.iss else claims.aud,
    )


def public_claims(jwt: Jwt) -> dict[str, Any]:
    return {name: value for name, value in jwt.claims.items() if name != "countersign"}


def _origin(snapshot: Snapshot, claims: _Claims) -> Principal:
    """The principal as it is configured now. Raises KeyError if it is gone."""
    basis = claims.countersign
    if basis.key is not None:
        return snapshot.principals_by_key_id[basis.key]
    issuer = snapshot.issuers[basis.issuers[0][0]]
    agent, subject = issuer.agents[claims.client_id], claims.sub if basis.has_subject else ""
    team = basis.team if issuer.settings.team_claim else agent.team
    pseudonym = subject_key(snapshot.keys.journal_key, subject)
    return Principal(agent.pk, agent.name, subject, pseudonym, None, frozenset(), team)
