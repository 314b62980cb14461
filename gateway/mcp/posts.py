"""One message that a client posted, with all that is known of where it came from."""

import msgspec

from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller
from gateway.mcp import messages, wire
from gateway.mcp.channel import Channel
from gateway.mcp.messages import Message
from gateway.mcp.sessions import Session
from gateway.mcp.views import View
from gateway.refusals import Code, Refusal
from gateway.worker import Worker

# A script that posts plain JSON-RPC, with no handshake and no version.
_PLAIN_CLIENT = messages.described_client(wire.LEGACY[-1], {}, None)


class Post(msgspec.Struct):
    worker: Worker
    exchange: Exchange
    channel: Channel
    tenant: str
    mount: str | None
    message: Message

    @property
    def session_id(self) -> str | None:
        return None if self.message.client else session_header(self.exchange)

    async def view(self, caller: Caller, *, may_be_stale: bool = False) -> tuple[View, Session | None]:
        if id_ := self.session_id:
            session = await self.worker.mcp.sessions.find(caller, self.mount, id_, may_be_stale=may_be_stale)
            return View(caller, session.client, self.mount), session
        if not self.message.client and messages.header_version(self.exchange) in wire.LEGACY:
            # A client that has lost its session would silently lose the recognition of its retries too.
            raise no_session()
        return View(caller, self.message.client or _PLAIN_CLIENT, self.mount), None


def session_header(exchange: Exchange) -> str | None:
    return exchange.headers.get(b"mcp-session-id", b"").decode("latin-1") or None


def no_session() -> wire.RpcError:
    return wire.RpcError(wire.INVALID_REQUEST, "Send the Mcp-Session-Id that `initialize` gave.", status=400)


def require_mount(view: View) -> None:
    if view.mount and not view.backends():
        raise Refusal(Code.NOT_FOUND, "There is no tool backend of this name that this agent is granted.")
