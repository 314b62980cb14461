"""The gateway as a client of its tenants' tool backends, in whichever revision each speaks."""

import asyncio

import msgspec

from gateway import threads
from gateway.mcp.credentials.supply import Credentials
from gateway.mcp.upstream import sessions
from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.endpoint import Endpoint, Network
from gateway.mcp.upstream.errands import LISTENING, POLLING, BackendFault, Errand, Link, Listener, Offer
from gateway.mcp.upstream.health import Health
from gateway.mcp.upstream.identity import link_key
from gateway.mcp.upstream.link import RenewingLink
from gateway.mcp.upstream.opening import Opener, size_of
from gateway.mcp.upstream.peer import Peer
from gateway.mcp.upstream.streams import Streams
from gateway.mcp.views import View
from gateway.recent import Recent
from tenants.models import BackendKind
from tenants.snapshot import Backend

__all__ = ["LISTENING", "POLLING", "BackendFault", "Errand", "Link", "Links", "Listener", "Offer"]

# How long `end` waits for the backends to take note. It tells a slow one all the same.
ENDING_SECONDS = 1.0

_Slot = tuple[int, int, str, str | bytes]


class Links:
    def __init__(self, credentials: Credentials) -> None:
        self._network = Network(credentials)
        self._streams = Streams(self._network.background)
        self._openers: Recent[int, Opener] = Recent()
        self._links: Recent[_Slot, RenewingLink] = Recent()
        self._modern_peers: Recent[str, Peer] = Recent()

    async def link(self, view: View, backend: Backend) -> Link:
        """Raises BackendFault, and soon. With a link that this worker has used, it does no I/O."""
        slot, opener = _slot(view, backend), self._opener(view, backend)
        if (link := self._links.get(slot)) and link.opener is opener:
            await link.current(view)
            return link
        peer = await opener.open(view)
        if not (link := self._links.get(slot)) or link.opener is not opener:
            link = RenewingLink(opener, self._streams, peer)
            self._links.put(slot, link, size_of(peer))
        return link

    def left_out(self, view: View, backend: Backend, why: BackendFault) -> None:
        """A list has gone without it. The admin sees why, and listeners are told once it answers."""
        self._opener(view, backend).health.down(why)

    async def end(self, view: View) -> None:
        """End the backend sessions that belong to this client's session."""
        if not (session := view.client.session):
            return
        # Not only those that are granted: one may have been withdrawn since.
        backends = {
            link_key(view, backend, session): backend
            for backend in view.caller.snapshot.backends.values()
            if backend.kind == BackendKind.MCP
        }
        endings = []
        for key, stored in (await threads.run(sessions.take, list(backends))).items():
            channel = Channel(
                self._opener(view, backends[key]).endpoint, stored.offer.version, stored.session_id
            )
            endings.append(self._network.background.start(channel.end(view)))
        if endings:
            await asyncio.wait(endings, timeout=ENDING_SECONDS)

    async def stop(self) -> None:
        await self._network.stop()

    def _opener(self, view: View, backend: Backend) -> Opener:
        if not (opener := self._openers.get(backend.id)) or not opener.endpoint.is_at(backend):
            health = Health(self._network.background, view.caller.snapshot.keys.tenant_id, backend.id)
            opener = Opener(Endpoint(self._network, backend), health, self._modern_peers)
            self._openers.put(backend.id, opener)
        return opener


def _slot(view: View, backend: Backend) -> _Slot:
    """Cheaper to make than a link's key."""
    client, principal = view.client, view.caller.principal
    own = client.session or msgspec.json.encode(client.capabilities)
    return backend.id, principal.agent_id, principal.subject_key, own
