"""Gets a peer for a client: from this worker's memory, from another worker, or by a handshake."""

import asyncio

import msgspec

from gateway import threads
from gateway.mcp.upstream import sessions
from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.endpoint import Endpoint
from gateway.mcp.upstream.errands import BackendFault, Errand, Offer
from gateway.mcp.upstream.handshake import discover, greet
from gateway.mcp.upstream.health import Health, copy_of
from gateway.mcp.upstream.identity import link_key
from gateway.mcp.upstream.legacy import LegacyPeer
from gateway.mcp.upstream.modern import ModernPeer
from gateway.mcp.upstream.peer import Peer
from gateway.mcp.upstream.returns import Returns
from gateway.mcp.upstream.sessions import Stored
from gateway.mcp.views import View
from gateway.mcp.wire import LEGACY, MODERN
from gateway.recent import Recent
from gateway.refusals import Code
from tenants.models import BackendKind

PATIENCE_SECONDS = 5.0
# For a backend that hung last time. Its handshake goes on, so it is picked up when it returns.
SHORT_PATIENCE_SECONDS = 1.0
HANDSHAKE_SECONDS = 30.0
PLAIN_OFFER = Offer("", {"tools": {}}, {})
_PEER_BYTES = 2048


def size_of(peer: Peer) -> int:
    return _PEER_BYTES + len(msgspec.json.encode(peer.offer))


class Opener:
    """For one backend, as long as its URL and kind stay the same."""

    def __init__(self, endpoint: Endpoint, health: Health, modern_peers: Recent[str, Peer]) -> None:
        self.endpoint, self.health = endpoint, health
        self.returns = Returns(endpoint.network.background, health)
        # The revision that it last spoke.
        self._version = ""
        self._modern_peers = modern_peers
        self._opening: dict[str, asyncio.Task[Peer]] = {}
        self._checking: asyncio.Task[None] | None = None

    async def open(self, view: View, spent: Peer | None = None) -> Peer:
        """Raises BackendFault, and soon."""
        endpoint, backend = self.endpoint, self.endpoint.backend
        shared_key = link_key(view, backend, None)
        if backend.kind == BackendKind.JSONRPC:
            return Peer(shared_key, Channel(endpoint), PLAIN_OFFER)
        if (peer := self._modern_peers.get(shared_key)) and not peer.spent.is_set():
            return peer
        key = link_key(view, backend, view.client.session)
        if fault := self.health.fresh_fault(view):
            raise fault
        if not (task := self._opening.get(key)):
            task = self._opening[key] = endpoint.network.background.start(self._open(view, key, spent))
        hung = self.health.fault and self.health.fault.code is Code.UPSTREAM_TIMEOUT
        await asyncio.wait([task], timeout=SHORT_PATIENCE_SECONDS if hung else PATIENCE_SECONDS)
        if not task.done():
            # It may yet succeed, but nobody else should wait for it.
            if self._opening.get(key) is task:
                del self._opening[key]
            self.health.back_off(view, endpoint.silent(PATIENCE_SECONDS))
            raise endpoint.silent(PATIENCE_SECONDS)
        if isinstance(error := task.exception(), BackendFault):
            raise copy_of(error)
        return task.result()

    def check(self, view: View, peer: Peer) -> None:
        """Find out in the background whether it still answers at all."""
        if self._checking is None or self._checking.done():
            self._checking = self.endpoint.network.background.start(self._check(view, peer))

    async def _check(self, view: View, peer: Peer) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await peer.send(view, Errand(peer.harmless_method, {}))
        except TimeoutError:
            self.health.down(self.endpoint.silent(PATIENCE_SECONDS))

    async def refresh(self, view: View, peer: Peer) -> None:
        """Keep a session's row from being pruned. Where no session will expire, look for a new offer."""
        if peer.channel.session_id:
            await threads.run(sessions.touch, peer.key, peer.channel.session_id)
        elif peer.offer.version:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                if peer.offer.version == MODERN:
                    found = await discover(self.endpoint, view)
                else:
                    found = await greet(self.endpoint, view, was_legacy=True)
                if found and found[1].version == peer.offer.version and not found[0].session_id:
                    peer.offer = found[1]
                    return
                peer.spent.set()
                if found:
                    await found[0].end(view)

    async def _open(self, view: View, key: str, spent: Peer | None) -> Peer:
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                return await self._find(view, key, spent)
        except TimeoutError:
            raise self.endpoint.silent(PATIENCE_SECONDS) from None
        except BackendFault as fault:
            is_callers = not fault.is_outage and fault.code in (Code.UPSTREAM_UNAUTHORIZED, Code.RATE_LIMITED)
            if not is_callers and self._opening.get(key) is asyncio.current_task():
                self.health.back_off(view, fault)
            raise
        finally:
            if self._opening.get(key) is asyncio.current_task():
                del self._opening[key]

    async def _find(self, view: View, key: str, spent: Peer | None) -> Peer:
        stored = await threads.read(sessions.load, key)
        if stored and not (spent and spent.channel.session_id == stored.session_id):
            return self._adopted(key, stored)
        channel, offer = await greet(self.endpoint, view, was_legacy=self._version in LEGACY)
        self._version = offer.version
        self.health.up(offer.version)
        if stored and not channel.session_id:
            await threads.run(sessions.drop, key, stored.session_id)
        if offer.version == MODERN:
            modern = ModernPeer(link_key(view, self.endpoint.backend, None), channel, offer)
            self._modern_peers.put(modern.key, modern, size_of(modern))
            return modern
        peer = LegacyPeer(key, channel, offer)
        return await self._publish(view, peer, stored) if channel.session_id else peer

    async def _publish(self, view: View, peer: LegacyPeer, old: Stored | None) -> Peer:
        own, winner = Stored(peer.channel.session_id, peer.offer), None
        try:
            if old:
                own = Stored(own.session_id, own.offer, old.log_level, old.subscriptions)
                await peer.restore(view, old.log_level, old.subscriptions)
            replacing = old.session_id if old else None
            winner = await threads.run(sessions.publish, peer.key, self.endpoint.backend.id, own, replacing)
        finally:
            if winner is None or winner.session_id != own.session_id:
                self.endpoint.network.background.start(peer.channel.end(view))
        return peer if winner.session_id == own.session_id else self._adopted(peer.key, winner)

    def _adopted(self, key: str, stored: Stored) -> Peer:
        channel = Channel(self.endpoint, stored.offer.version, stored.session_id)
        peer = LegacyPeer(key, channel, stored.offer, stored.log_level)
        peer.is_adopted = True
        return peer
