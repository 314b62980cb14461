"""Which sessions have been stopped, for those who ask outside a batch."""

from collections.abc import Collection

from django.db import connections

from gateway.journal.sql import Sql
from gateway.receipts.events import StopReason

_BY_ID = f"SELECT id FROM gateway_session WHERE id IN ({{}}) AND stop_reason = '{StopReason.STOPPED}'"
_BY_NAME = (
    "WITH wanted(key) AS (VALUES {}) SELECT key FROM wanted WHERE (SELECT stop_reason FROM gateway_session"
    f" WHERE name_key = key AND name_key > '' ORDER BY generation DESC LIMIT 1) = '{StopReason.STOPPED}'"
)


def stopped_among(session_ids: Collection[str], name_keys: Collection[str]) -> set[str]:
    """Those of the ids, and of the names' keys, whose session was stopped."""
    connection = connections["default"]
    connection.ensure_connection()
    with connection.wrap_database_errors:
        sql = Sql(connection)
        rows = sql.select_each(_BY_ID, session_ids) + sql.select_each(_BY_NAME, name_keys, placeholder="(?)")
    return {found for (found,) in rows}
