"""Reads a backend's response, whole or as events, under the cap on a reply's size."""

from collections import deque

import aiohttp

from gateway.http.sse import MAX_FRAME_BYTES, Frame, FrameTooLarge, SseParser
from gateway.mcp.upstream.endpoint import Endpoint
from gateway.mcp.upstream.errands import BackendFault
from gateway.mcp.upstream.messages import Message, read_message
from gateway.refusals import Code

MAX_REPLY_BYTES = MAX_FRAME_BYTES
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.05, 30.0
_MAX_ID_BYTES = 1024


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


class Events:
    """The messages of one stream, which may come over several responses."""

    __slots__ = ("_endpoint", "_frames", "_parser", "last_id", "retry_seconds")

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._parser = SseParser()
        self._frames: deque[Frame] = deque()
        self.last_id = ""
        self.retry_seconds = 1.0

    async def next(self, response: aiohttp.ClientResponse) -> Message | None:
        """None once the response has ended, in whatever way. Raises Malformed."""
        while True:
            while self._frames:
                if data := self._take(self._frames.popleft()):
                    return read_message(data)
            try:
                chunk = await response.content.readany()
                self._frames += self._parser.feed(chunk)
            except (aiohttp.ClientError, TimeoutError):
                chunk = b""
            except FrameTooLarge:
                raise _too_large(self._endpoint) from None
            if not chunk:
                self._parser = SseParser()
                return None

    def _take(self, frame: Frame) -> bytes:
        # From the raw bytes, since the frame's own text has had bad UTF-8 replaced.
        data = []
        for line in frame.raw.splitlines():
            name, _, value = line.partition(b":")
            if name == b"data":
                data.append(value)
            elif name == b"id":
                event_id = value.removeprefix(b" ").decode("latin-1")
                self.last_id = event_id if fits_header(event_id) else ""
            elif name == b"retry" and value.strip().isdigit():
                self.retry_seconds = min(max(float(value) / 1000, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)
        text = b"\n".join(data).strip() if frame.event in ("", "message") else b""
        if len(text) > MAX_REPLY_BYTES:
            raise _too_large(self._endpoint)
        return text


def _too_large(endpoint: Endpoint) -> BackendFault:
    return endpoint.fault(Code.UPSTREAM_REPLY_TOO_LARGE, f"sent a reply of over {MAX_REPLY_BYTES >> 20} MiB")
