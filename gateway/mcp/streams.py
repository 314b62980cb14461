"""The streams that a client holds open: a session's GET, a modern subscription, and a resumed call."""

import asyncio
import secrets
import time
from contextlib import suppress

import msgspec

from gateway import threads
from gateway.http.exchange import Exchange
from gateway.journal.errors import Unavailable
from gateway.mcp import replies, retries, sessions, wire
from gateway.mcp.channel import Channel
from gateway.mcp.claimed import fate_of
from gateway.mcp.feeds import READY_SECONDS
from gateway.mcp.mailbox import Inbox
from gateway.mcp.messages import Message
from gateway.mcp.offers import offer_for
from gateway.mcp.outlets import Outlet, SessionOutlet
from gateway.mcp.posts import Post
from gateway.mcp.sessions import Session
from gateway.mcp.state import McpState
from gateway.mcp.views import View
from gateway.mcp.watches import Watch
from gateway.mcp.wire import Json, RequestId, RpcError
from gateway.refusals import Code, Refusal
from gateway.worker import Worker

_OUTCOME_POLL_SECONDS = 0.2
# How far behind its first call a client's GET may be.
_OPENING_SECONDS, _OPENING_POLL_SECONDS = 0.5, 0.02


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


async def hold_session_stream(
    worker: Worker, exchange: Exchange, channel: Channel, view: View, older: Session
) -> None:
    """Until the client leaves, the session ends, or a newer stream takes this one's place."""
    mailbox, session = worker.mcp.mailbox, await threads.run(sessions.take_stream, older)
    outlet = SessionOutlet(mailbox, channel, session.client, Message(None, "", {}))
    watch = Watch(worker, exchange, View(view.caller, session.client, view.mount), outlet, session)
    mailbox.listen(sessions.stream_address(session), watch.wake)
    try:
        with watch.held():
            if older.stream:
                await mailbox.send(sessions.stream_address(older), b"")
            await watch.begin(session.subscriptions)
            await channel.begin()
            channel.keep_alive()
            await watch.until_over()
        channel.close()
        await exchange.finish()
    finally:
        mailbox.forget(sessions.stream_address(session), watch.wake)
        with suppress(Unavailable):
            await threads.run(sessions.leave_stream, session)


async def reopen(state: McpState, session: Session) -> None:
    """Have the session's stream take up a change, before the client is told that it was made."""
    if session.stream:
        with Inbox(state.mailbox, secrets.token_hex(16)) as inbox, suppress(TimeoutError):
            await state.mailbox.send(sessions.stream_address(session), inbox.address.encode())
            await inbox.get(2 * READY_SECONDS)


async def await_opening(state: McpState, view: View) -> None:
    """SDKs open their stream as they make their first call, whose backend may ask on that stream at once."""
    if not (id_ := view.client.session) or state.awaited.get(id_):
        return
    deadline = time.monotonic() + _OPENING_SECONDS
    while not (session := await state.sessions.find(view.caller, view.mount, id_)).stream:
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(_OPENING_POLL_SECONDS)
    await reopen(state, session)
    state.awaited.put(id_, True)


async def hold_subscription(post: Post, view: View) -> None:
    state, channel = post.worker.mcp, post.channel
    wishes = _wishes(post.message.params)
    if not channel.may_stream:
        raise needs_stream()
    outlet = _SubscriptionOutlet(state.mailbox, channel, view.client, post.message)
    watch = Watch(post.worker, post.exchange, view, outlet)
    with watch.held():
        offered = (await offer_for(state, view)).capabilities
        may_subscribe = offered.get("resources", {}).get("subscribe")
        granted = _Wishes(
            wishes.tools_list_changed and "tools" in offered,
            wishes.prompts_list_changed and "prompts" in offered,
            wishes.resources_list_changed and "resources" in offered,
            await watch.begin(wishes.resource_subscriptions if may_subscribe else ()),
        )
        await outlet.send("notifications/subscriptions/acknowledged", {"notifications": granted})
        outlet.granted = msgspec.to_builtins(granted)
        channel.keep_alive()
        await watch.until_over()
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
            if worker.draining or time.time() >= view.caller.principal.expires_at:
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


def _wishes(params: Json) -> _Wishes:
    try:
        wishes = msgspec.convert(params.get("notifications"), _Wishes)
    except msgspec.ValidationError as error:
        raise RpcError(wire.INVALID_PARAMS, f'The parameter "notifications" is wrong: {error}.') from None
    uris = wishes.resource_subscriptions
    if len(uris) > sessions.MAX_SUBSCRIPTIONS or any(len(uri) > sessions.MAX_URI_LENGTH for uri in uris):
        raise sessions.too_many_subscriptions()
    return wishes
