"""Days as ranges of session ids, which are UUIDv7."""

from datetime import UTC, date, datetime, time
from uuid import UUID

from gateway.journal.ids import first_id_at

_DAY_SECONDS = 24 * 60 * 60


def first_id_of(day: date) -> UUID:
    return _first_id(day, 0)


def first_id_after(day: date) -> UUID:
    return _first_id(day, _DAY_SECONDS)


def _first_id(day: date, seconds_later: int) -> UUID:
    return UUID(first_id_at(max(0, datetime.combine(day, time(), UTC).timestamp() + seconds_later)))
