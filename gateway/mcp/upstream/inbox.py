"""Hands a listener what a backend sends on a stream besides replies, and posts its answers back."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.errands import Listener
from gateway.mcp.upstream.messages import Message, write_message
from gateway.mcp.upstream.reading import INLINE_BYTES
from gateway.mcp.upstream.redaction import Redactor
from gateway.mcp.views import View
from gateway.mcp.wire import INTERNAL_ERROR, METHOD_NOT_FOUND, SUBSCRIPTION_KEY, Json, RpcError
from gateway.refusals import Refusal

MAX_OPEN_REQUESTS = 64
# A larger one is dropped, since many may wait for a slow client.
MAX_NOTIFICATION_BYTES = 256 * 1024
NOBODY_TO_ASK = {"error": {"code": METHOD_NOT_FOUND, "message": "No client is there to answer this."}}
_NO_ANSWER = {"error": {"code": INTERNAL_ERROR, "message": "The client gave no answer."}}


def with_own_progress_token(params: Json, request_id: int) -> Json:
    """The gateway's token holds the client's, so that any worker can map it back, on any stream."""
    meta = params.get("_meta")
    if not isinstance(meta, dict) or (token := meta.get("progressToken")) is None:
        return params
    return {
        **params,
        "_meta": {**meta, "progressToken": f"{request_id}:{msgspec.json.encode(token).decode()}"},
    }


def _clients_progress_token(token: Any) -> str | int | float | None:
    try:
        return msgspec.json.decode(str(token).partition(":")[2], type=str | int | float)
    except msgspec.DecodeError:
        return None


class Inbox:
    def __init__(self, channel: Channel, view: View, listener: Listener | None) -> None:
        self._channel, self._view, self._listener = channel, view, listener
        self._answering: dict[object, asyncio.Task[None]] = {}
        self._asking: set[object] = set()

    async def take(self, message: Message, redactor: Redactor) -> None:
        """Raises Malformed."""
        if (method := message.method) is None:
            return
        if message.id is None and len(message.params) > MAX_NOTIFICATION_BYTES:
            return
        read = partial(redactor.read, bytes(message.params), is_error=method == "notifications/message")
        params = read() if len(message.params) <= INLINE_BYTES else await asyncio.to_thread(read)
        method = redactor.document({"method": method})["method"]
        if message.id is not None:
            self._start_answering(message.id, {"method": method, "params": params})
        elif method == "notifications/cancelled":
            if isinstance(asked := params.get("requestId"), str | int) and asked in self._asking:
                self._answering[asked].cancel()
        elif self._listener and method.startswith("notifications/"):
            await self._notify(self._listener, method, params)

    def close(self) -> None:
        """Withdraw what the client has not answered yet."""
        for request_id in self._asking:
            self._answering[request_id].cancel()

    async def _notify(self, listener: Listener, method: str, params: Json) -> None:
        if isinstance(meta := params.get("_meta"), dict):
            meta.pop(SUBSCRIPTION_KEY, None)
            if not meta:
                del params["_meta"]
        if method == "notifications/progress":
            params["progressToken"] = _clients_progress_token(params.get("progressToken"))
            if params["progressToken"] is None:
                return
        await listener.notify(method, params)

    def _start_answering(self, request_id: object, request: Json) -> None:
        if request_id in self._answering:
            return
        if len(self._answering) >= MAX_OPEN_REQUESTS:
            raise self._channel.endpoint.invalid(f"it has over {MAX_OPEN_REQUESTS} requests open at once")
        self._asking.add(request_id)
        task = self._channel.endpoint.network.background.start(self._answer(request_id, request))
        self._answering[request_id] = task
        task.add_done_callback(lambda _: self._forget(request_id))

    def _forget(self, request_id: object) -> None:
        del self._answering[request_id]
        self._asking.discard(request_id)

    async def _answer(self, request_id: object, request: Json) -> None:
        answer = await self._ask(request)
        self._asking.discard(request_id)
        await self._channel.post(self._view, write_message(id=request_id, **answer))

    async def _ask(self, request: Json) -> Mapping[str, Any]:
        if request["method"] == "ping":
            return {"result": {}}
        if self._listener is None:
            return NOBODY_TO_ASK
        try:
            answer = (await self._listener.ask({"request": request})).get("request", {})
        except RpcError as error:
            return {"error": error.as_json()}
        except Refusal:
            return _NO_ANSWER
        return next(({name: answer[name]} for name in ("result", "error") if name in answer), _NO_ANSWER)
