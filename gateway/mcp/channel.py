"""The reply to one HTTP request: plain JSON if the response is all there is, and otherwise a stream."""

import asyncio
import base64
from contextlib import suppress
from typing import Protocol

import msgspec

from gateway import metrics
from gateway.http.exchange import JSON_TYPE, Exchange, Header
from gateway.mcp.wire import RequestId
from gateway.policy.json_text import encode_json
from gateway.refusals import Refusal
from tenants import vault

# Proxies drop a connection that is silent for a minute or so.
KEEP_ALIVE_SECONDS = 15
_STREAM = ((b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no"))


class Way(Protocol):
    """A way to the client, on this worker or through another."""

    async def send(self, message: bytes) -> None: ...

    async def end(self, response: bytes) -> None: ...


class Channel:
    __slots__ = ("_exchange", "_keeping", "headers", "may_stream", "resumable_as")

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        accept = exchange.headers.get(b"accept", b"")
        self.may_stream = b"text/event-stream" in accept
        self.headers: tuple[Header, ...] = ()
        # The id of the request whose outcome a client can fetch if this stream breaks.
        self.resumable_as: RequestId | None = None
        self._keeping: asyncio.TimerHandle | asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return self.may_stream and self._exchange.is_open

    def report(self, refusal: Refusal) -> None:
        """Count a refusal that goes out under status 200, and name it in the reply's headers."""
        metrics.ERRORS[refusal.code].inc()
        self.headers += ((b"x-countersign-error", refusal.code.encode()),)

    def keep_alive(self) -> None:
        """From now until `close`, never be silent for long."""
        if self.may_stream and self._keeping is None:
            self._keeping = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._start_keeping)

    def close(self) -> None:
        if self._keeping:
            self._keeping.cancel()

    async def begin(self) -> None:
        if self.is_open and not self._exchange.started:
            await self._exchange.start(200, _STREAM)
            id_ = self.resumable_as
            await self._exchange.write(b": open\n\n" if id_ is None else _priming(self._exchange, id_))

    async def send(self, message: bytes) -> None:
        await self.begin()
        if self.is_open:
            await self._exchange.write(_event(message))

    async def offer(self, message: bytes) -> None:
        """Send it, unless the client is slow to take it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self.send(message)

    async def end(self, response: bytes, status: int = 200) -> None:
        self.close()
        if not self._exchange.started:
            await self._exchange.reply(status, response, (JSON_TYPE, *self.headers))
        elif not self._exchange.finished:
            await self._exchange.finish(_event(response))

    def _start_keeping(self) -> None:
        self._keeping = asyncio.create_task(self._keep())

    async def _keep(self) -> None:
        await self.begin()
        while self.is_open:
            await self._exchange.write(b": keep-alive\n\n")
            await asyncio.sleep(KEEP_ALIVE_SECONDS)


def resumed_id(exchange: Exchange) -> RequestId | None:
    try:
        sealed = base64.urlsafe_b64decode(exchange.headers.get(b"last-event-id", b""))
        id_: RequestId = msgspec.json.decode(vault.unseal(sealed, _context(exchange)))
    except ValueError, vault.WrongMasterKey:
        return None
    return id_


def _priming(exchange: Exchange, id_: RequestId) -> bytes:
    # Sealed, or a token with fewer scopes could fetch the outcome of any call in the session.
    sealed = vault.seal(encode_json(id_), _context(exchange))
    return b"id: %b\nretry: 1000\ndata: \n\n" % base64.urlsafe_b64encode(sealed)


def _context(exchange: Exchange) -> str:
    return f"event id {exchange.headers.get(b'mcp-session-id')!r}"


def _event(message: bytes) -> bytes:
    # In JSON a line break is only ever white space.
    return b"event: message\ndata: %b\n\n" % message.replace(b"\n", b" ").replace(b"\r", b" ")
