"""How the gateway proves itself to a tool backend. The secret, if there is one, is the backend's key."""

import re
from typing import Annotated, Literal

from django.core.exceptions import ValidationError
from msgspec import Meta

from tenants import validators
from tenants.policies.base import Pattern, Spec
from tenants.policies.shapes import given_fields

Address = Annotated[str, Meta(min_length=1, max_length=2000)]

_CLIENT = ("client_id", "client_auth", "token_url", "scopes", "resource")
# Beside `kind`, the fields that each kind takes.
AUTH_FIELDS = {
    "none": (),
    "header": ("header", "prefix"),
    "client_credentials": (*_CLIENT, "issuer", "audience"),
    "consent": (*_CLIENT, "issuer", "authorization_url"),
    "exchange": (*_CLIENT, "audience"),
    "caller": ("audience",),
}
# HTTP, MCP or the gateway gives these a meaning of its own.
_TAKEN_HEADERS = {
    *("accept", "connection", "expect", "host", "idempotency-key", "keep-alive", "last-event-id", "origin"),
    *("te", "traceparent", "tracestate", "trailer", "transfer-encoding", "upgrade", "user-agent"),
}
_TAKEN_PREFIXES = ("accept-", "content-", "mcp-", "proxy-", "x-countersign-")


class Auth(Spec, frozen=True, kw_only=True):
    kind: Annotated[
        Literal["none", "header", "client_credentials", "consent", "exchange", "caller"],
        Meta(description="With header, the backend's key is sent if it has one."),
    ] = "header"
    header: Annotated[str, Meta(max_length=128, description="The header that takes the key.")] = (
        "Authorization"
    )
    prefix: Annotated[
        Annotated[str, Meta(max_length=64, pattern=r"\A[ -~]*\Z")] | None,
        Meta(description="A word before the key. By default Bearer in Authorization, and none elsewhere."),
    ] = None
    client_id: Annotated[Address | None, Meta(description="The OAuth client, whose secret is the key.")] = (
        None
    )
    client_auth: Annotated[
        Literal["basic", "post"] | None, Meta(description="How the secret is sent, if not as metadata says.")
    ] = None
    issuer: Annotated[Address | None, Meta(description="The authorization server.")] = None
    authorization_url: Annotated[Address | None, Meta(description="Where an admin consents.")] = None
    token_url: Annotated[Address | None, Meta(description="The token endpoint.")] = None
    scopes: Annotated[list[Pattern], Meta(max_length=100, description="The scopes to ask for.")] = []
    resource: Annotated[
        Annotated[str, Meta(max_length=2000, pattern=r"\A[!-~]*\Z")] | None,
        Meta(description="RFC 8707's resource, by default the backend's. An empty string sends none."),
    ] = None
    audience: Annotated[Address | None, Meta(description="What tokens call the backend.")] = None

    def __post_init__(self) -> None:
        given = given_fields(self)
        for name in given:
            if name != "kind" and name not in AUTH_FIELDS[self.kind]:
                kinds = " or ".join(kind for kind, fields in AUTH_FIELDS.items() if name in fields)
                raise ValueError(f"{name} is for auth of kind {kinds}")
        if not re.fullmatch(r"[A-Za-z0-9_-]+", self.header):
            raise ValueError("header is only a name, such as X-API-Key. Its value is the backend's key")
        if self.header.lower() in _TAKEN_HEADERS or self.header.lower().startswith(_TAKEN_PREFIXES):
            raise ValueError("header names one that the protocol uses. Choose another, such as X-API-Key")
        for name in ("client_id", "audience"):
            if not given.get(name, "").isprintable():
                raise ValueError(f"{name} holds a character that is not text")
        for name in ("issuer", "authorization_url", "token_url"):
            try:
                if name in given:
                    validators.validate_oauth_url(given[name])
            except ValidationError as error:
                raise ValueError(f"{name} is not usable. {error.messages[0]}") from None
        if self.kind == "client_credentials" and not self.client_id:
            raise ValueError("set client_id")
        if self.kind == "consent" and bool(self.authorization_url) != bool(self.token_url):
            raise ValueError("set both authorization_url and token_url, or neither")
        if self.kind == "consent" and self.token_url and not self.client_id:
            raise ValueError("set client_id, since only a server that is discovered can register one")
        if self.kind == "exchange" and not self.token_url and (extra := sorted(given.keys() - {"kind"})):
            raise ValueError(f"{extra[0]} is for an exchange at a token_url")

    @property
    def takes_key(self) -> bool:
        # With the gateway's own tokens it is never sent. The backend proves itself with it, to introspect.
        is_own_exchange = self.kind == "exchange" and not self.token_url
        return self.kind == "header" or is_own_exchange or self.client_id is not None

    @property
    def key_goes_to(self) -> tuple[str | None, ...]:
        """Beside the backend's own URL, all that decides who gets the key."""
        return ("backend",) if self.kind == "header" else (self.issuer, self.token_url)
