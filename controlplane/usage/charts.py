"""The geometry of a chart. The template draws it as SVG, in a box that stretches to fit."""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import floor, log10
from typing import NamedTuple

WIDTH, HEIGHT = 1000, 100
_MAX_STEPS = 4
# So that one call beside thousands still shows.
_THINNEST = 0.6

Values = Sequence[int | None]
Format = Callable[[int], str]


class Layer(NamedTuple):
    label: str
    # A number, or "other".
    colour: str
    values: Values
    overall: int | None


class Drawn(NamedTuple):
    label: str
    colour: str
    overall: str
    path: str
    dots: str


class Tick(NamedTuple):
    # In percent of the plot, as text, so that no locale changes it.
    at: str
    label: str


class Chart(NamedTuple):
    title: str
    is_stacked: bool
    layers: list[Drawn]
    levels: list[Tick]
    # For each span of time: its name, then each layer's value, then their sum if they are stacked.
    table: list[tuple[str, list[str]]]


def draw(
    title: str, layers: Sequence[Layer], spans: Sequence[str], *, stacked: bool, write: Format, level: Format
) -> Chart:
    """`write` formats a value, and `level` a mark of the axis."""
    columns = list(zip(*(layer.values for layer in layers), strict=True))
    known = [[value or 0 for value in column] for column in columns]
    step, steps = _scale(max(map(sum if stacked else max, known), default=0))
    top = step * steps
    paths = (
        [(bars, "") for bars in _bars(known, top)]
        if stacked
        else [_line(layer.values, top) for layer in layers]
    )

    def cell(value: int | None) -> str:
        return "" if value is None else write(value)

    return Chart(
        title,
        stacked,
        [
            Drawn(each.label, each.colour, cell(each.overall), *path)
            for each, path in zip(layers, paths, strict=True)
        ],
        [Tick(f"{100 - 100 * mark / steps:.4g}", level(mark * step)) for mark in range(steps + 1)],
        [
            (span, [*map(cell, column), *([write(sum(values))] if stacked else [])])
            for span, column, values in zip(spans, columns, known, strict=False)
        ],
    )


def _scale(highest: int) -> tuple[int, int]:
    """A round step, and how many of them reach the highest value."""
    power = 10 ** floor(log10(max(highest / _MAX_STEPS, 1)))
    step = next(
        power * round_ for round_ in (1, 2, 3, 4, 5, 10, 20) if power * round_ * _MAX_STEPS >= highest
    )
    return step, max(-(-highest // step), 1)


def _bars(columns: Sequence[Sequence[int]], top: int) -> list[str]:
    if not columns:
        return []
    slot = WIDTH / len(columns)
    width = slot * 0.74
    paths = [""] * len(columns[0])
    for place, column in enumerate(columns):
        left, base = slot * place + (slot - width) / 2, float(HEIGHT)
        for layer, value in enumerate(column):
            if value > 0:
                height = max(HEIGHT * value / top, _THINNEST if base == HEIGHT else 0)
                paths[layer] += f"M{left:.1f} {base:.2f}v-{height:.2f}h{width:.1f}v{height:.2f}z"
                base -= height
    return paths


def _line(values: Values, top: int) -> tuple[str, str]:
    """A span with no calls breaks the line. A lone value is a dot: a line of no length, with round ends."""
    slot, lines, dots = WIDTH / len(values), "", ""
    for _, run in groupby(enumerate(values), lambda point: point[1] is None):
        points = [
            f"{slot * (place + 0.5):.1f} {HEIGHT * (1 - value / top):.2f}"
            for place, value in run
            if value is not None
        ]
        if len(points) > 1:
            lines += f"M{'L'.join(points)}"
        elif points:
            dots += f"M{points[0]}h0"
    return lines, dots
