"""Caps the bodies sent to pages and REST. Django would spool any size to disk before a view saw it."""

import re
from typing import Any

from channels.db import database_sync_to_async

from controlplane.api.authentication import find_key
from controlplane.api.errors import ApiError, translate
from controlplane.api.parsing import MAX_BODY_BYTES, MAX_CONFIG_BODY_BYTES, too_large
from gateway.http.exchange import JSON_TYPE, ClientLeft, Exchange
from tenants.roles import Permission

_TAKES_A_CONFIG_FILE = re.compile(r"/api/v1/tenants/[^/]+/config/apply/")


def capping_bodies(application: Any) -> Any:
    async def capped(scope: Any, receive: Any, send: Any) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            body = await _receive_body(scope, exchange)
        except ClientLeft:
            return
        except ApiError as error:
            headers = [(name.lower().encode(), value.encode()) for name, value in error.headers.items()]
            await exchange.reply(error.status, error.response().content, [JSON_TYPE, *headers])
            return
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        if body and b"content-length" not in exchange.headers:
            # DRF would take a chunked body for an empty one.
            scope = scope | {"headers": [*scope["headers"], (b"content-length", b"%d" % len(body))]}
        await application(scope, replay, send)

    return capped


async def _receive_body(scope: Any, exchange: Exchange) -> bytes:
    limit = MAX_BODY_BYTES
    if scope["method"] == "POST" and _TAKES_A_CONFIG_FILE.fullmatch(scope["path"]):
        await _require_writer(exchange.headers.get(b"authorization", b""))
        limit = MAX_CONFIG_BODY_BYTES
    body = await exchange.receive_body(limit)
    if body is None:
        raise too_large(limit)
    return body


@database_sync_to_async
def _require_writer(authorization: bytes) -> None:
    """Before any of the body is read, so that nobody else can make the server hold that much."""
    try:
        key = find_key(authorization)
        key.as_actor().require(Permission.WRITE_CONFIG, key.tenant_id)
    except Exception as exception:
        raise translate(exception) or exception from None
