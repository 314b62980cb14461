"""Checks a tool backend as the gateway would meet it. It calls no tool."""

import asyncio

from controlplane.doctor.results import Status
from gateway.identity.callers import Caller
from gateway.journal.errors import Unavailable
from gateway.mcp.credentials.supply import Credentials, Presented
from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.endpoint import CALLERS_OWN_AUTH, Endpoint, Network
from gateway.mcp.upstream.errands import BackendFault, Errand
from gateway.mcp.upstream.handshake import greet
from gateway.mcp.upstream.messages import Malformed, read_object
from gateway.mcp.upstream.modern import ModernPeer
from gateway.mcp.upstream.opening import PLAIN_OFFER
from gateway.mcp.upstream.peer import Peer
from gateway.mcp.views import Client, View
from gateway.mcp.wire import MODERN, Reply
from gateway.refusals import Code
from tenants.models import BackendKind
from tenants.snapshot import Backend, Principal, Snapshot

PATIENCE_SECONDS = 10


class _NoCredentials(Credentials):
    """Where each caller has its own, the doctor has none."""

    async def for_request(self, caller: Caller, backend: Backend, tool: str | None = None) -> Presented:
        return Presented()

    async def rejected(self, caller: Caller, backend: Backend, presented: Presented) -> bool:
        return False


def check_tool_backend(snapshot: Snapshot, backend: Backend) -> tuple[Status, str]:
    return asyncio.run(_check(snapshot, backend))


async def _check(snapshot: Snapshot, backend: Backend) -> tuple[Status, str]:
    is_callers = backend.settings.auth.kind in CALLERS_OWN_AUTH
    network = Network(_NoCredentials() if is_callers else Credentials())
    endpoint = Endpoint(network, backend)
    caller = Caller(snapshot, Principal(0, "doctor", "", "", None, frozenset()), b"")
    view = View(caller, Client(MODERN, {}, {"name": "countersign doctor"}), None)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await (_check_plain if backend.kind == BackendKind.JSONRPC else _check_mcp)(endpoint, view)
    except TimeoutError:
        return Status.FAIL, f"{endpoint.silent(PATIENCE_SECONDS).message} Check {backend.url}"
    except BackendFault as fault:
        if is_callers and fault.code is Code.UPSTREAM_UNAUTHORIZED:
            return Status.OK, "answers; each caller has its own credential, so none was checked"
        return Status.FAIL, f"{fault.message} Check {backend.url}"
    except Unavailable as error:
        return Status.FAIL, str(error)
    finally:
        await network.stop()
        await network.credentials.stop()


async def _check_mcp(endpoint: Endpoint, view: View) -> tuple[Status, str]:
    channel, offer = await greet(endpoint, view)
    try:
        if "tools" not in offer.capabilities:
            return Status.OK, f"speaks MCP {offer.version}; it offers no tools"
        peer = (ModernPeer if offer.version == MODERN else Peer)("", channel, offer)
        if listed := _listed(await peer.send(view, Errand("tools/list", {}))):
            return Status.OK, f"speaks MCP {offer.version}; {listed}"
        return Status.FAIL, f"It speaks MCP {offer.version}, but answers tools/list with an error or no list."
    finally:
        endpoint.network.background.start(channel.end(view))


async def _check_plain(endpoint: Endpoint, view: View) -> tuple[Status, str]:
    errand = Errand("tools/list", {})
    try:
        listed = _listed(await Peer("", Channel(endpoint), PLAIN_OFFER).send(view, errand))
    except BackendFault as fault:
        if fault.is_outage or not errand.may_have_run:
            raise
        how = f"with status {errand.status}" if errand.status else "by closing the connection"
        detail = f"It answers tools/list {how}, and may still take calls."
        return Status.WARN, f"{detail} Check {endpoint.backend.url}"
    return Status.OK, f"answers; {listed or 'it lists no tools'}"


def _listed(reply: Reply) -> str | None:
    try:
        page = {} if reply.is_error else read_object(reply.text)
    except Malformed:
        return None
    if not isinstance(tools := page.get("tools"), list):
        return None
    return f"tools listed: {len(tools)}" + (" on the first page" if page.get("nextCursor") else "")
