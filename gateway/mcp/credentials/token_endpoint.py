"""Asks a token endpoint for tokens. Nothing that it says is passed on but OAuth's own error codes."""

import math
import re
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote

import msgspec

from gateway.mcp.credentials import web
from gateway.mcp.credentials.errors import GrantRefused, NoCredential
from gateway.mcp.wire import Json
from tenants.snapshot import Snapshot

# A token is renewed this long before its end, or at half its life if that is later.
RENEW_EARLY_SECONDS = 60
_NEVER = 2.0**40
_TOKEN = re.compile(r"[!-~]{1,16384}")
_ERRORS = (
    *("invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type"),
    *("invalid_scope", "invalid_target", "access_denied", "server_error", "temporarily_unavailable"),
    *("unsupported_response_type", "invalid_redirect_uri", "invalid_client_metadata"),
)


class Client(msgspec.Struct, frozen=True):
    """The gateway, as one token endpoint knows it."""

    token_url: str
    id: str | None
    posts_secret: bool = False
    # Empty for a server that takes none.
    resource: str = ""
    # From a dynamic registration. A configured secret stays with its backend.
    secret: str = ""

    def __repr__(self) -> str:
        return "Client()"


class Tokens(msgspec.Struct, frozen=True):
    access: str
    # In seconds since the epoch.
    renew_at: float
    expires_at: float
    refresh: str = ""

    def __repr__(self) -> str:
        return "Tokens()"

    @classmethod
    def lasting(cls, access: str, seconds: float, since: float, refresh: str = "") -> Tokens:
        end = since + seconds
        return cls(access, end - min(RENEW_EARLY_SECONDS, seconds / 2), end, refresh)


async def request_tokens(
    snapshot: Snapshot, client: Client, key: str, grant: Mapping[str, str | None], longest: float = _NEVER
) -> Tokens:
    """`key` is the backend's. The token counts as ended after `longest` seconds, whatever it claims."""
    form, headers, secret = {"resource": client.resource, **grant}, {}, client.secret or key
    if client.id and secret and not client.posts_secret:
        pair = f"{quote(client.id, safe='')}:{quote(secret, safe='')}"
        headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    elif client.id:
        form |= {"client_id": client.id, "client_secret": secret}
    asked_at, given = time.time(), {name: value for name, value in form.items() if value}
    answer = await web.request(snapshot, "its token endpoint", "POST", client.token_url, headers, data=given)
    # Some servers report an error under status 200.
    if answer.status != 200 or answer.document.get("error"):
        raise GrantRefused(answer.status, known_error(answer.document.get("error")))
    return read_tokens(answer.document, asked_at, longest)


def known_error(error: object) -> str:
    """Empty for any other text, which could hold a secret."""
    return str(error) if error in _ERRORS else ""


def read_tokens(document: Json, asked_at: float, longest: float = _NEVER) -> Tokens:
    access, refresh = document.get("access_token"), document.get("refresh_token")
    if not (isinstance(access, str) and _TOKEN.fullmatch(access)):
        raise NoCredential("its token endpoint gave no usable access_token")
    if str(document.get("token_type")).lower() == "dpop":
        raise NoCredential("its token endpoint gave a DPoP token, and only bearer tokens are supported")
    seconds = math.inf
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if (stated := float(document["expires_in"])) > 0:
            seconds = stated
    return Tokens.lasting(
        access, min(seconds, longest), asked_at, refresh if isinstance(refresh, str) else ""
    )
