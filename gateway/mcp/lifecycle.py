"""The beginning and the end of a client's session."""

import asyncio
import time

from msgspec.structs import replace

from gateway import pipeline, threads
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller, announce_session, session_name
from gateway.journal.closing import receipt_once_closed
from gateway.journal.reading import find_session
from gateway.mcp import messages, replies, sessions, wire
from gateway.mcp.offers import offer_for
from gateway.mcp.posts import Post
from gateway.mcp.views import View
from gateway.mcp.wire import Json, Reply
from gateway.policy.names import shown_name
from gateway.receipts.events import UNLINKED, McpOpened
from gateway.worker import Worker
from tenants.keys import Scope


class _Opening(pipeline.Call):
    kind = "initialize"

    def __init__(self, view: View) -> None:
        self._view = view

    def default_session(self) -> str | None:
        return self._view.client.session

    async def parse(self, caller: Caller, session: str | None) -> None:
        pass

    def decide(self, caller: Caller) -> pipeline.Decision:
        client = self._view.client
        named = f"{client.info['name']} {client.info['version']}"
        return pipeline.Decision(
            (),
            check=lambda call_id: McpOpened(
                *UNLINKED,
                call=call_id,
                config_version=caller.snapshot.version,
                key=caller.principal.key_id,
                protocol=client.version,
                self_reported_client=shown_name(caller, named),
                backend=self._view.mount,
                token=caller.token,
            ),
        )


async def initialize(post: Post, caller: Caller) -> Reply:
    params, id_ = post.message.params, sessions.new_id()
    asked = messages.text_param(params, "protocolVersion")
    client = messages.described_client(
        asked if asked in wire.LEGACY else wire.LEGACY[0],
        params.get("capabilities", {}),
        params.get("clientInfo"),
    )
    view = View(caller, replace(client, session=id_), post.mount)
    offer = await offer_for(post.worker.mcp, view)
    await pipeline.run(post.worker, post.tenant, post.exchange, _Opening(view), caller)
    await threads.run(sessions.create, caller, post.mount, view.client)
    post.channel.headers += ((b"mcp-session-id", id_.encode()),)
    described = {
        "protocolVersion": offer.version,
        "capabilities": offer.capabilities,
        "serverInfo": offer.info,
    }
    return replies.result(described | ({"instructions": offer.instructions} if offer.instructions else {}))


async def end(worker: Worker, exchange: Exchange, view: View, session: sessions.Session) -> None:
    """Answer a DELETE. The receipt comes with it, unless calls are still running: the last of them signs."""
    caller, keys = view.caller, view.caller.snapshot.keys
    named = session_name(exchange, caller)
    ours, receipt = await threads.run(_end_and_close, caller, session)
    if ours:
        announce_session(exchange, ours, session.id)
    if session.stream:
        await worker.mcp.mailbox.send(sessions.stream_address(session), b"")
    await exchange.reply_json(receipt or {})
    # A backend would abandon the calls of a session that ends under them.
    deadline = time.monotonic() + max((each.settings.timeout_seconds for each in view.backends()), default=0)
    while (named or not receipt) and time.monotonic() < deadline and not worker.draining:
        holder = await threads.read(find_session, keys, caller.principal, named or session.id)
        if not (holder and holder.running_calls):
            break
        await asyncio.sleep(0.5)
    await worker.mcp.links.end(view)


def _end_and_close(caller: Caller, session: sessions.Session) -> tuple[str | None, Json | None]:
    """The id of the session that is named after it, and its receipt, if this caller may close it."""
    sessions.end(session)
    if not caller.may(Scope.CLOSE) or caller.bound_session not in (None, session.id):
        return None, None
    ours = find_session(caller.snapshot.keys, caller.principal, session.id)
    return (str(ours.id), receipt_once_closed(ours, caller.snapshot.keys)) if ours else (None, None)
