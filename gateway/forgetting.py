"""Deletes old rows in short transactions, since calls wait for SQLite's write lock."""

from typing import Any

from django.db.models import QuerySet

_BATCH_ROWS = 500


def delete_in_batches(rows: QuerySet[Any]) -> None:
    """A row that has stopped matching since it was found stays."""
    while keys := list(rows.values_list("pk", flat=True)[:_BATCH_ROWS]):
        rows.filter(pk__in=keys).delete()
