"""Tokens that speak for one caller, to one backend, about one tool."""

import dataclasses
import time
from urllib.parse import quote

from django.conf import settings

from gateway.identity.callers import Caller
from gateway.identity.credentials import Credential
from gateway.identity.narrowing import narrowed
from gateway.identity.tokens import sign_token
from gateway.mcp.credentials.discovery import Server, configured_client, is_same_server
from gateway.mcp.credentials.errors import GrantRefused, NoCredentialForCaller
from gateway.mcp.credentials.token_endpoint import Tokens, request_tokens
from gateway.mcp.views import SEPARATOR
from gateway.receipts.events import Token
from tenants.keys import common_scopes
from tenants.snapshot import Backend

OWN_TOKEN_SECONDS = 120
EXCHANGED_SECONDS = 15 * 60
_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
_REFUSALS_OF_SUBJECT = ("invalid_request", "invalid_grant", "invalid_scope", "access_denied")


def own_token(caller: Caller, backend: Backend, tool: str | None, audience: str) -> Tokens:
    """One of the gateway's, which falls with the caller's credential."""
    now, held = time.time(), caller.credential or Credential(caller.principal)
    parent = Credential(
        dataclasses.replace(caller.principal, scopes=_scopes(caller, backend, tool)),
        caller.token or Token("", ""),
        held.revocable,
        held.keys,
        held.issuers,
        held.session,
    )
    latest = min(
        caller.principal.expires_at, now + min(OWN_TOKEN_SECONDS, settings.COUNTERSIGN_TOKEN_SECONDS)
    )
    tenant_id = caller.snapshot.keys.tenant_id
    child = narrowed(parent, {}, tenant_id=tenant_id, issuer=caller.gateway, backend=audience, latest=latest)
    return Tokens.lasting(sign_token(caller.snapshot, child), child.principal.expires_at - now, now)


async def exchanged_token(caller: Caller, backend: Backend, tool: str | None) -> Tokens:
    """RFC 8693. The caller's own token goes back only to the server that issued it."""
    auth = backend.settings.auth
    assert auth.token_url is not None
    if caller.token and _audiences(caller) and is_same_server(caller.token.issuer, auth.token_url):
        subject, subject_type = caller.key.decode(), "access_token"
    else:
        subject, subject_type = own_token(caller, backend, tool, auth.token_url).access, "jwt"
    scopes = [
        scope.replace("{tool}", _in_scope(tool or ""))
        for scope in auth.scopes
        if tool or "{tool}" not in scope
    ]
    form = {
        "grant_type": _EXCHANGE,
        "subject_token": subject,
        "subject_token_type": _TOKEN_TYPE + subject_type,
        "requested_token_type": f"{_TOKEN_TYPE}access_token",
        "audience": auth.audience,
        "scope": " ".join(scopes if auth.scopes else sorted(_scopes(caller, backend, tool))),
    }
    client = configured_client(backend, Server("", auth.token_url), backend.url)
    try:
        return await request_tokens(caller.snapshot, client, backend.api_key, form, EXCHANGED_SECONDS)
    except GrantRefused as refusal:
        if refusal.error in _REFUSALS_OF_SUBJECT:
            raise NoCredentialForCaller(
                f"its token endpoint refused your credential with {refusal.error}"
            ) from None
        raise


def callers_token(caller: Caller, backend: Backend) -> str:
    audience = backend.settings.auth.audience or backend.url
    if audience not in _audiences(caller) or _names_gateway(caller, backend, audience):
        raise NoCredentialForCaller(
            "it takes the caller's own token, so call with one that your identity provider issued for it"
        )
    return caller.key.decode()


def _names_gateway(caller: Caller, backend: Backend, audience: str) -> bool:
    if f"{audience}/".startswith(f"{caller.gateway}/"):
        return True
    issuers = caller.snapshot.issuers.values()
    return audience != backend.url and any(audience == issuer.settings.audience for issuer in issuers)


def _audiences(caller: Caller) -> tuple[str, ...]:
    return caller.credential.audiences if caller.credential else ()


def _scopes(caller: Caller, backend: Backend, tool: str | None) -> frozenset[str]:
    """Outside a call, those that the caller holds for the backend."""
    prefix = f"tool:{backend.name}{SEPARATOR}"
    if tool is None:
        return common_scopes(caller.principal.scopes, [f"{prefix}*"])
    return frozenset([prefix + _in_scope(tool)])


def _in_scope(tool: str) -> str:
    """A space or a * in its name would widen the scope."""
    return quote(tool, safe="/:")
