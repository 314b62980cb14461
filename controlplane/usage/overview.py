"""The overview's totals and charts."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from heapq import nsmallest
from operator import attrgetter
from typing import NamedTuple

from controlplane.dashboard import formats
from controlplane.usage import charts
from controlplane.usage.counting import QUARTER_DAY
from controlplane.usage.figures import Figures, total
from controlplane.usage.reading import Series, Stretch, both_kinds
from controlplane.usage.report import RANKED_BY
from controlplane.usage.tables import DAY, HOUR, Dimension

TOP = 5
_COLOURS = [str(number) for number in range(1, 9)]
_NOTHING = Figures()


class Period(NamedTuple):
    label: str
    span: int
    spans: int
    # A mark on the axis for every so many seconds.
    marks: int


PERIODS = {
    "24h": Period("24 hours", HOUR, 24, 4 * HOUR),
    "7d": Period("7 days", QUARTER_DAY, 28, DAY),
    "30d": Period("30 days", DAY, 30, 7 * DAY),
    "90d": Period("90 days", DAY, 90, 14 * DAY),
}


def short(number: int) -> str:
    """Three significant digits, from ten thousand up."""
    rounded = float(f"{number:.3g}")
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= 10_000 and rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return formats.count(number)


def _dollar_level(nanos: int) -> str:
    return formats.dollars(nanos) if nanos % 10**9 else f"${short(nanos // 10**9)}"


def _time_level(milliseconds: int) -> str:
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:g} s"
    return f"{milliseconds} ms" if milliseconds else "0"


class Measure(NamedTuple):
    title: str
    value: Callable[[Figures], int | None]
    write: charts.Format = formats.count
    level: charts.Format = short
    is_sum: bool = True


SPEND = Measure("Spend", attrgetter("cost_usd_nanos"), formats.dollars, _dollar_level)
CALLS = Measure("Calls", attrgetter("calls"))
TOKENS = Measure("Tokens", attrgetter("tokens"), short)
REFUSALS = Measure("Refusals", attrgetter("refusals"))
ERRORS = Measure("Errors", attrgetter("errors"))
LATENCIES = {
    name: Measure("Latency", attrgetter(f"{name}_ms"), formats.duration, _time_level, is_sum=False)
    for name in ("p50", "p95")
}


class Total(NamedTuple):
    title: str
    value: str
    # In percent, against the period before. None if that has nothing to compare with.
    change: int | None

    @property
    def size_of_change(self) -> str:
        return short(abs(self.change or 0))


class Overview:
    def __init__(self, tenant_id: int, subject_key: str | None, period: Period, now: float) -> None:
        length = period.span * period.spans
        end = (int(now) // period.span + 1) * period.span
        self._period = period
        self._stretch = Stretch(tenant_id, subject_key, period.span, end - length, end)
        self._elapsed = 1 - (end - now) / length
        self._kinds = replace(self._stretch, start=end - 2 * length).series(Dimension.KIND)
        self._together = both_kinds(self._kinds)
        self.figures = self._sum(self._together)

    def totals(self) -> dict[str, Total]:
        shown = {
            each.title.lower(): self._total(each, self._together)
            for each in (SPEND, CALLS, TOKENS, REFUSALS, ERRORS)
        }
        kind = Dimension.MODEL if self.figures.model_calls or not self.figures.tool_calls else Dimension.TOOL
        for name, measure in LATENCIES.items():
            shown[name] = self._total(
                measure._replace(title=f"{kind.label} latency, {name}"), self._kinds[kind]
            )
        return shown

    def draw(self, by: str, latency: Measure) -> list[charts.Chart]:
        # Tools cost nothing that the gateway knows of.
        measures = [CALLS, ERRORS, REFUSALS] if by == Dimension.TOOL else [SPEND, CALLS, REFUSALS]
        sums = self._stretch.sums(by, (*RANKED_BY, "errors"))
        sums.pop("", None)
        tops = {measure: _top(sums, measure) for measure in measures}
        tops[latency] = _top(sums, CALLS if by == Dimension.TOOL else Measure("", attrgetter("model_calls")))
        names = list(dict.fromkeys(name for top in tops.values() for name in top))
        series, kinds = self._stretch.parts_and_kinds(by, names)
        whole = both_kinds(kinds) if by == Dimension.AGENT else kinds[by]
        spans = [self._name_of(start) for start in self._stretch.starts]
        return [
            charts.draw(
                measure.title,
                self._layers(measure, _coloured(top, names), series, whole),
                spans,
                stacked=measure.is_sum,
                write=measure.write,
                level=measure.level,
            )
            for measure, top in tops.items()
        ]

    def marks(self) -> list[charts.Tick]:
        period = self._period
        # Weeks start on Monday, and 1970 began on a Thursday.
        shift = 3 * DAY if period.marks > DAY else 0
        return [
            charts.Tick(
                f"{100 * (place + 0.5) / period.spans:.4g}",
                _clock(start) if period.marks < DAY else _day(start),
            )
            for place, start in enumerate(self._stretch.starts)
            if (start + shift) % period.marks == 0
        ]

    def _layers(
        self, measure: Measure, colours: dict[str, str], series: dict[str, Series], whole: Series
    ) -> list[charts.Layer]:
        starts = self._stretch.starts
        parts = [
            (name, colour, [series[name].get(start, _NOTHING) for start in starts])
            for name, colour in colours.items()
        ]
        others = [
            whole.get(start, _NOTHING) - total(figures[place] for _, _, figures in parts)
            for place, start in enumerate(starts)
        ]
        layers = [
            charts.Layer(
                name, colour, [measure.value(each) for each in figures], measure.value(total(figures))
            )
            for name, colour, figures in (*parts, ("Other", "other", others))
        ]
        return [layer for layer in layers if layer.overall is not None and layer.overall >= measure.is_sum]

    def _total(self, measure: Measure, series: Series) -> Total:
        now = measure.value(self._sum(series))
        before = measure.value(total(each for start, each in series.items() if start < self._stretch.start))
        # This period's last span is still running, so sums are compared per unit of time.
        expected = (before or 0) * (self._elapsed if measure.is_sum else 1)
        change = round(100 * (now / expected - 1)) if expected and now is not None else None
        return Total(measure.title, "" if now is None else measure.write(now), change)

    def _sum(self, series: Series) -> Figures:
        return total(each for start, each in series.items() if start >= self._stretch.start)

    def _name_of(self, start: int) -> str:
        span = self._period.span
        return _day(start) if span == DAY else f"{_day(start)}, {_clock(start)} to {_clock(start + span)}"


def _top(sums: dict[str, Figures], measure: Measure) -> list[str]:
    ranked = ((-value, name) for name, figures in sums.items() if (value := measure.value(figures)))
    return [name for _, name in nsmallest(TOP, ranked)]


def _coloured(top: list[str], names: list[str]) -> dict[str, str]:
    """A name has one colour in every chart, while colours last. No two in one chart share one."""
    own = dict(zip(names, _COLOURS, strict=False))
    spare = [colour for colour in _COLOURS if colour not in map(own.get, top)]
    return {name: own.get(name) or spare.pop() for name in top}


def _day(seconds: int) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return f"{moment:%b} {moment.day}"


def _clock(seconds: int) -> str:
    return f"{seconds % DAY // HOUR:02}:00"
