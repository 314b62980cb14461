"""/mcp and /mcp/{backend}: MCP's Streamable HTTP transport, in both eras."""

import asyncio
from functools import lru_cache
from urllib.parse import urlsplit

from gateway import halts, pipeline
from gateway.http import body as bodies
from gateway.http.consumer import GatewayConsumer, is_ours
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller, announce_session, authenticate, session_name
from gateway.mcp import lifecycle, messages, methods, replies, rounds, streams, wire
from gateway.mcp.attempt import MAX_INLINE_BYTES
from gateway.mcp.calls import digest_of
from gateway.mcp.channel import Channel, resumed_id
from gateway.mcp.credentials.metadata import challenge
from gateway.mcp.posts import Post, no_session, require_mount, session_header
from gateway.mcp.reading import Reading
from gateway.mcp.tool_call import ToolCall
from gateway.mcp.views import View
from gateway.mcp.wire import Json, RequestId, RpcError
from gateway.refusals import Code, Refusal
from gateway.worker import Worker, current_worker


class McpConsumer(GatewayConsumer):
    methods = ("POST", "GET", "DELETE")

    _id: RequestId | None = None

    async def handle(self, exchange: Exchange, **route: str) -> None:
        self._tenant, self._mount = route["tenant"], route.get("backend")
        self._channel = channel = Channel(exchange)
        exchange.resource_path = self.scope["path"]
        origin = exchange.headers.get(b"origin")
        if origin is not None and (exchange.is_repeated(b"origin") or not _is_own_origin(origin)):
            raise Refusal(Code.INVALID_ORIGIN, "Pages of this Origin may not call this gateway.")
        worker = await current_worker()
        try:
            if self.scope["method"] == "POST":
                await self._post(worker, exchange)
            else:
                await self._get_or_delete(worker, exchange)
        except RpcError as error:
            # Whoever awaits no response reads only the status.
            status = 400 if self._id is None and error.status == 200 else error.status
            await channel.end(replies.response(self._id, replies.failure(error)), status)
        finally:
            channel.close()

    def challenge(self, exchange: Exchange) -> bytes:
        return challenge(exchange, self.scope["path"])

    def error_body(self, refusal: Refusal) -> bytes:
        error = replies.as_rpc_error(refusal)
        if refusal.code is Code.INVALID_JSON:
            error.code = wire.INVALID_REQUEST if isinstance(refusal, bodies.NotAnObject) else wire.PARSE_ERROR
        if isinstance(refusal, bodies.NotAnObject) and refusal.is_array:
            error.message = "This gateway takes no JSON-RPC batches. Post each message by itself."
        return replies.response(self._id, replies.failure(error))

    async def end_broken_reply(self, exchange: Exchange, refusal: Refusal) -> None:
        await (exchange.finish() if self._id is None else self._channel.end(self.error_body(refusal)))

    async def _post(self, worker: Worker, exchange: Exchange) -> None:
        caller = await authenticate(worker.snapshots, self._tenant, exchange, may_be_stale=True)
        announce_session(exchange)
        document, size = await _read_json(exchange)
        if "method" in document:
            self._id = messages.id_of(document)
        message = messages.read_message(document, exchange)
        message.size = size
        post = Post(worker, exchange, self._channel, self._tenant, self._mount, message)
        if is_call := self._id is not None and message.method in wire.NAMED_BY:
            messages.text_param(message.params, wire.NAMED_BY[message.method])
            if not (message.client and "requestState" in message.params):
                await (ToolCall if message.method == "tools/call" else Reading)(post).run(caller)
                return
        # No admission follows to notice a stale snapshot.
        caller = await self._authenticate(worker, exchange)
        if is_call:
            await rounds.rejoin(worker.mcp.mailbox, exchange, self._channel, message, digest_of(post, caller))
        elif self._id is None:
            view, session = await post.view(caller)
            if session:
                await methods.take(post, view, session)
            await exchange.reply(202, b"", ())
        elif message.method == "initialize":
            await self._channel.end(replies.response(self._id, await lifecycle.initialize(post, caller)))
        else:
            await self._answer(post, caller)

    async def _answer(self, post: Post, caller: Caller) -> None:
        view, session = await post.view(caller)
        if post.message.method == "subscriptions/listen" and view.client.is_modern:
            await streams.hold_subscription(post, view)
            return
        try:
            with post.exchange.until_client_leaves():
                reply = await methods.answer(post, view, session)
        except Refusal as refusal:
            if refusal.code in (Code.INVALID_API_KEY, Code.NOT_FOUND, *halts.SUSPENSIONS):
                raise
            # Some clients take any other status for the end of their connection.
            self._channel.report(refusal)
            reply = replies.refused(post.message.method, refusal)
        await self._channel.end(replies.response(self._id, reply))

    async def _get_or_delete(self, worker: Worker, exchange: Exchange) -> None:
        caller, channel = await self._authenticate(worker, exchange), self._channel
        version, id_ = messages.header_version(exchange), session_header(exchange)
        if version == wire.MODERN or not (id_ or version):
            raise Refusal(Code.METHOD_NOT_ALLOWED, "Without an Mcp-Session-Id, this route takes only POST.")
        if version and version not in wire.LEGACY:
            raise messages.unsupported(version)
        if id_ is None:
            raise no_session()
        session = await worker.mcp.sessions.find(caller, self._mount, id_)
        view = View(caller, session.client, self._mount)
        if self.scope["method"] == "DELETE":
            await lifecycle.end(worker, exchange, view, session)
            return
        require_mount(view)
        if not channel.may_stream:
            raise streams.needs_stream()
        if (resumed := resumed_id(exchange)) is not None:
            await streams.resume(worker, exchange, channel, view, resumed)
        else:
            await streams.hold_session_stream(worker, exchange, channel, view, session)

    async def _authenticate(self, worker: Worker, exchange: Exchange) -> Caller:
        exchange.reply_headers = ()
        caller = await authenticate(worker.snapshots, self._tenant, exchange, may_be_stale=False)
        announce_session(exchange)
        named = session_name(exchange, caller) or session_header(exchange)
        announce_session(exchange, name=named if named and named.isascii() and named.isprintable() else None)
        # Ending a session stays open to a suspended caller.
        if self.scope["method"] != "DELETE":
            await pipeline.refuse_if_suspended(
                worker, exchange, caller, "mcp", session_name(exchange, caller)
            )
        return caller


async def _read_json(exchange: Exchange) -> tuple[Json, int]:
    body, encoding = await bodies.JsonBody(exchange).receive()
    if encoding or len(body) > MAX_INLINE_BYTES:
        text, document, _ = await asyncio.to_thread(bodies.decode_json, body, encoding)
    else:
        text, document, _ = bodies.decode_json(body, encoding)
    return document, len(text)


@lru_cache(maxsize=64)
def _is_own_origin(origin: bytes) -> bool:
    try:
        return is_ours(urlsplit(origin).netloc)
    except ValueError:
        return False
