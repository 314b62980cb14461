"""A backend's questions, for a client of the modern revision, which answers by repeating its request.

The call stays with the worker that admitted it. Its `requestState` is where that worker waits. Whichever
worker gets the repeat sends the answers there, and relays what comes back.
"""

import asyncio
import hmac
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from gateway.http.exchange import ClientLeft, Exchange
from gateway.journal.errors import Unavailable
from gateway.mcp import replies, wire
from gateway.mcp.channel import Channel
from gateway.mcp.mailbox import Inbox, Mailbox
from gateway.mcp.messages import Message
from gateway.mcp.outlets import INPUT_SECONDS, Outlet
from gateway.mcp.views import Client
from gateway.mcp.wire import Json, Reply, RequestId, RpcError
from gateway.refusals import Code, Refusal

# The worker that holds the call says so this often, or it is taken for lost.
_PULSE_SECONDS = 1
_SILENCE_SECONDS = 6
_PULSE, _MESSAGE, _END = b"p", b"m", b"e"


class _Repeat(msgspec.Struct):
    id: RequestId | None
    progress_token: RequestId | None
    answers: dict[str, Json]
    # Where the worker that got it listens.
    address: str


class _Relayed:
    """The way to a client through the worker that got its repeat."""

    def __init__(self, mailbox: Mailbox, address: str, on_leave: Callable[[], None]) -> None:
        self._mailbox, self._address, self._on_leave = mailbox, address, on_leave
        self._turn = asyncio.Lock()
        self._pulse = asyncio.create_task(self._keep_pulse())
        self._leaving = asyncio.create_task(self._notice_leaving())

    async def send(self, message: bytes) -> None:
        await self._post(_MESSAGE + message)

    async def end(self, response: bytes) -> None:
        self.close()
        await self._post(_END + response)

    def close(self) -> None:
        self._pulse.cancel()
        self._leaving.cancel()

    async def _post(self, letter: bytes) -> None:
        async with self._turn:
            await self._mailbox.send(self._address, letter)

    async def _keep_pulse(self) -> None:
        while True:
            with suppress(Unavailable):
                await self._post(_PULSE)
            await asyncio.sleep(_PULSE_SECONDS)

    async def _notice_leaving(self) -> None:
        with Inbox(self._mailbox, _leave_address(self._address)) as inbox:
            await inbox.get()
        self._on_leave()


class RoundsOutlet(Outlet):
    def __init__(
        self,
        mailbox: Mailbox,
        channel: Channel,
        client: Client,
        message: Message,
        request: Callable[[], str],
        on_leave: Callable[[], None],
    ) -> None:
        """`request` gives the digest that a repeat must have too."""
        super().__init__(mailbox, channel, client, message)
        self._request, self._on_leave = request, on_leave
        # Set from when a question went out until its repeat came.
        self._parked: Inbox | None = None
        self._turn: asyncio.Lock | None = None

    async def finish(self, reply: Reply) -> None:
        if self._parked:
            # The backend went on without the answers. The client still comes back for the result.
            with suppress(TimeoutError):
                async with asyncio.timeout(INPUT_SECONDS):
                    await self._await_repeat()
        await super().finish(reply)

    def close(self) -> None:
        if self._parked:
            self._parked.close()
        if isinstance(self._way, _Relayed):
            self._way.close()
        del self._request, self._on_leave

    async def _put(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        self._turn = self._turn or asyncio.Lock()
        async with self._turn:
            if self._parked:
                await self._await_repeat()  # to a question that the backend has withdrawn
            assert self._way
            state = _state(self._request(), secrets.token_hex(16))
            way, self._way, self._parked = self._way, None, Inbox(self._mailbox, state).open()
            asked = {"resultType": "input_required", "inputRequests": requests, "requestState": state}
            await way.end(replies.response(self._id, replies.result(asked)))
            answers = await self._await_repeat()
        declined = {"error": RpcError(wire.INVALID_PARAMS, "The client gave no answer.").as_json()}
        return {key: {"result": answers[key]} if key in answers else declined for key in requests}

    async def _await_repeat(self) -> dict[str, Json]:
        assert self._parked
        repeat = msgspec.json.decode(await self._parked.get(), type=_Repeat)
        self._parked.close()
        self._parked, self._id, self._progress_token = None, repeat.id, repeat.progress_token
        self._way = _Relayed(self._mailbox, repeat.address, self._on_leave)
        return repeat.answers


async def rejoin(
    mailbox: Mailbox, exchange: Exchange, channel: Channel, message: Message, request: str
) -> None:
    """Take a repeat to its call, and relay the rest of that call. A state can be used once."""
    state, answers = message.params.get("requestState"), message.params.get("inputResponses") or {}
    if not (
        isinstance(state, str) and hmac.compare_digest(state.encode(), _state(request, state[:32]).encode())
    ):
        raise RpcError(wire.INVALID_PARAMS, "This requestState was not given for this request and caller.")
    if not (isinstance(answers, dict) and all(isinstance(each, dict) for each in answers.values())):
        raise RpcError(wire.INVALID_PARAMS, "The inputResponses must be an object of objects.")
    with Inbox(mailbox, secrets.token_hex(16)) as inbox:
        repeat = _Repeat(message.id, message.progress_token, answers, inbox.address)
        await mailbox.send(state, msgspec.json.encode(repeat))
        channel.keep_alive()
        try:
            with exchange.until_client_leaves():
                while (letter := await inbox.get(_SILENCE_SECONDS))[:1] != _END:
                    if letter[:1] == _MESSAGE:
                        await channel.send(letter[1:])
        except TimeoutError:
            why = "This requestState has expired or was used, or its call was lost. The tool may have run."
            raise Refusal(Code.OUTCOME_UNKNOWN, why) from None
        except ClientLeft, Refusal:
            await mailbox.send(_leave_address(inbox.address), b"")
            raise
    await channel.end(letter[1:])


def _state(request: str, token: str) -> str:
    """`request` is a keyed digest that no client ever sees."""
    return token + hmac.digest(request.encode(), token.encode(), "sha256")[:16].hex()


def _leave_address(address: str) -> str:
    return f"{address} left"
