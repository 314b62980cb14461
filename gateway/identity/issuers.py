"""JWTs from the issuers that a tenant trusts. A JWT chooses only within what its issuer's entry allows."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError

from gateway.identity.admission import revocable
from gateway.identity.credentials import Credential
from gateway.identity.issuer_keys import IssuerKeys
from gateway.identity.jwts import BadToken, Jwt
from gateway.receipts.events import Token
from tenants import validators
from tenants.keys import MAX_SCOPES, common_scopes, is_scope
from tenants.models import Agent, Revocation, subject_key
from tenants.snapshot import Issuer, Principal, Snapshot

MAX_ACTORS = 4
_MAX_SUBJECT_LENGTH = 256
Kind = Revocation.Kind


async def verify_issued(keys: IssuerKeys, snapshot: Snapshot, jwt: Jwt, use: str) -> Credential:
    """The first entry, by name, that the JWT satisfies decides what it is."""
    for issuer in snapshot.issuers.values():
        if (
            issuer.settings.use == use
            and _covers(issuer, jwt)
            and jwt.is_signed_by(await keys.for_jwt(snapshot, issuer, jwt))
        ):
            with suppress(BadToken, ValidationError):
                credential = _credential(snapshot, issuer, jwt)
                # Taken before its own date, it would outlive a revocation made in between.
                await asyncio.sleep(jwt.time("iat") - time.time())
                return credential
    raise BadToken


def _covers(issuer: Issuer, jwt: Jwt) -> bool:
    if jwt.claims.get("iss") != issuer.settings.issuer or not jwt.is_for(issuer.settings.audience):
        return False
    return all(
        any(pattern.matches(value) for value in _texts(jwt.claim(claim)) for pattern in patterns)
        for claim, patterns in issuer.required_claims.items()
    )


def _credential(snapshot: Snapshot, issuer: Issuer, jwt: Jwt) -> Credential:
    settings, keys = issuer.settings, snapshot.keys
    agent = _agent(issuer, jwt)
    stated = subject = _text(jwt.claim(settings.subject_claim))
    if stated and settings.qualify_subjects:
        subject = f"{settings.name}:{stated}"
    if (settings.subject_claim and not stated) or len(subject) > _MAX_SUBJECT_LENGTH:
        raise BadToken
    validators.validate_printable(subject)
    pseudonym = subject_key(keys.journal_key, subject)

    def for_events(name: str) -> str:
        if stated and name == stated:
            return pseudonym
        validators.validate_identifier(name)
        return name

    try:
        token_id = for_events(_text(jwt.claims.get("jti")))
    except (BadToken, ValidationError):
        token_id = jwt.digest()
    instance = _text(jwt.claim(settings.instance_claim))
    token = Token(
        token_id,
        settings.issuer,
        for_events(instance) if instance else None,
        tuple(map(for_events, _actors(jwt))),
    )
    if team := _text(jwt.claim(settings.team_claim)):
        Agent._meta.get_field("team").run_validators(team)
    principal = Principal(
        agent.pk,
        agent.name,
        subject,
        pseudonym,
        None,
        _scopes(issuer, jwt),
        team or agent.team,
        jwt.time("exp"),
    )

    tenant_id, issued_at = keys.tenant_id, jwt.time("iat")
    ids = [
        revocable(tenant_id, Kind.TOKEN, token_id),
        revocable(tenant_id, Kind.TOKEN, token_id, issuer=settings.issuer),
        revocable(tenant_id, Kind.AGENT, agent.name, issued_at=issued_at),
    ]
    if instance:
        ids += [revocable(tenant_id, Kind.INSTANCE, name) for name in {instance, for_events(instance)}]
    if subject:
        # Under both names: an operator who leaves the issuer's out must not revoke nothing.
        ids += [
            revocable(tenant_id, Kind.SUBJECT, subject_key(keys.journal_key, name), issued_at=issued_at)
            for name in {subject, stated}
        ]
    return Credential(principal, token, tuple(ids), issuers=((settings.pk, settings.revision),))


def _agent(issuer: Issuer, jwt: Jwt) -> Agent:
    claim = issuer.settings.agent_claim
    name = _text(jwt.claim(claim)) if claim else next(iter(issuer.agents), "")
    if name not in issuer.agents:
        raise BadToken
    return issuer.agents[name]


def _scopes(issuer: Issuer, jwt: Jwt) -> frozenset[str]:
    stated = jwt.claim(issuer.settings.scope_claim)
    if stated is None:
        return frozenset(issuer.settings.scopes)
    wanted = {scope for text in _texts(stated) for scope in text.split()}
    if len(wanted) > 4 * MAX_SCOPES:
        raise BadToken
    return common_scopes(issuer.settings.scopes, set(filter(is_scope, wanted)))


def _actors(jwt: Jwt) -> list[str]:
    actors: list[str] = []
    act = jwt.claims.get("act")
    while act is not None:
        if not isinstance(act, dict) or len(actors) == MAX_ACTORS:
            raise BadToken
        actors.append(_text(act.get("sub")))
        act = act.get("act")
    return actors


def _text(value: Any) -> str:
    """Empty for an absent claim."""
    if value is not None and type(value) not in (str, int):
        raise BadToken
    return "" if value is None else str(value)


def _texts(value: Any) -> list[str]:
    """A claim's values, with numbers and booleans as JSON spells them."""
    return [
        item if isinstance(item, str) else str(item).lower()
        for item in (value if isinstance(value, list) else [value])
        if isinstance(item, str | int)
    ]
