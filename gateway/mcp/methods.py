"""Answers what a client posts, apart from the requests that go through the pipeline."""

import asyncio
from collections.abc import Awaitable, Callable

import jiter
import msgspec

from gateway import threads
from gateway.mcp import messages, replies, sessions, wire
from gateway.mcp.offers import offer_for, with_each_link
from gateway.mcp.outlets import QUESTION_PREFIX, answer_address, cancel_address
from gateway.mcp.posts import Post, require_mount
from gateway.mcp.results import screen_reply
from gateway.mcp.sessions import Session
from gateway.mcp.streams import reopen
from gateway.mcp.upstream.links import Errand
from gateway.mcp.views import View
from gateway.mcp.wire import Reply, RpcError
from gateway.policy.findings import Findings
from gateway.policy.guardrails import screen_arguments
from gateway.refusals import Code, Refusal

# For a request that a backend should answer at once.
QUICK_SECONDS = 15
_NOTHING = Reply(b"{}")


async def answer(post: Post, view: View, session: Session | None) -> Reply:
    method, is_modern = post.message.method, view.client.is_modern
    require_mount(view)
    if method in wire.LISTS:
        listed = await post.worker.mcp.catalogue.listing(view, method, post.message.params)
        return replies.result(listed | replies.modern_fields(method) if is_modern else listed)
    if method == "server/discover" and is_modern:
        return await _discover(post, view)
    if method == "completion/complete":
        return await _soon(_complete(post, view))
    if method == "ping" and not is_modern:
        return _NOTHING
    if session and (change := _SESSION_CHANGES.get(method)):
        return await _soon(change(post, view, session))
    raise RpcError(wire.METHOD_NOT_FOUND, "Method not found", status=404 if is_modern else 200)


async def take(post: Post, view: View, session: Session) -> None:
    """A notification, or the answer to a backend's question."""
    state, message = post.worker.mcp, post.message
    if isinstance(message.id, str) and message.id.startswith(QUESTION_PREFIX):
        answer = {key: message.params[key] for key in ("result", "error") if key in message.params}
        await state.mailbox.send(answer_address(session.id, message.id), msgspec.json.encode(answer))
    elif message.method == "notifications/cancelled":
        await state.mailbox.send(cancel_address(session.id, message.params.get("requestId")), b"")
    elif message.method == "notifications/roots/list_changed":
        await with_each_link(state, view, lambda _, link: link.tell(view, message.method, {}))


async def _discover(post: Post, view: View) -> Reply:
    offer = await offer_for(post.worker.mcp, view)
    return replies.result(
        {
            "supportedVersions": messages.SUPPORTED,
            "capabilities": offer.capabilities,
            **({"instructions": offer.instructions} if offer.instructions else {}),
            **replies.modern_fields("server/discover"),
            "_meta": {wire.SERVER_KEY: offer.info},
        }
    )


async def _complete(post: Post, view: View) -> Reply:
    catalogue, method, params = post.worker.mcp.catalogue, post.message.method, post.message.params
    ref = params.get("ref")
    if not (isinstance(ref, dict) and ref.get("type") in ("ref/prompt", "ref/resource")):
        raise RpcError(wire.INVALID_PARAMS, 'The parameter "ref" must name a prompt or a resource.')
    key, locate = ("name", catalogue.prompt) if ref["type"] == "ref/prompt" else ("uri", catalogue.resource)
    _, link, own = await locate(view, messages.text_param(ref, key))
    if "completions" not in link.offer.capabilities and not view.mount:
        # Another backend's offer is why the client asks.
        reply = replies.result({"completion": {"values": []}})
    else:
        params = screen_arguments(view.caller, method, params | {"ref": ref | {key: own}}, Findings())
        reply = await link.send(view, Errand(method, params))
        try:
            value = jiter.from_json(reply.text)
        except ValueError:
            raise Refusal(Code.UPSTREAM_INVALID_REPLY, "The backend's answer cannot be read.") from None
        reply, _ = screen_reply(view.caller, method, reply, value, Findings())
    return replies.bridged(reply, method, modern=view.client.is_modern)


async def _set_level(post: Post, view: View, session: Session) -> Reply:
    level = post.message.params.get("level")
    if not isinstance(level, str) or level not in wire.LOG_LEVELS:
        raise messages.unknown_level()
    session = await threads.run(sessions.set_log_level, session, level)
    view = View(view.caller, session.client, view.mount)
    await with_each_link(post.worker.mcp, view, lambda _, link: link.set_log_level(view, level))
    await reopen(post.worker.mcp, session)
    return _NOTHING


async def _subscribe(post: Post, view: View, session: Session) -> Reply:
    uri, wanted = (
        messages.text_param(post.message.params, "uri"),
        post.message.method == "resources/subscribe",
    )
    _, link, own = await post.worker.mcp.catalogue.resource(view, uri)
    # Saved first: a backend may send an update before it answers.
    changed = await threads.run(sessions.set_subscription, session, uri, wanted)
    reply = None
    try:
        await reopen(post.worker.mcp, changed)
        reply = await link.subscribe(view, own, wanted=wanted)
    finally:
        if (reply is None or reply.is_error) and wanted and uri not in session.subscriptions:
            await threads.run(sessions.set_subscription, session, uri, False)
    return reply if reply.is_error else _NOTHING


async def _soon(work: Awaitable[Reply]) -> Reply:
    try:
        async with asyncio.timeout(QUICK_SECONDS):
            return await work
    except TimeoutError:
        raise Refusal(
            Code.UPSTREAM_TIMEOUT, f"The backend did not answer within {QUICK_SECONDS} s."
        ) from None


_SESSION_CHANGES: dict[str, Callable[[Post, View, Session], Awaitable[Reply]]] = {
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": _subscribe,
}
