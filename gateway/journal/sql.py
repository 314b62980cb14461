"""The few statements that the journal runs, for SQLite and PostgreSQL alike.

They go straight to the driver, many rows at a time: the ORM would cost more than the rest of a call,
and each statement has to win the GIL back from the event loop.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain, count
from typing import Any

from django.conf import settings
from django.db.backends.base.base import BaseDatabaseWrapper

# An embedded install never loads the driver.
lazy from psycopg import RawCursor
lazy from psycopg.errors import LockNotAvailable
lazy from psycopg.types.string import TextLoader

Row = tuple[Any, ...]
MAX_BIGINT = 2**63 - 1

# Few distinct sizes keep the driver's cache of prepared statements small.
_BIG_CHUNK, _SMALL_CHUNK = 512, 64
_LEDGER_WAIT_MS = 100


class LedgersLocked(Exception):
    """Waiting for a tenant's ledgers took too long, which has failed the transaction."""


class Sql:
    """Runs statements inside the connection's current transaction. Templates use ? for a parameter."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self._postgres = connection.vendor == "postgresql"
        self._cursor = _postgres_cursor(connection) if self._postgres else connection.connection.cursor()
        # SQLite's immediate transactions already exclude every other writer.
        self.lock_unless_taken = "FOR UPDATE SKIP LOCKED" if self._postgres else ""
        self.event_bytes = "convert_to(text, 'UTF8')" if self._postgres else "CAST(text AS BLOB)"

    def begin(self, lease_id: str | None) -> datetime:
        """Bound how long this transaction can wait or idle, and return the database's time."""
        if not self._postgres:
            return datetime.now(UTC)
        lease_ms = settings.COUNTERSIGN_LEASE_SECONDS * 1000
        # The advisory lock waits out this worker's last commit, if its answer was lost on the way.
        (row,) = self.select(
            "SELECT clock_timestamp(), set_config('lock_timeout', ?, true),"
            " set_config('idle_in_transaction_session_timeout', ?, true),"
            " pg_advisory_xact_lock(hashtextextended(?::text, 0))",
            (_lock_timeout(), f"{lease_ms * 2 / 3:.0f}", lease_id),
        )
        now: datetime = row[0]
        return now.astimezone(UTC)

    def lock_ledgers(self, tenants: Collection[int], *, wait: bool) -> set[int]:
        """Take the lock under which a tenant's ledgers change, and return the tenants that were skipped."""
        if not (self._postgres and tenants):
            return set()
        ordered = sorted(tenants)
        if not wait:
            busy = "SELECT id FROM unnest(?::int[]) AS id WHERE NOT pg_try_advisory_xact_lock(1, id)"
            return {tenant for (tenant,) in self.select(busy, [ordered])}
        try:
            self.select(
                "SELECT set_config('lock_timeout', ?, true),"
                " (SELECT count(pg_advisory_xact_lock(1, id)) FROM unnest(?::int[]) AS id),"
                " set_config('lock_timeout', ?, true)",
                (str(_LEDGER_WAIT_MS), ordered, _lock_timeout()),
            )
        except LockNotAvailable:
            raise LedgersLocked from None
        return set()

    def lock_marks(self, marks: Collection[str]) -> set[str]:
        """Take the locks under which claims are made, and return the marks that others hold."""
        if not (self._postgres and marks):
            return set()
        busy = "SELECT m FROM unnest(?::text[]) AS m WHERE NOT pg_try_advisory_xact_lock(2, hashtext(m))"
        return {mark for (mark,) in self.select(busy, [list(marks)])}

    def select(self, template: str, parameters: Sequence[Any]) -> list[Row]:
        self._cursor.execute(_statement(template, "", 0, self._postgres), parameters)
        rows: list[Row] = self._cursor.fetchall()
        return rows

    def select_each(self, template: str, keys: Collection[Any], placeholder: str = "?") -> list[Row]:
        """Run a query whose {} stands for the list of keys."""
        rows: list[Row] = []
        for chunk in _chunks(list(keys)):
            self._cursor.execute(_statement(template, placeholder, len(chunk), self._postgres), chunk)
            rows += self._cursor.fetchall()
        return rows

    def delete_each(self, template: str, keys: Collection[Any]) -> None:
        for chunk in _chunks(list(keys)):
            self._cursor.execute(_statement(template, "?", len(chunk), self._postgres), chunk)

    def insert(self, template: str, rows: Sequence[Row]) -> None:
        """Run an insert whose {} stands for the list of rows."""
        for chunk in _chunks(rows):
            self._execute_with(template, chunk)

    def select_rows(self, template: str, keys: Sequence[Row]) -> list[Row]:
        """Run a query whose {} stands for a list of rows."""
        rows: list[Row] = []
        for chunk in _chunks(keys):
            self._execute_with(template, chunk)
            rows += self._cursor.fetchall()
        return rows

    def _execute_with(self, template: str, rows: Sequence[Row]) -> None:
        placeholder = f"({','.join('?' * len(rows[0]))})"
        statement = _statement(template, placeholder, len(rows), self._postgres)
        self._cursor.execute(statement, list(chain.from_iterable(rows)))


def _lock_timeout() -> str:
    return f"{settings.COUNTERSIGN_LEASE_SECONDS * 1000 / 15:.0f}"


def _postgres_cursor(connection: BaseDatabaseWrapper) -> Any:
    cursor = RawCursor(connection.connection)
    cursor.adapters.register_loader("uuid", TextLoader)
    return cursor


def _chunks(items: Sequence[Any]) -> list[Sequence[Any]]:
    chunks, start = [], 0
    while left := max(len(items) - start, 0):
        size = _BIG_CHUNK if left >= _BIG_CHUNK else _SMALL_CHUNK
        chunks.append(items[start : start + size])
        start += size
    return chunks


@lru_cache(maxsize=2048)
def _statement(template: str, placeholder: str, repeats: int, postgres: bool) -> str:
    statement = template.format(",".join([placeholder] * repeats))
    if not postgres:
        # A failed statement fails its transaction, so SQLite need not copy pages to undo it alone.
        return statement.replace("INSERT INTO", "INSERT OR FAIL INTO")
    first, *rest = statement.split("?")
    return first + "".join(f"${number}{text}" for number, text in zip(count(1), rest))
