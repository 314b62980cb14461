"""The streams that a client holds open: a session's GET, a modern subscription, and a resumed call."""

import asyncio
import secrets
import time
from collections.abc import Collection
from contextlib import suppress

import msgspec

from gateway import threads
from gateway.http.exchange import Exchange
from gateway.identity.callers import authenticate
from gateway.journal.errors import Unavailable
from gateway.mcp import replies, retries, sessions, wire
from gateway.mcp.channel import Channel
from gateway.mcp.claimed import fate_of
from gateway.mcp.feeds import READY_SECONDS, Feeds
from gateway.mcp.mailbox import Inbox
from gateway.mcp.messages import Message
from gateway.mcp.offers import offer_for
from gateway.mcp.outlets import Outlet, SessionOutlet
from gateway.mcp.posts import Post
from gateway.mcp.sessions import Session
from gateway.mcp.state import McpState
from gateway.mcp.views import View
from gateway.mcp.wire import Json, RequestId, RpcError
from gateway.refusals import Code, Refusal
from gateway.worker import Worker
from tenants.policies.rules import Mission, Tools

POLL_SECONDS = 1
_OUTCOME_POLL_SECONDS = 0.2


class _Wishes(msgspec.Struct, rename="camel", omit_defaults=True):
    tools_list_changed: bool = False
    prompts_list_changed: bool = False
    resources_list_changed: bool = False
    resource_subscriptions: list[str] = []


class _SubscriptionOutlet(Outlet):
    """Sends nothing before the acknowledgement, and then only what that names."""

    granted: Json | None = None

    async def notify(self, method: str, params: Json) -> None:
        if self.granted and (
            method == wire.RESOURCE_UPDATED or wire.LIST_CHANGES.get(method) in self.granted
        ):
            await self.send(method, params)

    async def send(self, method: str, params: Json) -> None:
        await self._channel.send(replies.request(method, params | self.stamp(params)))

    def stamp(self, params: Json) -> Json:
        meta = params.get("_meta")
        return {"_meta": (meta if isinstance(meta, dict) else {}) | {wire.SUBSCRIPTION_KEY: self._id}}


class _Watch:
    """Keeps a stream in step with the tenant's configuration."""

    def __init__(self, worker: Worker, exchange: Exchange, view: View, outlet: Outlet) -> None:
        self._worker, self._exchange, self.view, self._outlet = worker, exchange, view, outlet
        self.feeds = Feeds(worker.mcp, outlet)

    @property
    def may_go_on(self) -> bool:
        """A stream has no end of its own, so it ends with its credential."""
        return not self._worker.draining and time.time() < self.view.caller.principal.expires_at

    async def catch_up(self, uris: Collection[str]) -> None:
        snapshots, view = self._worker.snapshots, self.view
        tenant = view.caller.snapshot.keys.tenant
        current = await snapshots.current(tenant)
        if current and current.version == view.caller.snapshot.version:
            return
        caller = await authenticate(snapshots, tenant, self._exchange, may_be_stale=False)
        self.view = View(caller, view.client, view.mount)
        await self.feeds.follow(self.view, uris)
        for method in _changes(view, self.view):
            await self._outlet.notify(method, {})


async def hold_session_stream(
    worker: Worker, exchange: Exchange, channel: Channel, view: View, session: Session
) -> None:
    """Until the client leaves, the session ends, or a newer stream takes this one's place."""
    state = worker.mcp
    outlet = SessionOutlet(state.mailbox, channel, view.client, Message(None, "", {}))
    watch = _Watch(worker, exchange, view, outlet)
    with state.seats.waiting(view.caller.principal.agent_id), exchange.until_client_leaves():
        older, session = session, await threads.run(sessions.take_stream, session)
        with Inbox(state.mailbox, sessions.stream_address(session)) as inbox:
            try:
                if older.stream:
                    await state.mailbox.send(sessions.stream_address(older), b"")
                await watch.feeds.follow(view, session.subscriptions)
                await channel.begin()
                channel.keep_alive()
                known: Session | None = session
                while known and watch.may_go_on:
                    with suppress(Unavailable):
                        known = await _next_state(state, watch, inbox, known, outlet)
            finally:
                watch.feeds.stop()
                await threads.run(sessions.leave_stream, session)
    await exchange.finish()


async def reopen(state: McpState, session: Session) -> None:
    """Have the session's stream take up a change, before the client is told that it was made."""
    if session.stream:
        with Inbox(state.mailbox, secrets.token_hex(16)) as inbox, suppress(TimeoutError):
            await state.mailbox.send(sessions.stream_address(session), inbox.address.encode())
            await asyncio.wait_for(inbox.get(), 2 * READY_SECONDS)


