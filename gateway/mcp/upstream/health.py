"""Whether one backend answers: for the next request, and for the admin."""

import asyncio
import time

from gateway import threads
from gateway.journal.leases import database_now
from gateway.mcp.tables import BackendHealth
from gateway.mcp.upstream.background import Background
from gateway.mcp.upstream.errands import BackendFault
from gateway.mcp.views import View

BACK_OFF_SECONDS = 1.0
# Another worker may have written something else meanwhile, which this one would otherwise never put right.
RECHECK_SECONDS = 15.0
_WRITES_APART_SECONDS = 0.25


class Health:
    def __init__(self, background: Background, tenant_id: int, backend_id: int) -> None:
        self._background, self._ids = background, (tenant_id, backend_id)
        # The last outage, until the backend answers again.
        self.fault: BackendFault | None = None
        self._failed_at, self._failed_under = 0.0, 0
        self._protocol = ""
        self._recheck_at = 0.0
        self._is_due = self._is_writing = False

    def fresh_fault(self, view: View) -> BackendFault | None:
        """An outage so recent that another try is of no use. An edit may have cured it."""
        is_fresh = time.monotonic() < self._failed_at + BACK_OFF_SECONDS
        is_same = view.caller.snapshot.version == self._failed_under
        return copy_of(self.fault) if self.fault and is_fresh and is_same else None

    def up(self, protocol: str) -> None:
        if self.fault or protocol != self._protocol or time.monotonic() > self._recheck_at:
            self.fault, self._protocol = None, protocol
            self.report()

    def back_off(self, view: View, fault: BackendFault) -> None:
        """A handshake has failed."""
        self._failed_at, self._failed_under = time.monotonic(), view.caller.snapshot.version
        self.down(fault)

    def down(self, fault: BackendFault) -> None:
        is_news = self.fault is None or self.fault.message != fault.message
        self.fault = copy_of(fault)
        if is_news or time.monotonic() > self._recheck_at:
            self.report()

    async def stored(self) -> BackendHealth | None:
        tenant_id, backend_id = self._ids
        return await threads.read(BackendHealth.of(tenant_id).filter(backend_id=backend_id).first)

    def report(self) -> None:
        self._recheck_at, self._is_due = time.monotonic() + RECHECK_SECONDS, True
        if not self._is_writing:
            self._is_writing = True
            self._background.start(self._write_while_due())

    async def _write_while_due(self) -> None:
        try:
            while self._is_due:
                self._is_due = False
                await threads.run(
                    _write, *self._ids, self.fault.message if self.fault else "", self._protocol
                )
                if self._is_due:
                    await asyncio.sleep(_WRITES_APART_SECONDS)
        finally:
            self._is_writing = False


def copy_of(fault: BackendFault) -> BackendFault:
    """Raising one exception again and again would grow its traceback, and keep every frame in it."""
    copy = BackendFault(fault.code, fault.message)
    copy.is_outage, copy.retry_after = fault.is_outage, fault.retry_after
    return copy


def _write(tenant_id: int, backend_id: int, problem: str, protocol: str) -> None:
    rows = BackendHealth.of(tenant_id).filter(backend_id=backend_id)
    known = rows.first()
    if known and known.problem == problem and protocol in ("", known.protocol):
        return
    is_same_state = known and bool(known.problem) == bool(problem)
    row = BackendHealth(
        backend_id=backend_id,
        tenant_id=tenant_id,
        problem=problem,
        since=known.since if known and is_same_state else database_now(),
        protocol=protocol or (known.protocol if known else ""),
    )
    BackendHealth.unscoped.bulk_create(
        [row],
        update_conflicts=True,
        unique_fields=["backend"],
        update_fields=["problem", "since", "protocol"],
    )
