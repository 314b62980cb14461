"""Carries an upstream's reply to the client, all but its end, which `deliver` sends once it is settled."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

import aiohttp

from gateway.http.crossing import Scrubber
from gateway.http.exchange import JSON_TYPE, Exchange, Header
from gateway.http.json_limits import has_more_values_than, is_nested_deeper_than
from gateway.http.sse import MAX_FRAME_BYTES, Frame, FrameTooLarge, SseParser
from gateway.identity.callers import Caller
from gateway.llm import limits
from gateway.llm.codec import Dialect, StreamReader, Verdict
from gateway.llm.review import checkpoint_for, fit_to_store
from gateway.llm.view import Reply, Request
from gateway.policy.findings import Findings
from gateway.policy.json_text import read_strictly
from gateway.refusals import Code, Refusal

# Keep-alives are held this long, so that an early failure can still be a real HTTP error.
HOLD_KEEP_ALIVES_SECONDS = 10
# A compressed or fast stream never has to wait, so it gives others a turn after this much.
_TURN_BYTES = 16 * 1024
_BODY_END_SECONDS = 0.1

_PASSING = (Verdict.RELAY, Verdict.KEEP_ALIVE, Verdict.LAST_OUTPUT, Verdict.TRAILER, Verdict.END)
_STREAM_HEADERS = ((b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no"))
_TEXT_TYPE = (b"content-type", b"text/plain; charset=utf-8")
_UPSTREAM_ERROR_HEADER = (b"x-countersign-error", Code.UPSTREAM_ERROR.encode())

# Looks at a stream that has grown, and gives the size at which to look again. It may raise a Refusal.
Meter = Callable[[StreamReader], Awaitable[int]]


class UpstreamError(Exception):
    """The upstream's own error, which the client gets as it was sent."""

    def __init__(self, status: int, document: Any) -> None:
        self.document = document
        # The request itself is not at fault, so another target might take it.
        self.may_pass = status in (408, 429) or status >= 500


