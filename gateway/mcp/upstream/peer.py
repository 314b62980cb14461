"""A backend as one handshake found it. The base class serves `jsonrpc`, which takes plain posts."""

import asyncio
from collections.abc import Collection
from typing import Protocol

from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.errands import Errand, Listener, Offer
from gateway.mcp.upstream.messages import error_reply
from gateway.mcp.upstream.trip import Trip
from gateway.mcp.views import View
from gateway.mcp.wire import METHOD_NOT_FOUND, Json, Reply

LIST_KINDS = ("tools", "prompts", "resources")
REFRESH_SECONDS = 60.0


class Hearer(Listener, Protocol):
    """The listener of a standing stream."""

    async def connected(self, *, is_resumed: bool) -> None:
        """From now on nothing is missed. If `is_resumed`, nothing was."""


class Peer:
    harmless_method = "ping"

    def __init__(self, key: str, channel: Channel, offer: Offer) -> None:
        self.key, self.channel, self.offer = key, channel, offer
        # Set once its session or revision no longer fits the backend.
        self.spent = asyncio.Event()
        # Its session was read from the database, and may have expired there.
        self.is_adopted = False

    def offers(self, capability: str, feature: str) -> bool:
        return self.offer.capabilities.get(capability, {}).get(feature) is True

    def list_changes(self) -> list[str]:
        """The announcement for each of its lists."""
        return [
            f"notifications/{kind}/list_changed" for kind in LIST_KINDS if kind in self.offer.capabilities
        ]

    async def send(self, view: View, errand: Errand) -> Reply:
        return await Trip(self.channel, view, errand).run()

    async def tell(self, view: View, method: str, params: Json) -> None:
        pass

    async def subscribe(self, view: View, uri: str, *, wanted: bool) -> Reply:
        if self.offers("resources", "subscribe"):
            return Reply(b"{}")
        return error_reply(METHOD_NOT_FOUND, "This backend offers no subscriptions.")

    async def set_log_level(self, view: View, level: str) -> None:
        pass

    async def hear(self, view: View, uris: Collection[str], hearer: Hearer) -> None:
        """Hold one standing stream, until it ends."""
        await hearer.connected(is_resumed=True)
        await asyncio.Future()
