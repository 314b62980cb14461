"""When each agent key was last used, written in batches and off the call path."""

from collections.abc import Collection

from gateway import threads
from gateway.journal.errors import Unavailable
from gateway.journal.leases import database_now
from gateway.models import KeyUse

# A busy key is written once in this many flushes.
_FLUSHES_APART = 60


class LastUse:
    def __init__(self) -> None:
        self.used: set[int] = set()
        self._written: set[int] = set()
        self._flushes = 0

    async def flush(self) -> None:
        self._flushes += 1
        if self._flushes % _FLUSHES_APART == 0:
            self._written.clear()
        due = self.used - self._written
        self.used.clear()
        if due:
            try:
                await threads.run(_write, due)
            except Unavailable:
                self.used |= due
            else:
                self._written |= due


def _write(key_ids: Collection[int]) -> None:
    now = database_now()
    # In one order everywhere, so that two workers cannot deadlock.
    uses = [KeyUse(key_id=key_id, at=now) for key_id in sorted(key_ids)]
    KeyUse.unscoped.bulk_create(uses, update_conflicts=True, unique_fields=["key"], update_fields=["at"])
