"""Merges new figures into the stored roll-ups.

Reading and adding come before the transaction, so that it holds the write lock for a few statements only.
It commits only if no other run has written since this one began.
"""

from collections.abc import Callable, Sequence
from typing import Any

from django.db import connections, transaction
from django.db.models import F

from controlplane.usage.counting import KEPT_SECONDS, Key, count
from controlplane.usage.figures import COLUMNS, Figures
from controlplane.usage.tables import DAY, Dimension, Rollup, RollupProgress
from gateway.feed.items import Item
from gateway.forgetting import delete_in_batches
from gateway.journal.leases import database_now
from gateway.journal.sql import Row, Sql

# Callers choose the names of models and tools. In one span, this many get rows of their own. The rest of the
# room is for names that a backend has answered to, so that invented ones cannot crowd those out.
MAX_NAMES, MAX_UNANSWERED_NAMES = 300, 100
_NAMED_BY_CALLERS = (Dimension.MODEL, Dimension.TOOL)


def _matching(fields: Sequence[str]) -> str:
    return " AND ".join(f"r.{field} = wanted.{field}" for field in fields)


_KEY, _SCOPE = ", ".join(Key._fields), ", ".join(Key._fields[:-1])
_SELECT = (
    f"WITH wanted({_KEY}) AS (VALUES {{}}) SELECT wanted.*, {', '.join(COLUMNS)}"
    f" FROM wanted CROSS JOIN controlplane_rollup r WHERE {_matching(Key._fields)}"
)
_COUNT_NAMES = (
    f"WITH wanted({_SCOPE}) AS (VALUES {{}}) SELECT wanted.*,"
    f" (SELECT count(*) FROM controlplane_rollup r WHERE {_matching(Key._fields[:-1])}) FROM wanted"
)
_UPSERT = (
    f"INSERT INTO controlplane_rollup ({_KEY}, {', '.join(COLUMNS)}) VALUES {{}} ON CONFLICT ({_KEY})"
    f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in COLUMNS)}"
)


def read_progress() -> RollupProgress:
    return RollupProgress.objects.get_or_create(pk=1)[0]


def store(
    items: Sequence[Item], progress: RollupProgress, also: Callable[[], bool] = lambda: True, **moved: Any
) -> bool:
    """Count the items and move `progress`, unless another run came first or `also` returns False."""
    connection = connections["default"]
    with connection.wrap_database_errors:
        sql = Sql(connection)
        rows = _merged(sql, count(items, database_now().timestamp()))
        with transaction.atomic():
            unchanged = RollupProgress.objects.filter(pk=progress.pk, revision=progress.revision)
            if not (unchanged.update(revision=F("revision") + 1, **moved) and also()):
                transaction.set_rollback(True)
                return False
            sql.insert(_UPSERT, rows)
    return True


def prune() -> None:
    now = database_now().timestamp()
    for span, kept in KEPT_SECONDS.items():
        delete_in_batches(Rollup.unscoped.filter(span__lt=DAY, span=span, start__lt=now - kept))


def _merged(sql: Sql, sums: dict[Key, Figures]) -> list[Row]:
    stored = _read(sql, list(sums))
    new = [key for key in sums if key not in stored and key.name and key.dimension in _NAMED_BY_CALLERS]
    taken = {row[:-1]: row[-1] for row in sql.select_rows(_COUNT_NAMES, list({key[:-1] for key in new}))}
    overflows = set()
    for key in new:
        if taken[key[:-1]] < (MAX_NAMES if sums[key].latency else MAX_UNANSWERED_NAMES):
            taken[key[:-1]] += 1
        else:
            overflows.add(unnamed := key._replace(name=""))
            sums[unnamed] = sums.get(unnamed, Figures()) + sums.pop(key)
    stored |= _read(sql, list(overflows))
    return [(*key, *(stored[key] + more if key in stored else more).to_row()) for key, more in sums.items()]


def _read(sql: Sql, keys: Sequence[Key]) -> dict[Key, Figures]:
    split = len(Key._fields)
    return {Key(*row[:split]): Figures.from_row(row[split:]) for row in sql.select_rows(_SELECT, keys)}
