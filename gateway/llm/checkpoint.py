"""Takes one reply, whole or streamed, through the reviews that its caller's policies ask for."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from gateway.http.sse import Frame
from gateway.llm.codec import Dialect, Review, StreamReader, Verdict
from gateway.llm.view import Request
from gateway.policy.json_text import encode_json, is_unambiguous
from gateway.refusals import Refusal

# While policies hold frames back, the client hears something this often.
_KEEP_ALIVE_SECONDS = 1
_KEEP_ALIVE = b": keep-alive\n\n"
# A larger reply is reviewed on a thread, where it holds up other streams less.
_MAX_INLINE_BYTES = 32 * 1024


class Checkpoint:
    """The observer sees only a reply that is whole, and its edits are thrown away."""

    def __init__(
        self, dialect: Dialect, request: Request, enforcer: Review | None, observer: Review | None
    ) -> None:
        self._dialect, self._request, self._enforcer, self._observer = dialect, request, enforcer, observer
        self._editor = dialect.stream_editor(enforcer, request) if enforcer else None
        self._heard_at = time.monotonic()
        # Why a stream must stop. It waits for `close`, so that usage that is about to arrive is still read.
        self.block: Refusal | None = None

    async def whole(self, body: bytes, document: Any) -> tuple[bytes, Any]:
        """A reply as the client may have it. Raises a Refusal."""
        return await _run(len(body), self._review_whole, body, document)

    def frame(self, frame: Frame, verdict: Verdict) -> bytes:
        """What may be sent now in a frame's place."""
        if self._editor is None:
            return frame.raw
        if self.block:
            return b""
        try:
            edited, now = self._editor.edit(frame, verdict), time.monotonic()
        except Refusal as refusal:
            self.block = refusal
            return b""
        if not edited and verdict is Verdict.RELAY and now - self._heard_at > _KEEP_ALIVE_SECONDS:
            edited = _KEEP_ALIVE
        if edited:
            self._heard_at = now
        return edited

    async def close(self, reader: StreamReader) -> bytes:
        """What was held back from a stream that is now whole. Raises the Refusal of one that is blocked."""
        return await _run(reader.size, self._close, reader)

    def error(self, body: bytes, document: Any) -> bytes:
        """An upstream's error, without any output that came with it."""
        if self._enforcer and self._dialect.read_reply(document).messages:
            self._enforcer.changes.add("error_body_replaced")
            return encode_json(self._dialect.without_output(document))
        return body

    def _review_whole(self, body: bytes, document: Any) -> tuple[bytes, Any]:
        self._observe(document)
        if not self._enforcer:
            return body, document
        reviewed = self._dialect.review_reply(document, self._enforcer, self._request)
        if reviewed == document and is_unambiguous(body):
            return body, document
        self._enforcer.changes.add("reply_rewritten")
        return encode_json(reviewed), reviewed

    def _close(self, reader: StreamReader) -> bytes:
        reply = reader.reply()
        self._observe(reply.document)
        if self.block:
            raise self.block
        return self._editor.close(reply) if self._editor else b""

    def _observe(self, document: Any) -> None:
        if self._observer:
            self._dialect.review_reply(document, self._observer, self._request)


async def _run[T](size: int, work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.to_thread(work, *arguments) if size > _MAX_INLINE_BYTES else work(*arguments)
