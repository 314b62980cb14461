"""The part of authentication that runs inside the journal's transaction."""

from collections.abc import Collection

from gateway.journal.sql import Sql


def revoked_among(sql: Sql, revocable: Collection[str]) -> set[str]:
    return set()
