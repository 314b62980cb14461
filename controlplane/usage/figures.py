"""What is counted of some calls."""

from collections.abc import Iterable, Sequence
from operator import add, sub
from typing import Any

import msgspec
from msgspec.structs import astuple

from controlplane.usage import histograms
from gateway.feed.items import AttemptFinished
from gateway.journal.sql import MAX_BIGINT, Row
from gateway.receipts.events import Outcome

# The longest range that can be asked for. A database's sum over that many rows must not overflow.
MAX_DAYS = 366
_MAX_STORED = MAX_BIGINT // MAX_DAYS
_COMPLETED = Outcome.COMPLETED
_ERRORS = frozenset((Outcome.FAILED, Outcome.CUT, Outcome.UNCERTAIN))


class Figures(msgspec.Struct, gc=False):
    model_calls: int = 0
    tool_calls: int = 0
    refusals: int = 0
    errors: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd_nanos: int = 0
    estimated: int = 0
    unpriced: int = 0
    latency: int = 0

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Figures:
        figures = cls(*row[:-1])
        figures.latency = histograms.unpack(row[-1])
        return figures

    def to_row(self) -> Row:
        counts = astuple(self)[:-1]
        if max(counts) > _MAX_STORED:
            counts = tuple(min(count, _MAX_STORED) for count in counts)
        return (*counts, histograms.pack(self.latency))

    def __add__(self, other: Figures) -> Figures:
        return Figures(*map(add, astuple(self), astuple(other), strict=True))

    def __sub__(self, other: Figures) -> Figures:
        return Figures(*map(sub, astuple(self), astuple(other), strict=True))

    def count(self, attempt: AttemptFinished) -> None:
        """Every attempt's usage counts. The last one makes the call, and says how it went."""
        usage = attempt.usage
        self.input_tokens += usage.input_tokens
        self.cached_input_tokens += usage.cached_input_tokens
        self.cache_write_tokens += usage.cache_write_tokens
        self.output_tokens += usage.output_tokens
        self.cost_usd_nanos += usage.cost_usd_nanos
        self.estimated += usage.estimated
        self.unpriced += usage.unpriced
        if not attempt.is_last:
            return
        if attempt.target.is_tool:
            self.tool_calls += 1
        else:
            self.model_calls += 1
        if attempt.outcome is _COMPLETED and attempt.duration_ms is not None:
            self.latency += histograms.sample(attempt.duration_ms)
        if attempt.is_error or attempt.error_code or attempt.outcome in _ERRORS:
            self.errors += attempt.outcome is not Outcome.CANCELLED

    def without_latency(self) -> Figures:
        return msgspec.structs.replace(self, latency=0)

    @property
    def calls(self) -> int:
        return self.model_calls + self.tool_calls

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.cached_input_tokens + self.cache_write_tokens + self.output_tokens

    @property
    def p50_ms(self) -> int | None:
        return histograms.percentile(self.latency, 50)

    @property
    def p95_ms(self) -> int | None:
        return histograms.percentile(self.latency, 95)


COLUMNS = Figures.__struct_fields__


def total(figures: Iterable[Figures]) -> Figures:
    return Figures(*map(sum, zip(*map(astuple, figures), strict=True)))