class Relay:
    def __init__(
        self,
        exchange: Exchange,
        dialect: Dialect,
        request: Request,
        scrubber: Scrubber,
        caller: Caller,
        meter: Meter | None = None,
    ) -> None:
        self._exchange, self._dialect, self._request, self._scrubber = exchange, dialect, request, scrubber
        self._caller, self._meter, self._meter_at = caller, meter, 0
        # What policies made of the reply.
        self.findings = Findings()
        self.sent_at = time.monotonic()
        self.status: int | None = None
        self.received = sha256()
        self.changes: set[str] = set()
        self._checkpoint = checkpoint_for(caller, dialect, request, self.findings, self.changes)
        self._first_output_at: float | None = None
        self._has_event = False
        self._reader: StreamReader | None = None
        self._whole_reply: Reply | None = None
        self._client_status = 200
        self._headers: list[Header] = []
        self._held = bytearray()

    @property
    def is_whole(self) -> bool:
        return self._reader.finished if self._reader else self._whole_reply is not None

    @property
    def silent_seconds(self) -> float:
        return (self._first_output_at or time.monotonic()) - self.sent_at

    @property
    def output_frames(self) -> int:
        return self._reader.output_frames if self._reader else 0

    def reply(self) -> Reply:
        """What to record of the upstream's reply."""
        reply = self._reader.reply() if self._reader else self._whole_reply or Reply()
        return fit_to_store(self._caller, self._dialect, reply, self.is_whole)

    async def run(self, response: aiohttp.ClientResponse) -> None:
        """Raises UpstreamError, a Refusal, or aiohttp's errors."""
        self.status = self._client_status = response.status
        self._headers = self._scrubber.headers_for_agent(response.raw_headers)
        media_type = response.headers.get("Content-Type", "").lower()
        if response.status >= 400:
            raise self._error(min(response.status, 599), await self._read_error(response))
        if response.status >= 300:
            raise Refusal(
                Code.UPSTREAM_REDIRECT, "The upstream answered with a redirect, which is never followed."
            )
        if "event-stream" in media_type or (
            self._request.stream and not media_type.startswith("application/json")
        ):
            await self._relay_stream(response)
        else:
            await self._take_whole_reply(await self._read(response, limits.MAX_REPLY_BYTES))

    async def deliver(self) -> None:
        if self._exchange.started:
            await self._exchange.finish(bytes(self._held))
        else:
            await self._exchange.reply(self._client_status, bytes(self._held), self._headers)

    async def _read(self, response: aiohttp.ClientResponse, limit: int) -> bytes:
        """The body, or more than `limit` bytes of it."""
        parts, size = [], 0
        while size <= limit and (chunk := await response.content.readany()):
            self.received.update(chunk)
            parts.append(chunk)
            size += len(chunk)
        return b"".join(parts)

    async def _read_error(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            body = await self._read(response, limits.MAX_ERROR_BYTES)
        except aiohttp.ClientError:
            body = None
        if body is None or len(body) > limits.MAX_ERROR_BYTES:
            self.changes.add("error_body_replaced")
            return self._dialect.error_body(
                Refusal(Code.UPSTREAM_ERROR, "The upstream's error was cut off or over 1 MiB.")
            )
        return body

    async def _take_whole_reply(self, body: bytes) -> None:
        if len(body) > limits.MAX_REPLY_BYTES:
            raise Refusal(Code.UPSTREAM_REPLY_TOO_LARGE, "The upstream sent a reply over 32 MiB.")
        if has_more_values_than(limits.MAX_REPLY_VALUES, body):
            raise Refusal(Code.UPSTREAM_REPLY_TOO_LARGE, "The upstream sent a reply of too many JSON values.")
        document = _parse_json(body)
        reply = self._dialect.read_reply(document)
        if status := self._dialect.error_status(document):
            self._whole_reply = reply
            raise self._error(status, body)
        if not reply.messages and reply.tokens is None:
            raise Refusal(
                Code.UPSTREAM_INVALID_REPLY,
                "The upstream's reply is not a model's answer. Check the backend's URL.",
            )
        self._whole_reply = reply
        if sum([len(message.tool_calls) for message in reply.messages]) > limits.MAX_TOOL_CALLS:
            raise Refusal(
                Code.UPSTREAM_REPLY_TOO_LARGE,
                f"The upstream sent more than {limits.MAX_TOOL_CALLS} tool calls.",
            )
        if self._checkpoint:
            body, document = await self._checkpoint.whole(body, document)
        if self._request.stream:
            # Clients would read the plain reply as a stream with nothing in it.
            body = self._dialect.as_stream(document, self._request)
            self.changes.add("reply_made_a_stream")
        self._headers += _STREAM_HEADERS if self._request.stream else (JSON_TYPE,)
        self._held += self._scrubbed(body, self._scrubber.reply(body))

    @property
    def _block(self) -> Refusal | None:
        return self._checkpoint.block if self._checkpoint else None

    def _unreviewed_output_removed(self, error: bytes) -> bytes:
        return self._checkpoint.error(error, _parse_json(error)) if self._checkpoint else error

    def _error(self, status: int, body: bytes) -> UpstreamError:
        """Make an error the whole reply."""
        body = self._unreviewed_output_removed(body)
        body = self._scrubbed(body, self._scrubber.error(body))
        document = _parse_json(body)
        self._client_status, self._held = status, bytearray(body)
        if (
            status != self.status
            and status >= 500
            and not any(name == b"retry-after" for name, _ in self._headers)
        ):
            self._headers.append((b"retry-after", b"1"))
        self._headers += (_TEXT_TYPE if document is None else JSON_TYPE, _UPSTREAM_ERROR_HEADER)
        return UpstreamError(status, body.decode(errors="replace") if document is None else document)

    def _scrubbed(self, before: bytes, after: bytes) -> bytes:
        if after != before:
            self.changes.add("upstream_secret_removed")
        return after

    async def _relay_stream(self, response: aiohttp.ClientResponse) -> None:
        reader = self._reader = self._dialect.stream_reader(self._request)
        parser, ended = SseParser(), False
        size = frame_count = turn_began_at = 0
        try:
            while not ended and (chunk := await response.content.read(_TURN_BYTES)):
                self.received.update(chunk)
                frames = parser.feed(chunk)
                size, frame_count = size + len(chunk), frame_count + len(frames)
                if (
                    size > limits.MAX_STREAM_BYTES
                    or frame_count > limits.MAX_STREAM_FRAMES
                    or len(self._held) > MAX_FRAME_BYTES
                ):
                    raise Refusal(
                        Code.UPSTREAM_REPLY_TOO_LARGE, "The upstream sent a stream that does not end."
                    )
                ended = await self._relay_frames(reader, frames)
                if self._block and not reader.finished:
                    break
                if self._meter and reader.size > self._meter_at and not reader.finished:
                    self._meter_at = await self._meter(reader)
                if size - turn_began_at >= _TURN_BYTES:
                    turn_began_at = size
                    await asyncio.sleep(0)
        except FrameTooLarge:
            raise Refusal(Code.UPSTREAM_REPLY_TOO_LARGE, "The upstream sent an event over 16 MiB.") from None
        except aiohttp.ClientError, TimeoutError:
            if not reader.finished:
                raise
        if not (reader.finished or self._block):
            raise Refusal(Code.UPSTREAM_CUT, "The upstream's stream ended before its reply was whole.")
        if self._checkpoint:
            self._held += await self._checkpoint.close(reader)
        if not self._exchange.started:
            await self._start_stream()
        self._held = bytearray(self._take(len(self._held)))
        if not response.content.is_eof():
            # A connection can be used again only once the end of its body, which follows at once, is read.
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(_BODY_END_SECONDS):
                    await response.content.readany()

    async def _relay_frames(self, reader: StreamReader, frames: list[Frame]) -> bool:
        """Send what may be sent in one write, hold the rest, and say whether the stream has ended."""
        held, sendable, checkpoint = self._held, 0, self._checkpoint
        try:
            for frame in frames:
                verdict = reader.read(frame)
                raw = checkpoint.frame(frame, verdict) if checkpoint and verdict in _PASSING else frame.raw
                if verdict is Verdict.RELAY:
                    held += raw
                    sendable = len(held)
                elif verdict is Verdict.KEEP_ALIVE:
                    held += raw
                    sendable = len(held) if self._may_keep_alive(reader) else sendable
                    continue
                elif verdict is Verdict.ERROR:
                    raise self._block or self._stream_error(frame, sendable)
                elif verdict is Verdict.HIDE:
                    self.changes.add("usage_chunk_hidden")
                else:
                    if verdict is Verdict.LAST_OUTPUT and self._has_event:
                        sendable = len(held)  # an earlier "last" output was not the last
                    held += raw
                    if verdict is Verdict.END:
                        return True
                self._has_event = True
            return False
        finally:
            if not self._first_output_at and reader.has_output:
                self._first_output_at = time.monotonic()
            # What came before a fault still reaches the client, wherever the network happened to cut it.
            if sendable:
                if not self._exchange.started:
                    await self._start_stream()
                await self._exchange.write(self._take(sendable))

    def _take(self, count: int) -> bytes:
        """Take the first bytes that are held, fit to send."""
        chunk = bytes(self._held[:count])
        del self._held[:count]
        return self._scrubbed(chunk, self._scrubber.reply(chunk))

    def _may_keep_alive(self, reader: StreamReader) -> bool:
        return not reader.finished and (self._has_event or self.silent_seconds > HOLD_KEEP_ALIVES_SECONDS)

    async def _start_stream(self) -> None:
        await self._exchange.start(200, (*self._headers, *_STREAM_HEADERS))

    def _stream_error(self, frame: Frame, sendable: int) -> UpstreamError:
        body = frame.data.encode() if frame.data else b'{"error":%b}' % frame.raw.partition(b":")[2].strip()
        if not (self._exchange.started or sendable):
            return self._error(
                self._dialect.error_status(_parse_json(body)) or Code.UPSTREAM_ERROR.status, body
            )
        if (bare := self._unreviewed_output_removed(body)) != body:
            body, frame = bare, Frame(b"data: %b\n\n" % bare, bare.decode())
        body = self._scrubber.error(body)
        document = _parse_json(body)
        if frame.data and self._dialect.is_error_event(document):
            error_frame = self._scrubbed(frame.raw, self._scrubber.error(frame.raw))
        else:
            self.changes.add("error_body_replaced")
            error_frame = self._dialect.error_frame(
                Refusal(Code.UPSTREAM_ERROR, body[:2000].decode(errors="replace"))
            )
        self._held[sendable:] = error_frame
        return UpstreamError(
            Code.UPSTREAM_ERROR.status, body.decode(errors="replace") if document is None else document
        )


def _parse_json(body: bytes) -> Any:
    """None for what is not JSON."""
    try:
        document = read_strictly(body)
    except ValueError:
        try:
            # The standard parser is slower, but takes the NaN and broken escapes that servers send.
            document = json.loads(body.decode("utf-8", "replace").removeprefix("\ufeff"))
        except ValueError, RecursionError:
            return None
    return None if is_nested_deeper_than(limits.MAX_REPLY_NESTING, document) else document
