"""Finds out which revision a backend speaks, and what it offers."""

import asyncio
from typing import Any

from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.endpoint import Endpoint
from gateway.mcp.upstream.errands import BackendFault, Errand, Misfit, Offer, TurnedAway
from gateway.mcp.upstream.messages import Malformed, read_object, write_message
from gateway.mcp.upstream.modern import modern_headers, modern_params
from gateway.mcp.upstream.trip import Trip
from gateway.mcp.views import View
from gateway.mcp.wire import LEGACY, MODERN, SERVER_KEY, Json, Reply
from gateway.refusals import Code

# Some legacy servers never answer a method that they do not know.
PROBE_SECONDS = 2.5
# An offer is kept for each session.
MAX_OFFER_BYTES = 256 * 1024


async def greet(endpoint: Endpoint, view: View, *, was_legacy: bool = False) -> tuple[Channel, Offer]:
    """With a legacy backend this opens a session."""
    if was_legacy:
        try:
            return await initialize(endpoint, view)
        except Misfit:
            if modern := await discover(endpoint, view):
                return modern
            raise
    probe = endpoint.network.background.start(discover(endpoint, view))
    try:
        await asyncio.wait([probe], timeout=PROBE_SECONDS)
        if probe.done() and (modern := probe.result()):
            return modern
        try:
            return await initialize(endpoint, view)
        except Misfit:
            if modern := await probe:
                return modern
            raise
    finally:
        probe.cancel()


async def discover(endpoint: Endpoint, view: View) -> tuple[Channel, Offer] | None:
    """None for any answer that is not a modern server's. A fault that any request would meet is raised."""
    channel, errand = Channel(endpoint, MODERN), Errand("server/discover", {})
    trip = Trip(channel, view, errand)
    try:
        reply = await trip.fetch(modern_params(view.client, errand), modern_headers(channel, errand))
    except TurnedAway, Misfit:
        return None
    except BackendFault as fault:
        # A legacy server may also crash on the probe, or accept it and say nothing.
        if errand.may_have_run and not fault.is_outage:
            return None
        raise
    _require_service(endpoint, errand)
    result = {} if reply.is_error else _read(endpoint, await trip.redacted(reply))
    versions = result.get("supportedVersions")
    if not isinstance(versions, list) or MODERN not in versions:
        return None
    return channel, _offer(MODERN, result, _object(result.get("_meta")).get(SERVER_KEY))


async def initialize(endpoint: Endpoint, view: View) -> tuple[Channel, Offer]:
    client, channel = view.client, Channel(endpoint)
    # What the backend sends must suit the client, and a modern one understands all that the newest can say.
    wanted = client.version if client.session and client.version in LEGACY else LEGACY[0]
    params = {
        "protocolVersion": wanted,
        "capabilities": client.capabilities,
        "clientInfo": client.info,
    }
    errand = Errand("initialize", params)
    try:
        reply = await Trip(channel, view, errand).run()
        _require_service(endpoint, errand)
        result = _read(endpoint, reply)
        if reply.is_error:
            code = result.get("code")
            what = f"refused to initialize, with error {code if isinstance(code, int) else 'of no code'}"
            raise endpoint.fault(Code.UPSTREAM_ERROR, what, kind=Misfit)
        if result.get("protocolVersion") not in LEGACY:
            what = f"speaks no MCP revision from {LEGACY[-1]} to {MODERN}"
            raise endpoint.fault(Code.UPSTREAM_ERROR, what, kind=Misfit)
        channel.speak(result["protocolVersion"])
        await channel.post(view, write_message(method="notifications/initialized"))
    except BaseException:
        if channel.session_id:
            endpoint.network.background.start(channel.end(view))
        raise
    return channel, _offer(channel.version, result, result.get("serverInfo"))


def _require_service(endpoint: Endpoint, errand: Errand) -> None:
    """Such a status says nothing of the revision, whatever its body."""
    if errand.status and errand.status > 501:
        raise endpoint.fault(Code.UPSTREAM_ERROR, f"answered with status {errand.status}", is_outage=True)


def _read(endpoint: Endpoint, reply: Reply) -> Json:
    if len(reply.text) > MAX_OFFER_BYTES:
        raise endpoint.invalid(f"it describes itself in over {MAX_OFFER_BYTES // 1024} KiB")
    try:
        return read_object(reply.text)
    except Malformed as error:
        raise endpoint.invalid(error) from None


def _offer(version: str, result: Json, info: Any) -> Offer:
    capabilities = _object(result.get("capabilities"))
    instructions = result.get("instructions")
    return Offer(
        version,
        {name: value for name, value in capabilities.items() if isinstance(value, dict)},
        _object(info),
        instructions if isinstance(instructions, str) else "",
    )


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
