"""One HTTP request and its reply, over ASGI."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from types import TracebackType
from typing import Any

import msgspec

from gateway.refusals import Code, Refusal

Header = tuple[bytes, bytes]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

JSON_TYPE = (b"content-type", b"application/json")
# The dashboard shares this origin, so nothing that is relayed may ever render as a page.
_INERT = (
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"sandbox; default-src 'none'"),
    (b"cache-control", b"no-store"),
)
# Watching for a disconnect takes a task, which a call that ends sooner than this is spared.
_WATCH_AFTER_SECONDS = 0.05
# A client that takes nothing for this long, or at most twice as long, is treated as gone.
STALL_SECONDS = 120


class ClientLeft(Exception):
    pass


class Exchange:
    __slots__ = (
        "_body_due",
        "_has_left",
        "_interruptible",
        "_interruption",
        "_receive",
        "_send",
        "_sending",
        "_watcher",
        "finished",
        "has_repeats",
        "headers",
        "on_close",
        "on_leave",
        "on_watch",
        "raw_headers",
        "reply_headers",
        "resource_path",
        "started",
        "watch_after",
    )

    def __init__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        self.raw_headers: list[Header] = scope["headers"]
        self.headers = dict(self.raw_headers)
        self.has_repeats = len(self.headers) != len(self.raw_headers)
        # Set by a route that takes tokens whose audience is its own URL.
        self.resource_path = ""
        # Added to whatever reply is sent.
        self.reply_headers: tuple[Header, ...] = ()
        self.started = self.finished = False
        self.on_close: Callable[[Exchange], object] | None = None
        # If set, it decides what a disconnect interrupts.
        self.on_leave: Callable[[], object] | None = None
        self.watch_after = _WATCH_AFTER_SECONDS
        # Called when the watch begins, for whatever else only a slow call needs.
        self.on_watch: Callable[[], object] | None = None
        self._body_due, self._has_left = math.inf, False
        self._receive, self._send = receive, send
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._interruptible: asyncio.Task[Any] | None = None
        self._interruption: Exception | None = None
        self._sending: object = None

    @property
    def is_open(self) -> bool:
        """Whether more can be sent, as far as is known."""
        return not (self.finished or self._has_left)

    @property
    def is_interrupted(self) -> bool:
        return self._interruption is not None

    @property
    def is_watched(self) -> bool:
        return isinstance(self._watcher, asyncio.Task)

    def is_repeated(self, name: bytes) -> bool:
        return self.has_repeats and sum(key == name for key, _ in self.raw_headers) > 1

    def authenticated(self, until: float) -> None:
        """Note that the credential is good, whatever was found of it before."""
        self._body_due = until
        self._interruption = ClientLeft() if self._has_left else None

    async def receive_body(self, limit: int) -> bytes | None:
        """The whole body, or None as soon as it passes the limit."""
        parts: list[bytes] = []
        size = 0
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise ClientLeft
            parts.append(message.get("body", b""))
            size += len(parts[-1])
            if size > limit:
                return None
            if not message.get("more_body"):
                # Or requests could be opened now, and filled in long after their credential's end.
                if time.time() >= self._body_due:
                    raise Refusal(Code.INVALID_API_KEY, "This credential expired before the body arrived.")
                return b"".join(parts)

    async def reply(self, status: int, body: bytes, headers: Iterable[Header] = (JSON_TYPE,)) -> None:
        await self.start(status, (*headers, (b"content-length", b"%d" % len(body))))
        await self.finish(body)

    async def reply_json(self, document: Any) -> None:
        await self.reply(200, msgspec.json.encode(document))

    async def start(self, status: int, headers: Iterable[Header]) -> None:
        self.started = True
        await self._send(
            {
                "type": "http.response.start",
                "status": status,
                "headers": (*headers, *self.reply_headers, *_INERT),
            }
        )

    async def write(self, chunk: bytes) -> None:
        """Returns once the client's connection has room, which is what slows the upstream down."""
        self._sending = message = {"type": "http.response.body", "body": chunk, "more_body": True}
        await self._send(message)
        self._sending = None

    async def finish(self, chunk: bytes = b"") -> None:
        self.finished = True
        await self._send({"type": "http.response.body", "body": chunk})

    def until_client_leaves(self) -> Exchange:
        """A `with` block that is interrupted, with ClientLeft, when the client disconnects or stalls."""
        return self

    def interrupt(self, error: Exception) -> None:
        """Make that block raise this error, now or when it is next entered. The first error stands."""
        if self._interruption is None:
            self._interruption = error
            if self._interruptible:
                self._interruptible.cancel()

    def __enter__(self) -> None:
        if self._interruption:
            raise self._interruption
        self._interruptible = asyncio.current_task()
        if self._watcher is None:
            self._watcher = asyncio.get_running_loop().call_later(self.watch_after, self._start_watching)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        task, self._interruptible = self._interruptible, None
        if self._interruption and task and task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise self._interruption from None

    def close(self) -> None:
        # Its traceback holds the call's frames, and they hold this.
        self._interruption = self.on_leave = self.on_watch = None
        if self._watcher:
            self._watcher.cancel()
        if self.on_close:
            self.on_close(self)

    def watch_now(self) -> None:
        if self._watcher and not self.is_watched:
            self._watcher.cancel()
            self._start_watching()

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._watch())
        if self.on_watch:
            self.on_watch()

    async def _watch(self) -> None:
        while True:
            sending = self._sending
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    if (await self._receive())["type"] == "http.disconnect":
                        break
            except TimeoutError:
                if sending is not None and sending is self._sending:
                    break
        self._has_left = True
        if self.on_leave:
            self.on_leave()
        else:
            self.interrupt(ClientLeft())
