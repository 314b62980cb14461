"""What reaches the client while its request is in hand, and how a backend's questions are put to it."""

import asyncio
import secrets
from collections.abc import Mapping

import msgspec

from gateway.mcp import replies, wire
from gateway.mcp.channel import Channel, Way
from gateway.mcp.mailbox import Inbox, Mailbox
from gateway.mcp.messages import Message
from gateway.mcp.upstream.links import POLLING
from gateway.mcp.views import Client
from gateway.mcp.wire import Json, Reply, RpcError

# How long a person or a model may take over a backend's questions, in all, during one call.
INPUT_SECONDS = 300
QUESTION_PREFIX = "countersign-"

_NEEDS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}


class Outlet:
    """For a client that cannot be asked anything."""

    def __init__(self, mailbox: Mailbox, channel: Channel, client: Client, message: Message) -> None:
        self.client = client
        self._mailbox, self._channel = mailbox, channel
        self._way: Way | None = channel
        self._method, self._id, self._progress_token = message.method, message.id, message.progress_token
        # Progress must rise, also from the gateway's own reports to the backend's.
        self._waits = 0

    @property
    def is_parked(self) -> bool:
        """The client has been asked something, and has no request open."""
        return self._way is None

    async def notify(self, method: str, params: Json) -> None:
        if method == POLLING:
            await self._channel.begin()
        elif method == "notifications/progress":
            if self._way and self._progress_token is not None:
                await self._way.send(replies.request(method, self._progress(params)))
        elif self._way and self._takes(method, params):
            await self._way.send(replies.request(method, params))

    async def waiting(self, line: str) -> None:
        """Say that the call is parked."""
        await self._channel.begin()
        if self._progress_token is not None:
            params = {"progressToken": self._progress_token, "progress": self._waits, "message": line}
            await self._channel.send(replies.request("notifications/progress", params))
            self._waits += 1

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        if all(_NEEDS.get(each.get("method", "")) in self.client.capabilities for each in requests.values()):
            return await self._put(requests)
        return unanswered(requests, "The client does not take this request.", wire.METHOD_NOT_FOUND)

    async def finish(self, reply: Reply) -> None:
        if self._way:
            bridged = replies.bridged(reply, self._method, modern=self.client.is_modern)
            await self._way.end(replies.response(self._id, bridged))

    def close(self) -> None:
        pass

    async def _put(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        return unanswered(requests, "The client cannot be asked here.")

    def _progress(self, params: Json) -> Json:
        raised = {
            name: params[name] + self._waits
            for name in ("progress", "total")
            if self._waits and type(params.get(name)) in (int, float)
        }
        return params | raised | {"progressToken": self._progress_token}

    def _takes(self, method: str, params: Json) -> bool:
        if method != "notifications/message":
            # The modern revision has other notifications only on a stream that asks for them.
            return not self.client.is_modern and method.startswith("notifications/")
        if (least := self.client.log_level) is None:
            return not self.client.is_modern
        return params.get("level") in wire.LOG_LEVELS[wire.LOG_LEVELS.index(least) :]


class SessionOutlet(Outlet):
    """A question goes out on the stream, and the client posts its answer to any worker."""

    async def _put(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        if not self._channel.is_open:
            return unanswered(requests, "The client is not connected.")
        return {key: await self._put_one(each) for key, each in requests.items()}

    async def _put_one(self, request: Json) -> Json:
        assert self.client.session
        id_, params = QUESTION_PREFIX + secrets.token_hex(12), request.get("params") or {}
        if request["method"] == "elicitation/create" and params.get("mode") == "url":
            # The modern revision has no such id, and a legacy client refuses a question that lacks one.
            params = {"elicitationId": id_} | params
        with Inbox(self._mailbox, answer_address(self.client.session, id_)) as inbox:
            await self._channel.send(replies.request(request["method"], params, id_))
            try:
                answer: Json = msgspec.json.decode(await inbox.get())
            except asyncio.CancelledError:
                # Or the person would go on looking at a question that nobody waits for.
                await self._channel.offer(replies.request("notifications/cancelled", {"requestId": id_}))
                raise
        return answer


def answer_address(session: str, id_: wire.RequestId) -> str:
    return f"{session} answers {id_!r}"


def cancel_address(session: str, id_: object) -> str:
    return f"{session} cancels {id_!r}"


def unanswered(requests: Mapping[str, Json], why: str, code: int = wire.INTERNAL_ERROR) -> dict[str, Json]:
    return {key: {"error": RpcError(code, why).as_json()} for key in requests}
