"""Commits batches so that one entry's trouble stays its own."""

import logging
from collections.abc import Sequence

from django.db import InterfaceError, OperationalError, connections

from gateway.journal.batch import Entry, Placed, append
from gateway.journal.errors import JournalError, Rejected, Unavailable
from gateway.journal.leases import renew

logger = logging.getLogger(__name__)

Results = list[Placed | JournalError]


class Committer:
    def __init__(self, lease_id: str | None) -> None:
        self._lease_id = lease_id
        self._database_is_down = False

    def commit(self, entries: Sequence[Entry]) -> Results:
        """Each entry's result. After a failure, an entry may or may not have been committed."""
        try:
            results = append(entries, self._lease_id)
        except Exception as error:
            return self._isolate(entries, error)
        self._database_is_down = False
        return results

    def _isolate(self, entries: Sequence[Entry], error: Exception) -> Results:
        if not self._reconnect():
            return [Unavailable("The database cannot be reached.") for _ in entries]
        if len(entries) > 1:
            middle = len(entries) // 2
            return self.commit(entries[:middle]) + self.commit(entries[middle:])
        # Only the error's type: a driver's message can quote the row, and so a prompt.
        return [Rejected(type(error).__name__, may_pass=isinstance(error, OperationalError | InterfaceError))]

    def _reconnect(self) -> bool:
        try:
            connections.close_all()
            append([], self._lease_id)
            if self._lease_id:
                renew(self._lease_id)  # a real write, which a read-only or full database refuses
        except Exception as error:
            if not self._database_is_down:
                logger.error("The database cannot be written: %s", error)
            self._database_is_down = True
            return False
        return True
