"""JWTs from the issuers that a tenant trusts. A JWT chooses only within what its issuer's entry allows."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from django.core.exceptions import ValidationError

from gateway.identity.admission import revocable
from gateway.identity.credentials import Credential
from gateway.identity.issuer_keys import IssuerKeys
from gateway.identity.jwts import BadToken, Jwt
from gateway.receipts.events import Token
from tenants import validators
from tenants.keys import MAX_SCOPES, common_scopes, is_scope
from tenants.models import Agent, Revocation, revocable_name, subject_key
from tenants.snapshot import Issuer, Principal, Snapshot

logger = logging.getLogger(__name__)

MAX_ACTORS = 4
_MAX_SUBJECT_LENGTH = 256
Kind = Revocation.Kind


class _Unfit(Exception):
    """Why an entry cannot take a JWT that its issuer signed. It is for the log, and quotes no claim."""


@contextmanager
def _needs(otherwise: str) -> Iterator[None]:
    try:
        yield
    except BadToken, ValidationError, KeyError:
        raise _Unfit(otherwise) from None


async def verify_issued(
    keys: IssuerKeys, snapshot: Snapshot, jwt: Jwt, use: str, resource: str
) -> Credential:
    """The first entry, by name, that the JWT satisfies decides what it is."""
    reasons = {}
    for issuer in _entries_addressed(snapshot, jwt, use, resource):
        if _has_required_claims(issuer, jwt) and jwt.is_signed_by(await keys.for_jwt(snapshot, issuer, jwt)):
            try:
                credential = _credential(snapshot, issuer, jwt)
            except _Unfit as unfit:
                reasons[issuer.settings.name] = str(unfit)
                continue
            # Taken before its own date, it would outlive a revocation made in between.
            await asyncio.sleep(jwt.time("iat") - time.time())
            return credential
    for name, reason in reasons.items():
        _warn_once(snapshot.keys.tenant, snapshot.version, name, reason)
    raise BadToken


@lru_cache(maxsize=1024)
def _warn_once(tenant: str, version: int, issuer: str, reason: str) -> None:
    logger.warning("A JWT that issuer %s of tenant %s signed was refused: %s.", issuer, tenant, reason)


def _entries_addressed(snapshot: Snapshot, jwt: Jwt, use: str, resource: str) -> list[Issuer]:
    """`resource` is the URL of the MCP endpoint that the JWT came to, if it came to one."""
    stated = (jwt.claims.get("iss"), use)
    entries = [
        each for each in snapshot.issuers.values() if (each.settings.issuer, each.settings.use) == stated
    ]
    # Where the audience tells an issuer's entries apart, the URL must not open them all.
    is_one_audience = len({each.settings.audience for each in entries}) == 1
    if resource and is_one_audience and (jwt.is_for(resource) or jwt.is_for(f"{resource}/")):
        return entries
    return [each for each in entries if jwt.is_for(each.settings.audience)]


def _has_required_claims(issuer: Issuer, jwt: Jwt) -> bool:
    return all(
        any(pattern.matches(value) for value in _texts(jwt.claim(claim)) for pattern in patterns)
        for claim, patterns in issuer.required_claims.items()
    )


def _credential(snapshot: Snapshot, issuer: Issuer, jwt: Jwt) -> Credential:
    settings, keys = issuer.settings, snapshot.keys
    agent = _agent(issuer, jwt)
    stated, subject = _subject(issuer, jwt)
    pseudonym = subject_key(keys.journal_key, subject)

    def for_events(name: str) -> str:
        if stated and name == stated:
            return pseudonym
        validators.validate_identifier(name)
        return name

    try:
        token_id = for_events(_text(jwt.claims.get("jti")))
    except BadToken, ValidationError:
        token_id = jwt.digest()
    with _needs("its instance_claim is not up to 256 visible ASCII characters"):
        stated_instance = _text(jwt.claim(settings.instance_claim))
        instance = for_events(stated_instance) if stated_instance else None
    with _needs(f"its act is not a chain of up to {MAX_ACTORS} names in visible ASCII"):
        # An actor with an email address is a person too.
        actors = tuple(
            subject_key(keys.journal_key, name) if "@" in name and name != stated else for_events(name)
            for name in stated_actors(jwt)
        )
    with _needs("its team_claim is not one name of letters, digits, hyphens, dots and underscores"):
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
        ids += [revocable(tenant_id, Kind.INSTANCE, name) for name in {stated_instance, instance}]
    if subject:
        # Under both names: an operator who leaves the issuer's out must not revoke nothing.
        ids += [
            revocable(tenant_id, Kind.SUBJECT, subject_key(keys.journal_key, name), issued_at=issued_at)
            for name in map(revocable_name, {subject, stated})
        ]
    token = Token(token_id, settings.issuer, instance, actors)
    basis = ((settings.pk, settings.revision),)
    return Credential(principal, token, tuple(ids), issuers=basis, audiences=jwt.audiences())


def _agent(issuer: Issuer, jwt: Jwt) -> Agent:
    claim = issuer.settings.agent_claim
    with _needs("it names none of the issuer's agents"):
        return issuer.agents[_text(jwt.claim(claim)) if claim else next(iter(issuer.agents), "")]


def _subject(issuer: Issuer, jwt: Jwt) -> tuple[str, str]:
    """As the JWT states it, and as the tenant knows it."""
    settings = issuer.settings
    if not settings.subject_claim:
        return "", ""
    # Where people sign themselves up, they can give anyone's address.
    if settings.subject_claim in ("email", "/email") and _texts(jwt.claims.get("email_verified")) == [
        "false"
    ]:
        raise _Unfit("its email_verified is false")
    with _needs(f"its subject_claim is not a name of 1 to {_MAX_SUBJECT_LENGTH} printable characters"):
        stated = _text(jwt.claim(settings.subject_claim))
        subject = f"{settings.name}:{stated}" if settings.qualify_subjects else stated
        validators.validate_printable(subject)
        if not stated or len(subject) > _MAX_SUBJECT_LENGTH:
            raise BadToken
    return stated, subject


def _scopes(issuer: Issuer, jwt: Jwt) -> frozenset[str]:
    stated = jwt.claim(issuer.settings.scope_claim)
    if stated is None:
        return frozenset(issuer.settings.scopes)
    wanted = {scope for text in _texts(stated) for scope in text.split()}
    if len(wanted) > 4 * MAX_SCOPES:
        raise _Unfit(f"its scope_claim has over {4 * MAX_SCOPES} scopes")
    return common_scopes(issuer.settings.scopes, set(filter(is_scope, wanted)))


def stated_actors(jwt: Jwt) -> list[str]:
    actors: list[str] = []
    act = jwt.claims.get("act")
    while act is not None:
        if not isinstance(act, dict) or len(actors) == MAX_ACTORS:
            raise BadToken
        actors.append(_text(act.get("sub") or act.get("client_id")))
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
