"""One client's way to one backend, which outlasts the sessions and revisions behind it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection

from gateway.mcp.upstream.errands import BackendFault, Errand, Listener, Misfit, Offer, TurnedAway
from gateway.mcp.upstream.opening import Opener
from gateway.mcp.upstream.peer import REFRESH_SECONDS, Peer
from gateway.mcp.upstream.streams import Streams
from gateway.mcp.views import View
from gateway.mcp.wire import Json, Reply
from gateway.refusals import Code

_MAX_TRIES = 3
# A request that is given up after so long, with not a byte in answer, may have met a backend that hangs.
_SUSPICIOUS_SECONDS = 0.9


class RenewingLink:
    def __init__(self, opener: Opener, streams: Streams, peer: Peer) -> None:
        self.opener, self.peer, self._streams = opener, peer, streams
        self.key: str = peer.key
        self._refresh_at = 0.0 if peer.is_adopted else time.monotonic() + REFRESH_SECONDS

    @property
    def offer(self) -> Offer:
        return self.peer.offer

    async def current(self, view: View) -> Peer:
        if (peer := self.peer).spent.is_set():
            renewed = await self.opener.open(view, peer)
            if self.peer is peer:
                self.peer, self.key = renewed, renewed.key
        elif (now := time.monotonic()) > self._refresh_at:
            self._refresh_at = now + REFRESH_SECONDS
            self.opener.endpoint.network.background.start(self.opener.refresh(view, peer))
        return self.peer

    async def send(self, view: View, errand: Errand) -> Reply:
        began = time.monotonic()
        try:
            reply = await self._renewing(view, lambda peer: peer.send(view, errand), errand)
        except asyncio.CancelledError:
            if errand.status is None and time.monotonic() - began > _SUSPICIOUS_SECONDS:
                self.opener.check(view, self.peer)
            raise
        self.opener.health.up(self.peer.offer.version)
        return reply

    async def tell(self, view: View, method: str, params: Json) -> None:
        await self._renewing(view, lambda peer: peer.tell(view, method, params))

    async def subscribe(self, view: View, uri: str, *, wanted: bool) -> Reply:
        return await self._renewing(view, lambda peer: peer.subscribe(view, uri, wanted=wanted))

    async def set_log_level(self, view: View, level: str) -> None:
        await self._renewing(view, lambda peer: peer.set_log_level(view, level))

    async def listen(self, view: View, uris: Collection[str], listener: Listener) -> None:
        await self._streams.listen(self, view, uris, listener, self.opener.returns)

    async def _renewing[T](
        self, view: View, act: Callable[[Peer], Awaitable[T]], errand: Errand | None = None
    ) -> T:
        tries = 1
        while True:
            peer = await self.current(view)
            try:
                return await act(peer)
            except TurnedAway:
                if errand and errand.method == "tools/call" and not errand.may_have_run:
                    await _require_turned_away(view, peer, errand)
                peer.spent.set()
                was_renewed = tries > 1 and not peer.is_adopted
                if was_renewed or tries == _MAX_TRIES or (errand and errand.may_have_run):
                    raise
                tries += 1
            except Misfit:
                # Nothing proves that this request did not run, so only the next one gets a new handshake.
                if not peer.channel.session_id:
                    peer.spent.set()
                raise
            except BackendFault as fault:
                if fault.is_outage:
                    self.opener.health.down(fault)
                raise


async def _require_turned_away(view: View, peer: Peer, call: Errand) -> None:
    """A tool that has run can fail in the same words. But then other requests are not refused too."""
    call.may_have_run = True
    try:
        await peer.send(view, Errand(peer.harmless_method, {}))
    except TurnedAway:
        call.may_have_run = False
        return
    raise peer.channel.endpoint.fault(Code.UPSTREAM_ERROR, f"answered with status {call.status}")
