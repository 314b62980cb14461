"""Reads a backend's response, whole or as events, under the cap on a reply's size."""

import asyncio
from codecs import BOM_UTF8
from collections import deque

import aiohttp

from gateway.http.sse import MAX_FRAME_BYTES
from gateway.mcp.upstream.endpoint import Endpoint
from gateway.mcp.upstream.errands import BackendFault
from gateway.mcp.upstream.messages import Message, read_message
from gateway.refusals import Code

MAX_REPLY_BYTES = MAX_FRAME_BYTES
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.05, 30.0
_MAX_ID_BYTES = 1024
# A larger message is read on a thread, where it holds up other calls less.
INLINE_BYTES = 256 * 1024
_CHUNK_BYTES = 64 * 1024
_LINES_A_TURN, _TURN_PAUSE_SECONDS = 128, 0.001


def is_stream(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Content-Type", "")[:17].lower() == "text/event-stream"


def fits_header(value: str) -> bool:
    return len(value) <= _MAX_ID_BYTES and value.isascii() and value.isprintable()


async def read_body(endpoint: Endpoint, response: aiohttp.ClientResponse) -> bytes:
    content, chunks, size = response.content, [], 0
    try:
        while not content.at_eof():
            chunks.append(await content.readany())
            if (size := size + len(chunks[-1])) > MAX_REPLY_BYTES:
                raise _too_large(endpoint)
    except aiohttp.ClientError:
        raise endpoint.cut() from None
    return b"".join(chunks)


async def message_in(text: bytes) -> Message:
    """Raises Malformed."""
    return read_message(text) if len(text) <= INLINE_BYTES else await asyncio.to_thread(read_message, text)


class Events:
    """The messages of one stream, which may come over several responses.

    It reads line by line and never decodes, so a large event costs little and bad UTF-8 is noticed.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.last_id = ""
        self.retry_seconds = 1.0
        self._lines_read = 0
        self._reset()

    async def next(self, response: aiohttp.ClientResponse) -> Message | None:
        """None once the response has ended, in whatever way. Raises Malformed."""
        while True:
            while self._lines:
                self._lines_read += 1
                if not self._lines_read % _LINES_A_TURN:
                    # What is buffered or compressed comes without a wait, and would keep the worker.
                    await asyncio.sleep(_TURN_PAUSE_SECONDS)
                if text := self._take(self._lines.popleft()):
                    return await message_in(text)
            try:
                chunk = await response.content.read(_CHUNK_BYTES)
            except aiohttp.ClientError, TimeoutError:
                chunk = b""
            if not chunk:
                self._reset()
                return None
            if len(chunk) == _CHUNK_BYTES:
                await asyncio.sleep(0)
            self._split(chunk)

    def _reset(self) -> None:
        self._lines: deque[bytes] = deque()
        self._unended, self._data = bytearray(), bytearray()
        self._is_message, self._is_after_cr, self._id = True, False, self.last_id

    def _split(self, chunk: bytes) -> None:
        if self._is_after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._is_after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._unended:
            lines[0], self._unended = b"".join((self._unended, lines[0])), bytearray()
        self._lines += lines
        self._unended += rest
        if len(self._unended) > MAX_REPLY_BYTES + len(b"data: "):
            raise _too_large(self._endpoint)

    def _take(self, line: bytes) -> bytes:
        """Returns the data of the message that this line ends, if any."""
        if not line:
            text = bytes(self._data).strip() if self._is_message else b""
            self._data, self._is_message, self.last_id = bytearray(), True, self._id
            return text
        name, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        if name == b"data":
            self._data += value
            if len(self._data) > MAX_REPLY_BYTES + 1:
                raise _too_large(self._endpoint)
            self._data += b"\n"
        elif name == b"event":
            self._is_message = value.strip() in (b"", b"message")
        elif name == b"id":
            event_id = value.removeprefix(b" ").decode("latin-1")
            self._id = event_id if fits_header(event_id) else ""
        elif name == b"retry" and value.strip().isdigit():
            self.retry_seconds = min(max(float(value) / 1000, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)
        return b""


def _too_large(endpoint: Endpoint) -> BackendFault:
    return endpoint.fault(Code.UPSTREAM_REPLY_TOO_LARGE, f"sent a reply of over {MAX_REPLY_BYTES >> 20} MiB")
