"""A backend of a legacy revision, and one session with it."""

import asyncio
from collections.abc import Collection, Iterable

import aiohttp

from gateway import outbound, threads
from gateway.mcp.upstream import sessions
from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.errands import Errand, Offer
from gateway.mcp.upstream.inbox import Inbox
from gateway.mcp.upstream.messages import Malformed, write_message
from gateway.mcp.upstream.peer import Hearer, Peer
from gateway.mcp.upstream.reading import Events, is_stream, read_body
from gateway.mcp.upstream.trip import Trip, is_turned_away
from gateway.mcp.views import View
from gateway.mcp.wire import LOG_LEVELS, Json, Reply
from gateway.refusals import Code

# A connection that a firewall has dropped looks just like a quiet one.
_STREAM_TIMEOUT = aiohttp.ClientTimeout(
    sock_connect=outbound.CONNECT_SECONDS, sock_read=outbound.SILENCE_SECONDS
)
_SUBSCRIBED_AT_ONCE = 16


class StreamTaken(Exception):
    """Another connection holds the session's one standing stream."""


class LegacyPeer(Peer):
    def __init__(self, key: str, channel: Channel, offer: Offer, log_level: str = "") -> None:
        super().__init__(key, channel, offer)
        self._log_level = log_level
        self._last_event_id = ""

    async def send(self, view: View, errand: Errand) -> Reply:
        if (level := view.client.log_level) and not self._logs_at(level):
            await self._send_log_level(view, level)
        trip = Trip(self.channel, view, errand)
        try:
            return await trip.run()
        except asyncio.CancelledError:
            if errand.may_have_run:
                notice = write_message(method="notifications/cancelled", params={"requestId": trip.id})
                self.channel.endpoint.network.background.start(self.channel.post(view, notice))
            raise

    async def tell(self, view: View, method: str, params: Json) -> None:
        await self.channel.post(view, write_message(method=method, **({"params": params} if params else {})))

    async def subscribe(self, view: View, uri: str, *, wanted: bool) -> Reply:
        method = "resources/subscribe" if wanted else "resources/unsubscribe"
        reply = await self.send(view, Errand(method, {"uri": uri}))
        if view.client.session and not (wanted and reply.is_error):
            await threads.run(sessions.note_subscription, self.key, uri, wanted)
        return reply

    async def set_log_level(self, view: View, level: str) -> None:
        await self._send_log_level(view, level)
        await threads.run(sessions.note_log_level, self.key, self._log_level)

    async def restore(self, view: View, log_level: str, uris: Collection[str]) -> None:
        """Give a new session what the client had asked of the old one."""
        if log_level:
            await self._send_log_level(view, log_level)
        await self.subscribe_all(view, uris)

    async def subscribe_all(self, view: View, uris: Iterable[str]) -> None:
        errands = [Errand("resources/subscribe", {"uri": uri}) for uri in uris]
        for start in range(0, len(errands), _SUBSCRIBED_AT_ONCE):
            batch = errands[start : start + _SUBSCRIBED_AT_ONCE]
            await asyncio.gather(*(Trip(self.channel, view, errand).run() for errand in batch))

    async def hear(self, view: View, uris: Collection[str], hearer: Hearer) -> None:
        channel, endpoint = self.channel, self.channel.endpoint
        events, inbox = Events(endpoint), Inbox(channel, view, hearer)
        # If it is the id that the backend refuses, the next try goes without.
        events.last_id, self._last_event_id = self._last_event_id, ""
        response, presented = await channel.get(view, events.last_id, _STREAM_TIMEOUT)
        try:
            if response.status != 200 or not is_stream(response):
                await self._require_no_stream(view, response, was_resuming=bool(events.last_id))
                return await super().hear(view, uris, hearer)
            await hearer.connected(is_resumed=bool(events.last_id))
            while message := await events.next(response):
                await inbox.take(message, channel.redactor(presented))
            self._last_event_id = events.last_id
        except Malformed as error:
            raise endpoint.invalid(error) from None
        finally:
            response.close()
            inbox.close()

    async def _require_no_stream(
        self, view: View, response: aiohttp.ClientResponse, was_resuming: bool
    ) -> None:
        """Raises unless the response means that the backend offers no standing stream."""
        endpoint, status = self.channel.endpoint, response.status
        body = await read_body(endpoint, response)
        if status == 409:
            raise StreamTaken
        if status == 429 or status >= 500 or was_resuming:
            raise endpoint.fault(Code.UPSTREAM_ERROR, f"answered with status {status}")
        if self.channel.session_id and is_turned_away(self.channel, status, body):
            # A server with no route for GET says 404 too. This raises if the session has really expired.
            await Trip(self.channel, view, Errand("ping", {})).run()

    def _logs_at(self, level: str) -> bool:
        return bool(self._log_level) and LOG_LEVELS.index(self._log_level) <= LOG_LEVELS.index(level)

    async def _send_log_level(self, view: View, level: str) -> None:
        # Clients that share a session each want their own level, which the gateway applies.
        level = level if view.client.session and self.channel.session_id else LOG_LEVELS[0]
        if "logging" in self.offer.capabilities:
            await Trip(self.channel, view, Errand("logging/setLevel", {"level": level})).run()
        self._log_level = level
