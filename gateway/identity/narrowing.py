"""What a new token may be, given the credential that it comes of. No I/O."""

import dataclasses
import secrets
import time
from contextlib import suppress

from django.conf import settings
from django.core.exceptions import ValidationError

from gateway.http.oauth import Form, OAuthError
from gateway.identity.admission import revocable
from gateway.identity.callers import valid_session_name
from gateway.identity.credentials import Credential
from gateway.identity.issuers import MAX_ACTORS
from gateway.receipts.events import Token
from gateway.refusals import Code, Refusal
from tenants.keys import MAX_SCOPES, Scope, common_scopes, grants, grants_any, is_scope
from tenants.models import TOOL_KINDS, Revocation
from tenants.snapshot import Backend, Principal
from tenants.validators import validate_identifier


def delegated(parent: Credential, actor: Credential | None) -> Credential:
    """The parent with one more in its chain of actors. It may do only what both may, while both stand."""
    token = parent.token or Token("", "")
    if len(token.actors) >= MAX_ACTORS:
        raise Refusal(Code.INVALID_REQUEST, f"A token passes through at most {MAX_ACTORS} actors.")
    if actor and ((actor.token and actor.token.actors) or actor.session):
        raise Refusal(
            Code.INVALID_REQUEST, "The actor_token must be neither delegated nor bound to a session."
        )
    actor = actor or parent
    return Credential(
        dataclasses.replace(
            parent.principal,
            scopes=common_scopes(parent.principal.scopes, actor.principal.scopes),
            expires_at=min(parent.principal.expires_at, actor.principal.expires_at),
        ),
        Token(
            token.id,
            token.issuer,
            (actor.token and actor.token.instance) or token.instance,
            (actor.principal.agent, *token.actors),
        ),
        tuple(dict.fromkeys(parent.revocable + actor.revocable)),
        tuple(dict.fromkeys(parent.keys + actor.keys)),
        tuple(dict.fromkeys(parent.issuers + actor.issuers)),
        parent.session,
    )


def narrowed(
    parent: Credential, form: Form, *, tenant_id: int, issuer: str, backend: str | None, latest: float
) -> Credential:
    """A new token, cut down as the form asks, that ends by `latest` and falls with its parent."""
    assert parent.token is not None
    token_id, instance = secrets.token_hex(16), parent.token.instance
    # By an operator, and by its holder.
    own = (revocable(tenant_id, Revocation.Kind.TOKEN, token_id, issuer=each) for each in ("", issuer))
    ids = [*parent.revocable, *own]
    if "instance_id" in form:
        instance = _instance_below(parent.token.instance or _name_of(parent.principal), form["instance_id"])
        # Under both names: an operator who gives only the chosen one must not revoke nothing.
        ids += [
            revocable(tenant_id, Revocation.Kind.INSTANCE, name) for name in (instance, form["instance_id"])
        ]
    session = valid_session_name(form["session"]) if "session" in form else parent.session
    if parent.session not in (None, session):
        raise Refusal(Code.INVALID_REQUEST, "This token is bound to another session.")
    return Credential(
        dataclasses.replace(
            parent.principal,
            scopes=_scopes(parent, form),
            expires_at=int(min(latest, time.time() + _seconds(form))),
        ),
        Token(token_id, issuer, instance, parent.token.actors),
        tuple(ids),
        parent.keys,
        parent.issuers,
        session,
        backend,
    )


def may_address(principal: Principal, backend: Backend) -> bool:
    """Whether its grants and scopes would let it reach this backend through the gateway."""
    needed = f"tool:{backend.name}__" if backend.kind in TOOL_KINDS else Scope.CHAT
    return backend.serves(principal) and grants_any(principal.scopes, needed)


def _scopes(parent: Credential, form: Form) -> frozenset[str]:
    held = parent.principal.scopes
    wanted = frozenset(form.get("scope", "").split())
    if len(wanted) > MAX_SCOPES:
        raise OAuthError("invalid_scope", f"Ask for at most {MAX_SCOPES} scopes.")
    if not all(is_scope(scope) and grants(held, scope) for scope in wanted):
        raise OAuthError("invalid_scope", "Ask only for scopes that the credential has.")
    return wanted or held


def _seconds(form: Form) -> int:
    asked = form.get("expires_in")
    if asked is None:
        return settings.COUNTERSIGN_TOKEN_SECONDS
    if not (asked.isdecimal() and len(asked) < 12 and int(asked) > 0):
        raise Refusal(Code.INVALID_REQUEST, "The expires_in parameter is a whole number of seconds, from 1.")
    return min(int(asked), settings.COUNTERSIGN_TOKEN_SECONDS)


def _name_of(principal: Principal) -> str:
    return f"{principal.agent}:{principal.subject_key[:16]}" if principal.subject else principal.agent


def _instance_below(parent: str, name: str) -> str:
    """A name that its holder chose, put where it cannot pass for anyone else's."""
    instance = f"{parent}/{name}"
    with suppress(ValidationError):
        validate_identifier(instance)
        if "/" not in name:
            return instance
    raise Refusal(
        Code.INVALID_REQUEST,
        "The instance_id is visible ASCII without a slash, of at most 256 characters with its parent's.",
    )
