"""What the rest of the gateway hands to a link, and what it gets back."""

from collections.abc import Callable, Collection, Mapping
from typing import Protocol, runtime_checkable

import msgspec

from gateway.mcp.views import View
from gateway.mcp.wire import Json, Reply
from gateway.refusals import Refusal

# The gateway's own notices to a listener, which are not for the client.
# The backend has closed a request's stream, and will be polled for the rest.
POLLING = "countersign/polling"
# A standing stream is open, or the backend has none: from now on nothing is missed.
LISTENING = "countersign/listening"


class BackendFault(Refusal):
    """No JSON-RPC reply came. Its message names the backend and the cause, and no address or credential."""

    # It would befall any caller and any request, so the backend counts as down.
    is_outage = False


class TurnedAway(BackendFault):
    """The backend refused the request's session or revision, so the request did not run."""


class Misfit(BackendFault):
    """The backend answered as if it spoke another revision, or no MCP at all."""


class Listener(Protocol):
    """Takes what a backend sends besides a reply, in the legacy revisions' form."""

    async def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        """Put requests, each a `method` and `params`, to the client. Each gets a `result` or an `error`."""


@runtime_checkable
class RunningCall(Protocol):
    """A listener that stands for a call, and so may be asked what a shared session asks."""

    @property
    def takes_questions(self) -> bool: ...


class Errand(msgspec.Struct):
    """One request. The link keeps `may_have_run` true to the moment, so it can be read after any failure."""

    method: str
    # As the client sent them, under the backend's own names, and without the modern revision's additions.
    params: Json
    listener: Listener | None = None
    # Makes the headers that go besides the protocol's own, such as an intent token, for each round.
    headers: Callable[[], Mapping[str, str]] = dict
    # Mcp-Param-… headers, which only a modern backend gets.
    mirrored: Mapping[str, str] = {}
    may_have_run: bool = False
    # The last HTTP status, if any came.
    status: int | None = None


class Offer(msgspec.Struct, frozen=True):
    """What a backend says of itself."""

    version: str
    capabilities: Json
    info: Json
    instructions: str = ""


class Link(Protocol):
    """The way to one backend for one client of one principal."""

    # Equal for two links just if the backend cannot tell them apart.
    key: str

    @property
    def offer(self) -> Offer: ...

    async def send(self, view: View, errand: Errand) -> Reply:
        """Raises BackendFault. It has no deadline of its own. Cancelling it tells the backend to stop."""

    async def tell(self, view: View, method: str, params: Json) -> None:
        """Pass on a client's notification, where the backend's revision has it."""

    async def subscribe(self, view: View, uri: str, *, wanted: bool) -> Reply:
        """Start or stop a session's updates of a resource, where the backend's revision keeps that state."""

    async def set_log_level(self, view: View, level: str) -> None: ...

    async def listen(self, view: View, uris: Collection[str], listener: Listener) -> None:
        """Relay list changes, updates of `uris` and the like until cancelled. It reconnects by itself."""
