"""The URLs by which tokens name the gateway, and each of its MCP endpoints (RFC 8707)."""

import re

from django.conf import settings

from gateway.http.exchange import Exchange
from gateway.identity.jwts import Jwt

MCP_PATH = re.compile(r"/t/(?P<tenant>[-\w]+)(?:/v1)?/mcp(?:/[-.\w]{1,64})?/?", re.ASCII)


def origin_of(host: bytes) -> str:
    return settings.COUNTERSIGN_PUBLIC_URL or f"http://{host.decode('latin-1').lower()}"


def resource_asked(exchange: Exchange) -> str:
    """Empty outside the MCP routes."""
    if not exchange.resource_path:
        return ""
    return origin_of(exchange.headers.get(b"host", b"")) + exchange.resource_path.removesuffix("/")


def resource_named(jwt: Jwt, host: bytes, tenant: str) -> str:
    """The first of this tenant's MCP endpoints that a JWT is for, if any."""
    origin = origin_of(host)
    for audience in jwt.audiences():
        named = audience.startswith(origin) and MCP_PATH.fullmatch(audience, len(origin))
        if named and named["tenant"] == tenant:
            return audience.removesuffix("/")
    return ""
