"""What one gateway process holds: its lease, writer, snapshots and upstream connections."""

import asyncio

import aiohttp

from gateway import outbound
from gateway.identity.snapshots import Snapshots
from gateway.identity.watch import Watch
from gateway.journal.leases import LeaseKeeper
from gateway.journal.writer import Writer
from gateway.ledgers.lines import Lines
from gateway.mcp.state import McpState
from tenants.snapshot import Backend


class Worker:
    def __init__(self) -> None:
        self.lease = LeaseKeeper()
        self.writer = Writer(self.lease.id)
        self.lines = Lines(self.writer)
        self.snapshots = Snapshots()
        self.watch = Watch(self.snapshots)
        self.mcp = McpState()
        self.draining = False
        self._clients = {allowed: outbound.new_session(address_allowed=allowed) for allowed in (False, True)}
        self._first_renewal = asyncio.create_task(self.lease.confirm())

    def client_for(self, backend: Backend) -> aiohttp.ClientSession:
        return self._clients[backend.address_allowed]

    async def stop(self) -> None:
        await self.writer.stop()
        await self.mcp.stop()
        await self.watch.stop()
        await self.lease.release()
        for client in self._clients.values():
            await client.close()


_worker: Worker | None = None


async def current_worker() -> Worker:
    """This process's worker, started on first use, because Daphne announces no start-up."""
    global _worker
    if _worker is None:
        _worker = Worker()
    if not _worker._first_renewal.done():
        await asyncio.shield(_worker._first_renewal)
    return _worker


def is_draining() -> bool:
    return _worker is not None and _worker.draining
