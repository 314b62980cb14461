"""A worker's lease. While it is renewed, nobody else settles that worker's calls."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import Error, connection, connections

from gateway.journal.ids import new_id
from gateway.models import Lease

logger = logging.getLogger(__name__)

_FRESH_SECONDS = 0.25
_PATIENCE_SECONDS = 2


def database_now() -> datetime:
    if connection.vendor != "postgresql":
        return datetime.now(UTC)
    with connection.cursor() as cursor:
        cursor.execute("SELECT clock_timestamp()")
        now: datetime = cursor.fetchone()[0]
    return now


def lease_length() -> timedelta:
    return timedelta(seconds=settings.COUNTERSIGN_LEASE_SECONDS)


def renew(lease_id: str) -> None:
    lease = Lease(id=lease_id, expires_at=database_now() + lease_length())
    Lease.objects.bulk_create(
        [lease], update_conflicts=True, unique_fields=["id"], update_fields=["expires_at", "lapse_seen_at"]
    )


class LeaseKeeper:
    """Renews on a thread and connection of its own, so that a busy writer or loop cannot cost the lease."""

    def __init__(self) -> None:
        self.id = new_id()
        self._released = threading.Event()
        self._thread = ThreadPoolExecutor(1, "lease")
        self._started = time.monotonic()
        self._renewal = asyncio.wrap_future(self._thread.submit(self._renew))
        threading.Thread(target=self._keep, name="lease-timer", daemon=True).start()

    async def confirm(self) -> bool:
        """Renew now, which also shows whether the database can be written. Callers share one renewal."""
        if self._renewal.done() and time.monotonic() - self._started > _FRESH_SECONDS:
            self._started = time.monotonic()
            self._renewal = asyncio.wrap_future(self._thread.submit(self._renew))
        renewal = self._renewal
        await asyncio.wait([renewal], timeout=_PATIENCE_SECONDS)
        return renewal.done() and renewal.result()

    async def release(self) -> None:
        self._released.set()
        await asyncio.wait(
            [asyncio.wrap_future(self._thread.submit(self._release))], timeout=_PATIENCE_SECONDS
        )
        self._thread.shutdown(wait=False)

    def _keep(self) -> None:
        # The executor refuses work once the process is ending.
        with suppress(RuntimeError):
            while not self._released.wait(min(1, settings.COUNTERSIGN_LEASE_SECONDS / 5)):
                self._thread.submit(self._renew).result()

    def _renew(self) -> bool:
        # Twice, because the first try may only discover that the database has restarted.
        for _ in range(0 if self._released.is_set() else 2):
            try:
                renew(self.id)
            except Error:
                connections.close_all()
            else:
                return True
        return False

    def _release(self) -> None:
        try:
            Lease.objects.filter(id=self.id).delete()
        except Error as error:
            logger.warning("The lease will run out instead of being released: %s", error)
        connections.close_all()
