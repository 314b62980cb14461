"""RFC 9728: how an MCP client finds the identity providers that a tenant trusts."""

from gateway.http.exchange import Exchange
from gateway.identity.resources import MCP_PATH, origin_of
from gateway.mcp.wire import Json
from tenants.keys import Scope, grants_any
from tenants.models import Issuer
from tenants.snapshot import Snapshot

WELL_KNOWN = "/.well-known/oauth-protected-resource"


def challenge(exchange: Exchange, path: str) -> bytes:
    """The WWW-Authenticate of a 401. It is the same whether or not the tenant and the backend exist."""
    if not MCP_PATH.fullmatch(path):
        return b"Bearer"
    url = origin_of(exchange.headers.get(b"host", b"")) + WELL_KNOWN + path.removesuffix("/")
    return f'Bearer resource_metadata="{url}"'.encode()


def describe_resource(snapshot: Snapshot, resource: str) -> Json | None:
    """None if there is nowhere to sign in."""
    entries = [
        entry
        for entry in (issuer.settings for issuer in snapshot.issuers.values())
        if entry.use == Issuer.Use.TOKENS
        and entry.issuer.startswith(("https://", "http://"))
        and grants_any(entry.scopes, "tool:")
    ]
    if not entries:
        return None
    return {
        "resource": resource,
        "authorization_servers": list(dict.fromkeys(entry.issuer for entry in entries)),
        "bearer_methods_supported": ["header"],
        # Never an entry's own scopes, which can name backends. They cut this one down.
        "scopes_supported": [Scope.TOOLS if any(entry.scope_claim for entry in entries) else "openid"],
    }
