"""Whether tokens are revoked. The journal asks inside the transaction that admits their calls."""

from collections.abc import Collection

from django.db import connections

from gateway.journal.sql import Sql
from tenants.models import Revocation


def revocable(tenant_id: int, kind: str, target: str, *, issuer: str = "", issued_at: float = 0) -> str:
    """An id that is revoked by any revocation of this target in the second of `issued_at`, or later."""
    return f"{Revocation.mark_of(tenant_id, kind, target, issuer)}@{int(issued_at)}"


def revoked_among(sql: Sql, ids: Collection[str]) -> set[str]:
    if not ids:
        return set()
    parts = {each: each.partition("@") for each in ids}
    cutoffs: dict[str, int | None] = dict(
        sql.select_each(
            "WITH wanted(key) AS (VALUES {}) SELECT key,"
            " (SELECT max(cutoff) FROM tenants_revocation WHERE mark = key) FROM wanted",
            {mark for mark, _, _ in parts.values()},
            placeholder="(?)",
        )
    )
    return {each for each, (mark, _, issued_at) in parts.items() if int(issued_at) <= (cutoffs[mark] or -1)}


def revoked_now(ids: Collection[str]) -> set[str]:
    """The same, outside the journal."""
    connection = connections["default"]
    connection.ensure_connection()
    with connection.wrap_database_errors:
        return revoked_among(Sql(connection), ids)