async def hold_subscription(post: Post, view: View) -> None:
    state, channel = post.worker.mcp, post.channel
    wishes = _wishes(post.message.params)
    if not channel.may_stream:
        raise needs_stream()
    outlet = _SubscriptionOutlet(state.mailbox, channel, view.client, post.message)
    watch = _Watch(post.worker, post.exchange, view, outlet)
    with state.seats.waiting(view.caller.principal.agent_id), post.exchange.until_client_leaves():
        try:
            offered = (await offer_for(state, view)).capabilities
            may_subscribe = offered.get("resources", {}).get("subscribe")
            uris = await watch.feeds.follow(view, wishes.resource_subscriptions if may_subscribe else ())
            granted = _Wishes(
                wishes.tools_list_changed and "tools" in offered,
                wishes.prompts_list_changed and "prompts" in offered,
                wishes.resources_list_changed and "resources" in offered,
                uris,
            )
            await outlet.send("notifications/subscriptions/acknowledged", {"notifications": granted})
            outlet.granted = msgspec.to_builtins(granted)
            channel.keep_alive()
            while watch.may_go_on:
                await asyncio.sleep(POLL_SECONDS)
                with suppress(Unavailable):
                    await watch.catch_up(uris)
        finally:
            watch.feeds.stop()
    await outlet.finish(replies.result(outlet.stamp({})))


async def resume(worker: Worker, exchange: Exchange, channel: Channel, view: View, id_: RequestId) -> None:
    """Give the outcome of a call whose stream broke. What was sent meanwhile is not kept."""
    assert view.client.session
    keys, mark = view.caller.snapshot.keys, retries.id_mark(view.client.session, id_)
    channel.resumable_as = id_
    with worker.mcp.seats.waiting(view.caller.principal.agent_id), exchange.until_client_leaves():
        await channel.begin()
        channel.keep_alive()
        retry, is_running = await threads.read(fate_of, keys, mark)
        while is_running:
            if worker.draining:
                await exchange.finish()
                return
            await asyncio.sleep(_OUTCOME_POLL_SECONDS)
            retry, is_running = await threads.read(fate_of, keys, mark)
    if retry and retry.outcome:
        reply = replies.bridged(replies.unpacked(retry.outcome), "tools/call", modern=False)
    else:
        unsent = Refusal(Code.UPSTREAM_UNREACHABLE, "The call did not reach its tool. Make it again.")
        reply = replies.refused("tools/call", retry or unsent)
    await channel.end(replies.response(id_, reply))


def needs_stream() -> RpcError:
    return RpcError(wire.INVALID_REQUEST, "This is a stream. Send Accept: text/event-stream.", status=406)


async def _next_state(
    state: McpState, watch: _Watch, inbox: Inbox, session: Session, outlet: Outlet
) -> Session | None:
    """Wait for a change, and take it up. None once the stream is to end."""
    waiter = b""
    with suppress(TimeoutError):
        waiter = await asyncio.wait_for(inbox.get(), POLL_SECONDS)
    try:
        now = await state.sessions.find(watch.view.caller, watch.view.mount, session.id)
    except RpcError:
        return None
    if now.stream != session.stream:
        return None
    if now.revision != session.revision:
        watch.view, outlet.client = View(watch.view.caller, now.client, watch.view.mount), now.client
        await watch.feeds.follow(watch.view, now.subscriptions)
    if waiter:
        await state.mailbox.send(waiter.decode(), b"")
    await watch.catch_up(now.subscriptions)
    return now


def _wishes(params: Json) -> _Wishes:
    try:
        wishes = msgspec.convert(params.get("notifications"), _Wishes)
    except msgspec.ValidationError as error:
        raise RpcError(wire.INVALID_PARAMS, f'The parameter "notifications" is wrong: {error}.') from None
    uris = wishes.resource_subscriptions
    if len(uris) > sessions.MAX_SUBSCRIPTIONS or any(len(uri) > sessions.MAX_URI_LENGTH for uri in uris):
        raise sessions.too_many_subscriptions()
    return wishes


def _changes(before: View, after: View) -> Collection[str]:
    """The lists that a change of configuration may have altered for this caller."""
    if before.backends() != after.backends():
        return wire.LIST_CHANGES
    if _tool_rules(before) != _tool_rules(after):
        return ["notifications/tools/list_changed"]
    return ()


def _tool_rules(view: View) -> object:
    rules = view.caller.rules
    return [policy.spec for policy in (*rules.of(Tools), *rules.of(Mission)) if policy.enforces]
