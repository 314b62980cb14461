"""A request that goes to a backend through the pipeline: what tool calls and reads have in common."""

from collections.abc import Hashable
from typing import Any

from gateway import halts, pipeline
from gateway.identity.callers import Caller
from gateway.journal.arrivals import Setting
from gateway.journal.tool_calls import ToolIntent
from gateway.mcp import replies
from gateway.mcp.attempt import is_large
from gateway.mcp.outlets import Outlet, SessionOutlet, cancel_address
from gateway.mcp.posts import Post
from gateway.mcp.retries import request_digest
from gateway.mcp.rounds import RoundsOutlet
from gateway.mcp.streams import await_opening
from gateway.mcp.views import SEPARATOR, View
from gateway.mcp.wire import NAMED_BY, Json, Reply
from gateway.receipts.events import UNLINKED, ToolStarted
from gateway.refusals import Code, Refusal
from tenants.snapshot import Backend

# Unlike a stream of tokens, a call that is left costs nothing more while nobody has noticed.
_WATCH_AFTER_SECONDS = 0.25
# What the gateway does not bridge, or has dealt with itself.
_NOT_FORWARDED = ("task", "inputResponses", "requestState")
# These are the request's own faults, or the gateway's, and not denials for a model to read.
_TRANSPORT_CODES = (
    *(Code.INVALID_API_KEY, Code.INVALID_SESSION, Code.INVALID_REQUEST, Code.NOT_FOUND),
    *(Code.RETRY_MISMATCH, Code.OUTCOME_UNKNOWN, Code.OVERLOADED, Code.DRAINING),
    *halts.SUSPENSIONS,
)


def digest_of(post: Post, caller: Caller) -> str:
    """Stands for this very request from this principal, on whichever route it came."""
    method, params = post.message.method, post.message.params
    name = params[NAMED_BY[method]]
    full = f"{post.mount}{SEPARATOR}{name}" if post.mount else name
    return request_digest(caller, method, full, params.get("arguments") or {})


class McpCall(pipeline.Call):
    view: View
    outlet: Outlet
    name: str
    is_heavy: bool

    def __init__(self, post: Post) -> None:
        self.post, self.kind = post, post.message.method
        self._state, self._exchange = post.worker.mcp, post.exchange
        self._seat: Hashable | None = None
        self._undelivered: Reply | None = None
        self._is_cancelled = self._outlives_client = self._is_read = False

    async def run(self, caller: Caller) -> None:
        """See the call through, and answer it."""
        post, mailbox = self.post, self._state.mailbox
        await self._find_view(caller)
        client = self.view.client
        if client.is_modern:
            self.outlet = RoundsOutlet(
                mailbox, post.channel, client, post.message, self._digest, self._on_leave
            )
        else:
            self.outlet = (SessionOutlet if client.session else Outlet)(
                mailbox, post.channel, client, post.message
            )
        address = client.session and cancel_address(client.session, post.message.id)
        if address:
            mailbox.listen(address, self._cancel)
        self._exchange.on_leave, self._exchange.watch_after = self._on_disconnect, _WATCH_AFTER_SECONDS
        try:
            if client.capabilities:
                await await_opening(self._state, self.view)
            await pipeline.run(post.worker, post.tenant, self._exchange, self, caller)
            if self._undelivered:
                with self._exchange.until_client_leaves():
                    await self.outlet.finish(self._undelivered)
        except Refusal as refusal:
            await self._answer(refusal)
        finally:
            if address:
                mailbox.forget(address, self._cancel)
            self._leave_seat()
            self.outlet.close()

    def default_session(self) -> str | None:
        return self.view.client.session

    async def parse(self, caller: Caller, session: str | None) -> None:
        self._leave_seat()
        if self._is_read or caller is not self.view.caller:
            await self._find_view(caller)
            self.outlet.client = self.view.client
        self._is_read, self.is_heavy = True, is_large(self.view, self.post.message.size)
        await self.read(session)
        if self._is_cancelled:
            raise _cancelled()

    async def read(self, session: str | None) -> None:
        raise NotImplementedError

    def intent(self, call_id: str) -> ToolIntent:
        raise NotImplementedError

    def leaving(self) -> None:
        # In the legacy revisions a disconnect is no cancellation.
        self._outlives_client |= not self.view.client.is_modern
        if self._exchange.is_watched:
            self.post.channel.keep_alive()
        self._exchange.on_watch = self.post.channel.keep_alive

    async def deliver(self, reply: Reply, refusal: Refusal | None) -> None:
        self._leave_seat()
        if refusal:
            self.post.channel.report(refusal)
        if self.outlet.is_parked:
            # Waiting for the client to come back must not keep the worker from shutting down.
            self._undelivered = reply
        else:
            await self.outlet.finish(reply)

    def _forwarded(self, **own: object) -> Json:
        """The request's parameters, with the backend's own names in place."""
        params = self.post.message.params
        return {name: value for name, value in params.items() if name not in _NOT_FORWARDED} | own

    def _started(self, call_id: str, backend: str, **fields: Any) -> ToolStarted:
        caller = self.view.caller
        return ToolStarted(
            *UNLINKED,
            call=call_id,
            attempt=1,
            config_version=caller.snapshot.version,
            key=caller.principal.key_id,
            method=self.kind,
            backend=backend,
            sent="",
            token=caller.token,
            **fields,
        )

    def _take_seat(self, backend: Backend) -> None:
        room = ("backend", backend.id)
        self._state.seats.take(room, backend.settings.max_concurrent, f'calls running on "{backend.name}"')
        self._seat = room

    def _leave_seat(self) -> None:
        if self._seat:
            self._state.seats.leave(self._seat)
            self._seat = None

    async def _find_view(self, caller: Caller) -> None:
        # Admission notices a session that has changed or ended, and it is then read anew.
        self.view, session = await self.post.view(caller, may_be_stale=not self._is_read)
        self.setting = Setting(session.id, session.revision) if session else Setting()

    async def _answer(self, refusal: Refusal) -> None:
        if refusal.code in _TRANSPORT_CODES:
            raise refusal
        if not self.outlet.is_parked:
            await self.deliver(replies.refused(self.kind, refusal), refusal)

    def _digest(self) -> str:
        return digest_of(self.post, self.view.caller)

    def _on_disconnect(self) -> None:
        # A request that was answered with a question ends, while its call goes on.
        if not self._exchange.finished:
            self._on_leave()

    def _on_leave(self) -> None:
        if not self._outlives_client:
            self._cancel(b"")

    def _cancel(self, _: bytes) -> None:
        self._is_cancelled = True
        self._exchange.interrupt(_cancelled())


def _cancelled() -> Refusal:
    return Refusal(Code.CANCELLED, "The client cancelled the request, or left.")
