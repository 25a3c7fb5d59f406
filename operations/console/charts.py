"""Lays out a chart for the template that draws it, in a box of 100 by 100."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby

Values = Sequence[float | None]
Words = Callable[[float], str]

# Tops for an axis of seconds, whose halves read well too.
_DURATIONS = [0.002, 0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 10, 20, 60, 240, 600, 1200, 3600, 14400]
_DURATIONS += [days * 86400 for days in (0.5, 1, 4, 14, 60)]


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    values: Values


@dataclass(frozen=True)
class Chart:
    kind: str  # "bars" or "lines"
    shapes: list[tuple[Series, str]]  # each with its SVG path
    ticks: list[str]  # evenly spaced, from the top
    times: list[str]
    tips: list[str]  # one for each step
    limit: float | None = None  # where a dashed line goes

    @property
    def empty(self) -> bool:
        return not any(any(series.values) for series, _ in self.shapes)


def bars(times: Sequence[float], series: Sequence[Series]) -> Chart:
    """Counts, stacked."""
    stacks = [[one.values[at] or 0 for one in series] for at in range(len(times))]
    top, width = _round_count(max(map(sum, stacks))), 100 / len(times)
    shapes = []
    for level, one in enumerate(series):
        boxes = (
            f"M{(at + 0.15) * width:.2f} {100 - sum(stack[:level]) / top * 100:.2f}"
            f"v{-max(stack[level] / top * 100, 1):.2f}h{width * 0.7:.2f}"
            f"V{100 - sum(stack[:level]) / top * 100:.2f}z"
            for at, stack in enumerate(stacks)
            if stack[level]
        )
        shapes.append((one, "".join(boxes)))
    ticks = [_short(top), _short(top / 2), "0"]
    return Chart("bars", shapes, ticks, _axis(times), _tips(times, series, "{:,.0f}".format))


def lines(times: Sequence[float], series: Sequence[Series], words: Words) -> Chart:
    """Durations, from zero."""
    most = max(value or 0 for one in series for value in one.values)
    top = next((top for top in _DURATIONS if top >= (most or 1)), most)
    shapes = [(one, _line(one.values, lambda value: value / top)) for one in series]
    ticks = [words(top), words(top / 2), "0"]
    return Chart("lines", shapes, ticks, _axis(times), _tips(times, series, words))


def against(limit: float, times: Sequence[float], series: Sequence[Series], words: Words) -> Chart:
    """Durations on a logarithmic scale, where milliseconds and their limit both show."""
    decades = max(1, math.floor(math.log10(limit)) + 4)

    def height(seconds: float) -> float:
        return min(1, math.log10(max(seconds * 1000, 1)) / decades)

    shapes = [(one, _line(one.values, height)) for one in series]
    ticks = [words(10**decade / 1000) for decade in range(decades, -1, -1)]
    tips = _tips(times, series, words)
    return Chart("lines", shapes, ticks, _axis(times), tips, round(100 - height(limit) * 100, 2))


def _line(values: Values, height: Callable[[float], float]) -> str:
    """It breaks where nothing was measured, and a lone value is a dot."""
    points = [
        value is not None
        and f"{(at + 0.5) * 100 / len(values):.2f} {100 - height(value) * 100:.2f}"
        for at, value in enumerate(values)
    ]
    runs = (run for measured, run in groupby(points, bool) if measured)
    return "".join(f"M{'L'.join(map(str, run))}h0" for run in runs)


def _round_count(most: float) -> float:
    """The next number that is round, and whose half is whole."""
    unit = 10 ** math.floor(math.log10(max(most, 1)))
    return float(next(unit * step for step in (2, 4, 6, 8, 10) if unit * step >= most))


def _short(count: float) -> str:
    for suffix, size in (("M", 10**6), ("k", 10**3)):
        if count >= size:
            return f"{count / size:g}{suffix}"
    return f"{count:g}"


def _label(at: float, times: Sequence[float]) -> str:
    days = times[-1] - times[0] > 2 * 86400
    return datetime.fromtimestamp(at, UTC).strftime("%d %b %H:%M" if days else "%H:%M")


def _axis(times: Sequence[float]) -> list[str]:
    return [_label(times[0], times), _label(times[len(times) // 2], times), "now"]


def _tips(times: Sequence[float], series: Sequence[Series], words: Words) -> list[str]:
    return [
        "\n".join(
            [f"{_label(at, times)} UTC"]
            + [f"{one.name}: {words(v)}" for one in series if (v := one.values[index]) is not None]
        )
        for index, at in enumerate(times)
    ]
