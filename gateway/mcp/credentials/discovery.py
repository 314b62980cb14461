"""Finds a backend's authorization server (RFC 9728), and that server's endpoints (RFC 8414, OpenID)."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

import msgspec
from django.core.exceptions import ValidationError

from gateway.mcp.credentials import web
from gateway.mcp.credentials.errors import NoCredential
from gateway.mcp.credentials.metadata import WELL_KNOWN
from gateway.mcp.credentials.token_endpoint import Client
from tenants.snapshot import Backend, Snapshot
from tenants.validators import origin, validate_oauth_url

_PARAMETER = re.compile(r'(?<![\w-])([\w-]{1,64}) *= *(?:"([^"]*)"|([^\s,"]+))')
_PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}


class Resource(msgspec.Struct, frozen=True):
    resource: str
    authorization_servers: list[str] | None = None
    scopes_supported: list[str] | None = None


class Server(msgspec.Struct, frozen=True):
    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    client_id_metadata_document_supported: bool | None = None
    authorization_response_iss_parameter_supported: bool | None = None


async def find_resource(snapshot: Snapshot, backend: Backend) -> Resource:
    """What the backend says of itself. With no metadata, as in 2025-03-26, it is its own server."""
    accept = {"Accept": "application/json, text/event-stream"}
    answer = await web.request(snapshot, "the backend", "POST", backend.url, accept, json=_PING)
    asked = challenge_parameters(answer.challenge)
    root, path = _split(backend.url)
    urls = [root + WELL_KNOWN + path, root + WELL_KNOWN]
    if named := asked.get("resource_metadata"):
        urls.insert(0, named if named.startswith(f"{root}/") else _safe(named))
    found = await _first(snapshot, "the backend's metadata", urls, Resource) or Resource(backend.url)
    # Otherwise one backend could have a token made out to another.
    if not (is_same_server(found.resource, root) and f"{path}/".startswith(f"{_split(found.resource)[1]}/")):
        raise NoCredential("its metadata is for another resource. Check its URL")
    scopes = asked.get("scope", "").split() or found.scopes_supported
    return Resource(found.resource, found.authorization_servers or [root], scopes)


async def find_server(snapshot: Snapshot, issuer: str) -> Server:
    root, path = _split(_safe(issuer))
    urls = [
        f"{root}/.well-known/oauth-authorization-server{path}",
        f"{root}/.well-known/openid-configuration{path}",
        f"{root}{path}/.well-known/openid-configuration",
    ]
    server = await _first(snapshot, "its authorization server", urls, Server)
    if server is None:
        raise NoCredential("its authorization server publishes no metadata, so its auth must give the URLs")
    if server.issuer.removesuffix("/") != issuer.removesuffix("/"):
        raise NoCredential("its authorization server's metadata names another issuer")
    for url in (server.token_endpoint, server.authorization_endpoint, server.registration_endpoint):
        if url is not None:
            _safe(url)
    return server


def configured_client(backend: Backend, server: Server, resource: str) -> Client:
    """`resource` is the backend's own name for itself, which its auth may replace."""
    auth, methods = backend.settings.auth, server.token_endpoint_auth_methods_supported or ()
    only_posts = "client_secret_post" in methods and "client_secret_basic" not in methods
    posts_secret = auth.client_auth == "post" if auth.client_auth else only_posts
    return Client(
        server.token_endpoint,
        auth.client_id,
        posts_secret,
        resource if auth.resource is None else auth.resource,
    )


def challenge_parameters(challenge: str) -> dict[str, str]:
    return {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(challenge[:8192])}


def is_same_server(first: str, second: str) -> bool:
    try:
        return origin(first) == origin(second)
    except ValueError:
        return False


async def _first[T](snapshot: Snapshot, whom: str, urls: Iterable[str], shape: type[T]) -> T | None:
    for url in dict.fromkeys(urls):
        answer = await web.request(snapshot, whom, "GET", url)
        if answer.status >= 500:
            raise NoCredential(f"{whom} answered with status {answer.status}")
        try:
            if answer.status == 200:
                return msgspec.convert(answer.document, shape)
        except msgspec.ValidationError:
            continue
    return None


def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.lower()}", parts.path.removesuffix("/")


def _safe(url: str) -> str:
    try:
        validate_oauth_url(url)
    except ValidationError:
        raise NoCredential("its metadata names a URL that is malformed or not https") from None
    return url
