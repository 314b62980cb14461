"""One JSON-RPC request, and all that comes back for it."""

import asyncio
import re
from collections.abc import Mapping

import aiohttp

from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.errands import POLLING, BackendFault, Errand, Misfit, TurnedAway
from gateway.mcp.upstream.inbox import Inbox, with_own_progress_token
from gateway.mcp.upstream.messages import Malformed, Message, write_message
from gateway.mcp.upstream.reading import INLINE_BYTES, Events, is_stream, message_in, read_body
from gateway.mcp.upstream.redaction import Redactor
from gateway.mcp.views import View
from gateway.mcp.wire import Json, Reply
from gateway.refusals import Code

MAX_FAILED_RESUMPTIONS = 3

# How the SDKs' transports refuse a session or a revision with status 400, before any handler runs.
_REFUSED = re.compile(
    rb"no valid session|(?:missing|invalid|unknown|expired) session|session (?:id )?(?:not found|expired)"
    rb"|mcp-session-id|not initialized|unsupported protocol version|\"code\":\s*-3202[02]\b",
    re.IGNORECASE,
)
# An error under the request's own id could be the tool's, so only these count.
_REFUSED_BY_ID = re.compile(rb'"Bad Request: No valid session|"code":\s*-32022\b')
_ERROR_BYTES = 4096


def is_turned_away(channel: Channel, status: int, body: bytes, by_id: Reply | None = None) -> bool:
    """`by_id` is the reply in the body, if it has the request's id."""
    body = body[:_ERROR_BYTES]
    if not channel.version or (by_id and not by_id.is_error):
        return False
    if status == 404:
        return bool(channel.session_id) and (by_id is None or b"session" in body.lower())
    return status == 400 and bool((_REFUSED_BY_ID if by_id else _REFUSED).search(body))


class Trip:
    __slots__ = ("_channel", "_errand", "_inbox", "_view", "id", "redactor")
    redactor: Redactor

    def __init__(self, channel: Channel, view: View, errand: Errand) -> None:
        self._channel, self._view, self._errand = channel, view, errand
        self._inbox: Inbox | None = None
        self.id = next(channel.endpoint.network.request_ids)

    async def run(self) -> Reply:
        """Send the errand as it is, and return the reply as a client may see it."""
        return await self.redacted(await self.fetch(self._errand.params, self._channel.headers))

    async def redacted(self, reply: Reply) -> Reply:
        try:
            if len(reply.text) > INLINE_BYTES:
                return await asyncio.to_thread(self.redactor.reply, reply)
            return self.redactor.reply(reply)
        except Malformed as error:
            raise self._channel.endpoint.invalid(error) from None

    async def fetch(self, params: Json, headers: Mapping[str, str]) -> Reply:
        """The reply is not yet redacted."""
        channel, errand, endpoint = self._channel, self._errand, self._channel.endpoint
        if extra := errand.headers():
            headers = {**headers, **extra}
        body = write_message(
            id=self.id, method=errand.method, params=with_own_progress_token(params, self.id)
        )
        had_run = errand.may_have_run
        response, presented = await endpoint.request(self._view, "POST", headers, body, errand)
        try:
            if errand.method == "initialize":
                channel.join(response.headers.get("Mcp-Session-Id", ""))
            endpoint.note_tokens(extra)
            self.redactor = channel.redactor(presented)
            if response.status >= 400:
                return await self._failure(response, had_run)
            if is_stream(response):
                return await self._follow(response)
            if not (text := await read_body(endpoint, response)):
                raise Malformed("it is empty")
            if reply := (await message_in(text)).reply_to(self.id):
                return reply
            raise Malformed("it does not answer the request")
        except BaseException as error:
            # To a modern backend, this is the cancellation.
            response.close()
            if isinstance(error, Malformed):
                raise endpoint.invalid(error) from None
            raise
        finally:
            if self._inbox:
                self._inbox.close()

    async def _failure(self, response: aiohttp.ClientResponse, had_run: bool) -> Reply:
        endpoint, status, body = self._channel.endpoint, response.status, b""
        try:
            if is_stream(response):
                message = await Events(endpoint).next(response) or Message()
                body = bytes(message.error)
            else:
                message = await message_in(body := await read_body(endpoint, response))
            reply = message.reply_to(self.id)
        except Malformed:
            message, reply = Message(), None
        endpoint.network.background.release(response)
        by_id = None if message.id is None else reply
        if is_turned_away(self._channel, status, body, by_id):
            self._errand.may_have_run = had_run
            what = "refused the session or the revision that it had accepted"
            raise endpoint.fault(Code.UPSTREAM_ERROR, what, kind=TurnedAway)
        if status == 429 and (by_id is None or by_id.is_error):
            # Not a reply, which a retry would be given again.
            self._errand.may_have_run = had_run
            raise endpoint.busy(response.headers.get("Retry-After", ""))
        if reply:
            return reply
        what = f"answered with status {status} and no JSON-RPC reply"
        if status < 500:
            raise endpoint.fault(Code.UPSTREAM_ERROR, what, kind=Misfit)
        raise endpoint.fault(Code.UPSTREAM_ERROR, what, is_outage=status > 501)

    async def _follow(self, response: aiohttp.ClientResponse) -> Reply:
        channel, listener = self._channel, self._errand.listener
        events = Events(channel.endpoint)
        if reply := await self._read(events, response):
            return reply
        if not (events.last_id and channel.is_legacy):
            raise channel.endpoint.cut()
        if listener:
            await listener.notify(POLLING, {})
        failures = 0
        while failures < MAX_FAILED_RESUMPTIONS and events.last_id:
            await asyncio.sleep(events.retry_seconds)
            if resumed := await self._resume(events.last_id):
                if reply := await self._read(events, resumed):
                    return reply
                failures = 0
            else:
                failures += 1
        raise channel.endpoint.cut()

    async def _resume(self, last_event_id: str) -> aiohttp.ClientResponse | None:
        try:
            response, presented = await self._channel.get(self._view, last_event_id)
        except BackendFault:
            return None
        if response.status != 200 or not is_stream(response):
            response.release()
            return None
        self.redactor = self.redactor.including(presented.secrets)
        return response

    async def _read(self, events: Events, response: aiohttp.ClientResponse) -> Reply | None:
        try:
            while message := await events.next(response):
                if reply := message.reply_to(self.id):
                    self._channel.endpoint.network.background.release(response)
                    return reply
                self._inbox = self._inbox or Inbox(self._channel, self._view, self._errand.listener)
                await self._inbox.take(message, self.redactor)
        except BaseException:
            response.close()
            raise
        response.release()
        return None
