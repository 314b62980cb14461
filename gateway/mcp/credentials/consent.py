"""An admin's consent: OAuth's authorization code flow, with PKCE. For views, so it is synchronous."""

import asyncio
import hashlib
import secrets
from collections.abc import Mapping
from datetime import timedelta
from urllib.parse import urlencode

import msgspec
from joserfc.util import urlsafe_b64encode

from gateway.journal.leases import database_now
from gateway.mcp.credentials import grants
from gateway.mcp.credentials.discovery import (
    Resource,
    Server,
    configured_client,
    find_resource,
    find_server,
    is_same_server,
)
from gateway.mcp.credentials.errors import NoCredential
from gateway.mcp.credentials.registration import introduced
from gateway.mcp.credentials.token_endpoint import Client, known_error, request_tokens
from gateway.mcp.tables import ConsentRequest
from tenants import models, vault
from tenants.actions.backends import change_consent
from tenants.actions.editing import editing
from tenants.roles import Actor
from tenants.snapshot import Backend, Snapshot

CONSENT_MINUTES = 10
_CHANGED = "it was changed meanwhile. Start again"


class _Pending(msgspec.Struct, frozen=True):
    server: Server
    client: Client
    verifier: str
    redirect_uri: str


def begin(actor: Actor, snapshot: Snapshot, backend: Backend, redirect_uri: str, document_url: str) -> str:
    """The URL at which the admin consents. Raises NoCredential."""
    server, client, scopes = asyncio.run(_prepare(snapshot, backend, redirect_uri, document_url))
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(48)
    mark = _mark(actor, backend, state)
    ConsentRequest.unscoped.create(
        state=mark,
        tenant_id=snapshot.keys.tenant_id,
        backend_id=backend.id,
        auth_version=backend.auth_version,
        sealed=vault.seal(msgspec.json.encode(_Pending(server, client, verifier, redirect_uri)), mark),
        expires_at=database_now() + timedelta(minutes=CONSENT_MINUTES),
    )
    query = {
        "response_type": "code",
        "client_id": client.id,
        "redirect_uri": redirect_uri,
        "state": state,
        "code_challenge": urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode(),
        "code_challenge_method": "S256",
        "resource": client.resource,
        "scope": " ".join(scopes),
    }
    url, given = server.authorization_endpoint or "", {name: value for name, value in query.items() if value}
    return f"{url}{'&' if '?' in url else '?'}{urlencode(given)}"


def finish(
    actor: Actor, tenant: models.Tenant, snapshot: Snapshot, backend: Backend, answer: Mapping[str, str]
) -> None:
    """`answer` is the query that the admin came back with. Raises NoCredential."""
    pending = _spend(actor, backend, answer.get("state", ""))
    if not _is_from(pending.server, answer.get("iss")):
        raise NoCredential("the answer does not come from its issuer")
    if "error" in answer or not answer.get("code"):
        raise NoCredential(f"its authorization server answered {known_error(answer.get('error')) or 'no'}")
    form = {
        "grant_type": "authorization_code",
        "code": answer["code"],
        "code_verifier": pending.verifier,
        "redirect_uri": pending.redirect_uri,
    }
    tokens = asyncio.run(request_tokens(snapshot, pending.client, backend.api_key, form))
    with editing(actor, tenant) as edit:
        row = models.Backend.active(tenant).filter(pk=backend.id, auth_version=backend.auth_version).first()
        if row is None:
            raise NoCredential(_CHANGED)
        change_consent(edit, row, was_connected=grants.row_of(row).exists(), is_connected=True)
        grants.create(row, grants.Grant(pending.client, tokens), actor.name)


def disconnect(actor: Actor, tenant: models.Tenant, backend_id: int) -> None:
    with editing(actor, tenant) as edit:
        row = models.Backend.active(tenant).filter(pk=backend_id).first()
        if row and grants.row_of(row).delete()[0]:
            change_consent(edit, row, was_connected=True, is_connected=False)


async def _prepare(
    snapshot: Snapshot, backend: Backend, redirect_uri: str, document_url: str
) -> tuple[Server, Client, list[str]]:
    auth = backend.settings.auth
    if auth.token_url:
        resource, server = (
            Resource(backend.url),
            Server(auth.issuer or "", auth.token_url, auth.authorization_url),
        )
    else:
        resource = await find_resource(snapshot, backend)
        server = await find_server(snapshot, auth.issuer or (resource.authorization_servers or [""])[0])
        if not server.authorization_endpoint or "S256" not in (server.code_challenge_methods_supported or ()):
            raise NoCredential("its authorization server does not offer consent with PKCE (S256)")
    client = configured_client(backend, server, resource.resource)
    if not client.id:
        client = await introduced(snapshot, server, client, redirect_uri, document_url)
    scopes = auth.scopes or resource.scopes_supported or []
    # Without it, an OpenID provider gives no refresh token.
    if scopes and not auth.scopes and "offline_access" in (server.scopes_supported or ()):
        scopes = [*scopes, "offline_access"]
    return server, client, list(dict.fromkeys(scopes))


def _spend(actor: Actor, backend: Backend, state: str) -> _Pending:
    mark = _mark(actor, backend, state)
    rows = ConsentRequest.unscoped.filter(state=mark, expires_at__gt=database_now())
    row = rows.first()
    if row is None or not rows.delete()[0]:
        raise NoCredential(f"this consent is used, someone else's, or over {CONSENT_MINUTES} minutes old")
    if row.auth_version != backend.auth_version:
        raise NoCredential(_CHANGED)
    return msgspec.json.decode(vault.unseal(row.sealed, mark), type=_Pending)


def _is_from(server: Server, issuer: str | None) -> bool:
    """RFC 9207."""
    if issuer is None:
        return not server.authorization_response_iss_parameter_supported
    return (
        issuer == server.issuer
        if server.issuer
        else is_same_server(issuer, server.authorization_endpoint or "")
    )


def _mark(actor: Actor, backend: Backend, state: str) -> str:
    return hashlib.sha256(
        f"consent of user {actor.user_id} to backend {backend.id}: {state}".encode()
    ).hexdigest()
