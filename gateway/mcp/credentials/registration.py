"""How an authorization server comes to know the gateway as a client."""

import msgspec

from gateway.mcp.credentials import web
from gateway.mcp.credentials.discovery import Server
from gateway.mcp.credentials.errors import NoCredential
from gateway.mcp.credentials.token_endpoint import Client, known_error
from gateway.mcp.wire import Json
from tenants.snapshot import Snapshot

_METHODS = ("none", "client_secret_basic", "client_secret_post")


def client_metadata(tenant: str, redirect_uri: str) -> Json:
    return {
        "client_name": f"Countersign ({tenant})",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


async def introduced(
    snapshot: Snapshot, server: Server, nameless: Client, redirect_uri: str, document_url: str
) -> Client:
    """By its client ID metadata document, or else by RFC 7591."""
    if server.client_id_metadata_document_supported and document_url.startswith("https://"):
        return msgspec.structs.replace(nameless, id=document_url)
    if not server.registration_endpoint:
        raise NoCredential("its authorization server registers no clients, so its auth must set client_id")
    offered = server.token_endpoint_auth_methods_supported or ["client_secret_basic"]
    method = next((method for method in _METHODS if method in offered), "none")
    wanted = client_metadata(snapshot.keys.tenant, redirect_uri) | {
        "token_endpoint_auth_method": method,
        # OpenID providers take a plain http redirect only from a native client.
        "application_type": "web" if redirect_uri.startswith("https://") else "native",
    }
    answer = await web.request(
        snapshot, "its authorization server", "POST", server.registration_endpoint, json=wanted
    )
    given = answer.document
    client_id, secret = given.get("client_id"), given.get("client_secret") or ""
    if answer.status not in (200, 201) or not (client_id and isinstance(client_id, str)):
        cause = known_error(given.get("error")) or f"status {answer.status}"
        raise NoCredential(f"registering failed with {cause}, so its auth must set client_id")
    method = given.get("token_endpoint_auth_method") or method
    return msgspec.structs.replace(
        nameless,
        id=client_id,
        secret=secret if isinstance(secret, str) else "",
        posts_secret=method != "client_secret_basic",
    )
