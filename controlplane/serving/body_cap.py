"""Caps the bodies sent to pages and REST. Django would spool any size to disk before a view saw it."""

from typing import Any

from gateway.http.exchange import ClientLeft, Exchange

MAX_BODY_BYTES = 256 * 1024
_TOO_LARGE = b'{"error":{"code":"body_too_large","message":"A body may hold at most 256 KiB.","fields":{}}}'


def capping_bodies(application: Any) -> Any:
    async def capped(scope: Any, receive: Any, send: Any) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            body = await exchange.receive_body(MAX_BODY_BYTES)
        except ClientLeft:
            return
        if body is None:
            await exchange.reply(413, _TOO_LARGE)
            return
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        await application(scope, replay, send)

    return capped
