"""Axes: where a value falls between 0 and 1 along a side of a plot, and which values get a label."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

_DAY = 86400
_TIME_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY_STEPS = (1, 2, 4, 7, 14, 30, 61, 91, 183, 365, 730, 1461, 3652, 7305, 18262, 36525)
_SMALLEST_DECADE = -7
_END_GAP = 0.1


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[tuple[float, str]]
    warp: Callable[[float], float] = float

    def share(self, value: float) -> float:
        """Values beyond the ends are drawn at the ends."""
        start, end = self.warp(self.low), self.warp(self.high)
        return (self.warp(min(max(value, self.low), self.high)) - start) / (end - start)


def linear_axis(low: float, high: float, steps: int = 4) -> Axis:
    """Round numbers that enclose ``low`` and ``high``."""
    span = high - low if high - low > 1e-12 else 1
    unit = 10.0 ** math.floor(math.log10(span / steps))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= steps + 1e-9)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    values = [index * step for index in range(first, last + 1)]
    return Axis(values[0], values[-1], [(value, _short(value)) for value in values])


def count_axis(counts: Sequence[float]) -> Axis:
    """Logarithmic where one bin would flatten all the others."""
    ordered = sorted(each for each in counts if each) or [1]
    if ordered[-1] < 30 * ordered[len(ordered) // 2 - 1 if len(ordered) > 1 else 0]:
        return linear_axis(0, max(ordered[-1], 3), steps=3)
    decades = math.ceil(math.log10(ordered[-1]))
    ticks = [(10.0**power, _short(10**power)) for power in range(decades, -1, -math.ceil(decades / 3))]
    return Axis(0.4, 10**decades, ticks, math.log)


def probability_axis() -> Axis:
    return Axis(0, 1, [(tick / 4, f"{25 * tick}%") for tick in range(5)])


def logit_axis(low: float, high: float) -> Axis:
    """Stretches both tails, where the scores of rare events and of deep networks crowd."""
    tail = [10.0**power for power in range(_SMALLEST_DECADE, 0)]
    marks = [*tail, 0.5, *(1 - each for each in reversed(tail))]
    first = max((at for at, mark in enumerate(marks[:-2]) if mark <= low), default=0)
    last = min((at for at, mark in enumerate(marks) if mark >= high and at > first), default=len(marks) - 1)
    stride = math.ceil((last - first + 1) / 5)
    shown = [marks[at] for at in range(first, last + 1) if (at - len(tail)) % stride == 0]
    ticks = [(mark, f"{100 * mark:.5f}".rstrip("0").rstrip(".") + "%") for mark in shown]
    return Axis(marks[first], marks[last], ticks, lambda p: math.log(p / (1 - p)))


def with_ends(axis: Axis) -> Axis:
    """A logit axis has no place for 0% and 100%, so each gets a line of its own, set apart from the rest."""
    low, high = axis.warp(axis.low), axis.warp(axis.high)
    gap, top = _END_GAP * (high - low), 1.0 if axis.high >= 0.5 else axis.high

    def warp(share: float) -> float:
        within = axis.warp(min(max(share, axis.low), axis.high))
        return low - gap if share == 0 else high + gap if share == 1 else within

    return Axis(0, top, [(0, "0%"), *axis.ticks, *([(1.0, "100%")] if top == 1 else [])], warp)


def time_axis(start: float, end: float) -> Axis:
    end = max(end, start + 1)
    steps = (*_TIME_STEPS, *(days * _DAY for days in _DAY_STEPS))
    step = next((step for step in steps if (end - start) / step < 4), steps[-1])

    def label(time: int) -> str:
        clock = "%H:%M:%S" if step < 60 else "%H:%M"
        day = "%d %b" if step < 91 * _DAY else "%b %Y"
        return datetime.fromtimestamp(time, UTC).strftime(clock if time % _DAY else day)

    times = range(math.ceil(start / step) * step, math.floor(end) + 1, step)
    return Axis(start, end, [(time, label(time)) for time in times])


def _short(value: float) -> str:
    if 0 < value < 0.001:
        return f"{value:.1e}".replace(".0e", "e").replace("e-0", "e-")
    size, suffix = next(
        ((size, s) for size, s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= size), (1, "")
    )
    return f"{value / size:.6g}{suffix}"
