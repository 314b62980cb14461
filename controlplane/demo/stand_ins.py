"""Serves the demo's provider and tool server, on one port."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from controlplane.demo import provider, shop
from gateway.http.body import MAX_BODY_BYTES

HOST = "127.0.0.1"


@contextmanager
def stand_ins() -> Iterator[int]:
    """Serve on a free loopback port, which is yielded."""
    application = web.Application(client_max_size=MAX_BODY_BYTES * 2)
    application.add_routes([*provider.routes, *shop.routes])
    runner = web.AppRunner(application, access_log=None)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, HOST, 0).start())
    threading.Thread(target=loop.run_forever, name="stand-ins", daemon=True).start()
    try:
        yield runner.addresses[0][1]
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
