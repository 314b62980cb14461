"""What the gateway says of itself to a client: only what its backends offer and it can bridge."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version

from gateway.mcp.posts import require_mount
from gateway.mcp.state import McpState
from gateway.mcp.upstream.links import BackendFault, Link, Offer
from gateway.mcp.views import View
from gateway.mcp.wire import Json
from tenants.snapshot import Backend

# How long one of several backends may keep a client waiting.
PATIENCE_SECONDS = 2

_INFO = {"name": "countersign", "title": "Countersign", "version": version("countersign")}
# Stands for a backend that did not answer, since a client cannot be told more when it does.
_ANYTHING = Offer("", {"prompts": {}, "resources": {"subscribe": True}, "logging": {}, "completions": {}}, {})


async def offer_for(state: McpState, view: View) -> Offer:
    require_mount(view)
    backends = view.usable_backends()
    offers = dict.fromkeys((backend.name for backend in backends), _ANYTHING)

    async def note(backend: Backend, link: Link) -> None:
        offers[backend.name] = link.offer

    if view.mount and backends:
        await note(backends[0], await state.links.link(view, backends[0]))
    else:
        await with_each_link(state, view, note)
    capabilities: Json = {} if view.mount and backends else {"tools": {"listChanged": True}}
    instructions = []
    for backend in backends:
        offer = offers[backend.name]
        _add(capabilities, offer.capabilities, view.may_read(backend))
        # They steer the model as a description does, and no pin covers them.
        if offer.instructions and not backend.settings.pin_tools:
            heading = "" if view.mount else f"For the tools named {view.shown_name(backend, '…')}:\n"
            instructions.append(heading + offer.instructions)
    info = offers[view.mount].info if view.mount and backends else {}
    is_named = isinstance(info.get("name"), str) and isinstance(info.get("version"), str)
    return Offer(view.client.version, capabilities, info if is_named else _INFO, "\n\n".join(instructions))


async def with_each_link(
    state: McpState, view: View, use: Callable[[Backend, Link], Awaitable[None]]
) -> None:
    """For all of the caller's backends at once, leaving out any that is down or slow."""

    async def one(backend: Backend) -> None:
        with suppress(BackendFault, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await use(backend, await state.links.link(view, backend))

    await asyncio.gather(*map(one, view.usable_backends()))


def _add(capabilities: Json, offered: Json, may_read: bool) -> None:
    # The gateway announces changes to grants, policies and pins itself, whatever a backend does.
    for name in ("tools", "prompts", "resources") if may_read else ("tools",):
        if isinstance(own := offered.get(name), dict):
            capabilities.setdefault(name, {"listChanged": True})
            if name == "resources" and own.get("subscribe") is True:
                capabilities[name]["subscribe"] = True
    for name in ("logging", "completions") if may_read else ("logging",):
        if name in offered:
            capabilities[name] = {}
