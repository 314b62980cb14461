"""Keeps pages and REST from stalling the calls that the same process relays.

Django gives each request a thread. The event loop needs the GIL for every chunk that it relays, and waits
a switch interval for each busy thread ahead of it. So requests take turns, with a short interval.
"""

import asyncio
import sys
from typing import Any

# A request that is not done by then may be waiting for a provider, so it lets the next one start.
_TURN_SECONDS = 0.25
_SWITCH_SECONDS = 0.0005


def taking_turns(application: Any) -> Any:
    turns = asyncio.Lock()
    usual_interval = sys.getswitchinterval()
    running = 0

    async def in_turn(scope: Any, receive: Any, send: Any) -> None:
        nonlocal running
        async with turns:
            running += 1
            sys.setswitchinterval(_SWITCH_SECONDS)
            request = asyncio.create_task(application(scope, receive, send))
            request.add_done_callback(leave)
            await asyncio.wait([request], timeout=_TURN_SECONDS)
        await request

    def leave(_: object) -> None:
        nonlocal running
        running -= 1
        if not running:
            sys.setswitchinterval(usual_interval)

    return in_turn
