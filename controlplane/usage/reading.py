"""Reads one tenant's roll-ups, or one member's. A query's size depends on names and time, never on calls."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from django.db.models import QuerySet, Sum

from controlplane.usage.figures import COLUMNS, Figures
from controlplane.usage.tables import Dimension, Rollup
from gateway.journal.sql import Row

Series = dict[int, Figures]
ByName = dict[str, Series]
_READ = ("dimension", "name", "start", *COLUMNS)


@dataclass(frozen=True)
class Stretch:
    """The rows of one span that start from `start` and before `end`."""

    tenant_id: int
    # None for the whole tenant.
    subject_key: str | None
    span: int
    start: int
    end: int

    @property
    def starts(self) -> range:
        return range(self.start, self.end, self.span)

    def series(self, dimension: str, names: Collection[str] | None = None) -> ByName:
        """Each name's figures, by when their span starts."""
        rows = self._rows(dimension)
        if names is not None:
            rows = rows.filter(name__in=names)
        return _by_dimension(rows.values_list(*_READ))[dimension]

    def parts_and_kinds(self, dimension: str, names: Collection[str]) -> tuple[ByName, ByName]:
        """In one query, so that the parts are never ahead of the whole."""
        parts = self._rows(dimension).filter(name__in=names).values_list(*_READ)
        found = _by_dimension(self._rows(Dimension.KIND).values_list(*_READ).union(parts, all=True))
        return found[dimension], found[Dimension.KIND]

    def sums(self, dimension: str, columns: Collection[str]) -> dict[str, Figures]:
        """Each name's figures over the whole stretch, with only these columns."""
        rows = self._rows(dimension).values_list("name").annotate(*(Sum(column) for column in columns))
        return {name: Figures(**dict(zip(columns, map(int, sums), strict=True))) for name, *sums in rows}

    def _rows(self, dimension: str) -> QuerySet[Rollup]:
        return Rollup.of(self.tenant_id).filter(
            subject_key=self.subject_key or "",
            span=self.span,
            dimension=dimension,
            start__gte=self.start,
            start__lt=self.end,
        )


def _by_dimension(rows: Iterable[Row]) -> dict[str, ByName]:
    found: dict[str, ByName] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        found[row[0]][row[1]][row[2]] = Figures.from_row(row[3:])
    return found


def both_kinds(kinds: ByName) -> Series:
    """Model and tool calls together, with the models' latency, as an agent's rows have it."""
    together = dict(kinds[Dimension.MODEL])
    for start, figures in kinds[Dimension.TOOL].items():
        together[start] = together.get(start, Figures()) + figures.without_latency()
    return together
