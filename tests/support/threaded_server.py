"""An aiohttp server on loopback, in a thread of the test's process."""

import asyncio
import socket
import threading

from aiohttp import web


class ThreadedServer:
    """Use as a context manager. A subclass gives `handle`."""

    def __init__(self, port=0):
        self.listener = socket.create_server(("127.0.0.1", port), backlog=512)
        self.port = self.listener.getsockname()[1]

    def __enter__(self):
        self.loop, self.stopped = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self.stopped.set)
            self._thread.join()

    async def handle(self, request):
        raise NotImplementedError

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        runner = web.ServerRunner(web.Server(self.handle, access_log=None), shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, self.listener, backlog=512).start()
        await self.stopped.wait()
        await runner.cleanup()
