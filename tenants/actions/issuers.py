"""The identity providers whose JWTs a tenant trusts."""

import json
from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ValidationError

from tenants.actions.editing import Edit, validate
from tenants.actions.keys import check_content_scope, checked_scopes, find_agent
from tenants.jwks import UnusableJwks, is_secret, read_jwks
from tenants.keys import DEFAULT_SCOPES, grants
from tenants.models import Agent, Issuer
from tenants.validators import validate_keys_url

MAX_ISSUERS = 256
MAX_PATTERNS = 64
MAX_PATTERN_LENGTH = 512

# Anyone with an account there can have these sign a JWT for any audience.
_SHARED_ISSUERS = (
    "https://token.actions.githubusercontent.com",
    "https://gitlab.com",
    "https://accounts.google.com",
    "accounts.google.com",
    "https://agent.buildkite.com",
    "https://app.terraform.io",
)
# These say nothing about whose JWT it is.
_COMMON_CLAIMS = ("iss", "aud")


def save_issuer(
    edit: Edit, *, name: str, agents: Iterable[str], scopes: Iterable[str] = DEFAULT_SCOPES, **settings: Any
) -> Issuer:
    """Create or replace the issuer of this name. `settings` are the rest of Issuer.SETTINGS."""
    issuer = Issuer(tenant=edit.tenant, name=name, scopes=checked_scopes(scopes), **settings)
    validate(issuer)
    granted = [find_agent(edit, agent, "agents") for agent in sorted(set(agents))]
    if not granted:
        raise ValidationError({"agents": "Name the agent that this issuer's JWTs stand for."})
    if len(granted) > 1 and not issuer.agent_claim:
        raise ValidationError({"agent_claim": "With several agents, name the claim that chooses one."})
    if issuer.subject_claim and issuer.subject_claim in (issuer.instance_claim, issuer.team_claim):
        raise ValidationError(
            {"subject_claim": "Instances and teams can never be erased, so they cannot share this claim."}
        )
    _check_keys(issuer)
    _check_required_claims(issuer)

    before = None
    if stored := Issuer.active(edit.tenant).filter(name=name).first():
        same = all(getattr(stored, each) == getattr(issuer, each) for each in Issuer.SETTINGS)
        if same and set(stored.active_agents()) == set(granted):
            return stored
        before = stored.describe()
        issuer.pk, issuer.created_at = stored.pk, stored.created_at
        issuer.revision = stored.revision + (not _only_adds(stored, issuer, granted))
    elif Issuer.active(edit.tenant).count() >= MAX_ISSUERS:
        raise ValidationError({"name": f"A tenant has at most {MAX_ISSUERS} issuers."})
    check_content_scope(edit, issuer.scopes)
    issuer.save()
    issuer.agents.set(granted)
    edit.saved(issuer, before)
    return issuer


def retire_issuer(edit: Edit, issuer: Issuer) -> None:
    """Its JWTs, and every token that came of them, are refused from now on."""
    edit.remove(issuer)


def _only_adds(old: Issuer, new: Issuer, agents: list[Agent]) -> bool:
    """Whether it differs only by more keys, scopes or agents, so that its tokens can stand."""
    old_keys: list[Any] = old.jwks["keys"] if old.jwks else []
    new_keys: list[Any] = new.jwks["keys"] if new.jwks else []
    return (
        all(getattr(old, each) == getattr(new, each) for each in {*Issuer.SETTINGS} - {"jwks", "scopes"})
        and bool(old_keys) == bool(new_keys)
        and all(key in new_keys for key in old_keys)
        and all(grants(new.scopes, scope) for scope in old.scopes)
        and set(old.active_agents()) <= set(agents)
    )


def _check_keys(issuer: Issuer) -> None:
    if issuer.jwks is None:
        if not issuer.jwks_url:
            try:
                validate_keys_url(issuer.issuer)
            except ValidationError as error:
                message = f"Its keys cannot be discovered, so give jwks_url or jwks. {error.messages[0]}"
                raise ValidationError({"issuer": message}) from None
        return
    if issuer.jwks_url:
        raise ValidationError({"jwks": "Give the keys or their URL, not both."})
    try:
        text = json.dumps(issuer.jwks).encode()
        read_jwks(text)
    except UnusableJwks as error:
        raise ValidationError({"jwks": str(error)}) from None
    if any(isinstance(member, dict) and is_secret(member) for member in issuer.jwks["keys"]):
        raise ValidationError({"jwks": "This holds a private key. Give only the public ones."})
    if b"\\u0000" in text:
        raise ValidationError({"jwks": "Use no control characters."})


def _check_required_claims(issuer: Issuer) -> None:
    if issuer.required_claims is None:
        issuer.required_claims = {}
    required = issuer.required_claims
    if not isinstance(required, dict) or len(required) > MAX_PATTERNS:
        raise ValidationError({"required_claims": f"Use an object of at most {MAX_PATTERNS} claims."})
    narrows = False
    for claim, wanted in required.items():
        patterns = wanted if isinstance(wanted, list) else [wanted]
        if not (0 < len(patterns) <= MAX_PATTERNS and all(map(_is_text, [claim, *patterns]))):
            message = (
                f"Give each claim a string, or a list of 1 to {MAX_PATTERNS} strings, "
                f"of 1 to {MAX_PATTERN_LENGTH} printable characters."
            )
            raise ValidationError({"required_claims": message})
        narrows |= claim not in _COMMON_CLAIMS and all(pattern.strip("*") for pattern in patterns)
    if not narrows and (issuer.use == Issuer.Use.ASSERTIONS or issuer.issuer in _SHARED_ISSUERS):
        message = (
            "Any workload of this issuer can get a JWT for your audience. Say which are yours, "
            'such as {"sub": "repo:acme/*"}.'
        )
        raise ValidationError({"required_claims": message})


def _is_text(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_PATTERN_LENGTH and value.isprintable()
