"""The URLs by which tokens name the gateway, and each of its MCP endpoints (RFC 8707)."""

import re
from typing import Any

from django.conf import settings

from gateway.http.exchange import Exchange, Header
from gateway.identity.jwts import Jwt

MCP_PATH = re.compile(r"/t/(?P<tenant>[-\w]+)(?:/v1)?/mcp(?:/[-.\w]{1,64})?/?", re.ASCII)


class _HeadersAtPath(list[Header]):
    """An exchange keeps only its request's headers, so the path travels with them."""

    path: str


def origin_of(host: bytes) -> str:
    return settings.COUNTERSIGN_PUBLIC_URL or f"http://{host.decode('latin-1').lower()}"


def as_resource(application: Any) -> Any:
    """Wraps an MCP route, so that a token whose audience is the request's URL is good for that request."""

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        scope["headers"] = headers = _HeadersAtPath(scope["headers"])
        headers.path = scope["path"]
        await application(scope, receive, send)

    return serve


def resource_asked(exchange: Exchange) -> str:
    """Empty outside the MCP routes."""
    if not isinstance(exchange.raw_headers, _HeadersAtPath):
        return ""
    return origin_of(exchange.headers.get(b"host", b"")) + exchange.raw_headers.path.removesuffix("/")


def resource_named(jwt: Jwt, host: bytes, tenant: str) -> str:
    """The first of this tenant's MCP endpoints that a JWT is for, if any."""
    origin = origin_of(host)
    for audience in jwt.audiences():
        named = audience.startswith(origin) and MCP_PATH.fullmatch(audience, len(origin))
        if named and named["tenant"] == tenant:
            return audience.removesuffix("/")
    return ""
