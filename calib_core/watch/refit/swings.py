"""How much the right level swings by the calendar: by the hour, by the day, by the week.

A busy model has so many rows in one swing that it looks like a lasting change. So the levels of neighbouring
spans of time are compared, whatever was served in them. A lasting change disturbs two comparisons running,
so each counts only as far as the one before last was as wild (Andersen, Dobrev and Schaumburg's MinRV).
"""

import math
from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.refit.fit import CROSS, DIAGONAL, VECTOR, information_of

# From 90 minutes to 4 days. Longer spans would take months to learn.
SPAN_SECONDS = (5400.0, 21_600.0, 86_400.0, 345_600.0)
# A longer memory is steadier, and slower to notice that swings have come or gone.
MEMORY_SPANS = 32
# A span is drawn out until it has this much, as with less its level is far from normally distributed.
LEAST_INFORMATION = 10.0
# Fewer standard errors know swings a span or two sooner, and slow the test on independent rows by chance.
SIGNIFICANT_ERRORS = 2.3
# Of the lesser of two chi-squares.
_MEAN, _RELATIVE_DEVIATION = 1 - 2 / math.pi, 1.7
_OPEN, _LAST, _COMPARISONS = range(3)


class Span:
    """One for each length. The delays are the longest of the labels in the open span and in the last."""

    ends_at: float
    delay: float
    last_delay: float
    closed: int
    mean: float
    dispersion: float


class Dispersions:
    """The largest of all the spans', and of those that are over before labels come: no map follows these."""

    of_any: float
    too_brief: float


class Swings(NamedTuple):
    """``sums`` has, for each length, the quadratics of the open and the last span, and two comparisons."""

    dispersions: Records
    spans: Records
    sums: Floats

    @classmethod
    def start(cls, width: int) -> Self:
        count = len(SPAN_SECONDS)
        records = np.ones(1, dtype_of(Dispersions)), np.zeros(count, dtype_of(Span))
        return cls(*records, np.zeros((count, 3, 3, 1 + width)))


@compiled_step
def _close(span: Span, sums: Floats, slope: float) -> None:
    now, last, squares, width, lesser = sums[_OPEN], sums[_LAST], sums[_COMPARISONS], sums.shape[2] - 1, 0.0
    for k in range(1, width + 1):
        square = 0.0
        if now[DIAGONAL, k] > 0 and last[DIAGONAL, k] > 0:
            square = (now[VECTOR, k] - now[CROSS, k] * slope) / now[DIAGONAL, k]
            square -= (last[VECTOR, k] - last[CROSS, k] * slope) / last[DIAGONAL, k]
            square *= square / (1 / now[DIAGONAL, k] + 1 / last[DIAGONAL, k])
        lesser += min(square, squares[1, k]) / width / _MEAN
        squares[0, k], squares[1, k] = square, squares[0, k]
        for kind in range(3):
            last[kind, k], now[kind, k] = now[kind, k], 0.0
    span.closed, span.last_delay = span.closed + 1, span.delay
    compared = min(span.closed - 3, MEMORY_SPANS)
    if compared > 0:
        span.mean += (lesser - span.mean) / compared
        is_clear = span.mean > 1 + SIGNIFICANT_ERRORS * _RELATIVE_DEVIATION / math.sqrt(compared)
        span.dispersion = span.mean if is_clear else 1.0


@compiled_stage
def add_block(
    swings: Swings, fit: Floats, stretch: float, point: Floats, predicted_at: float, delay: float
) -> None:
    """``fit`` was made at ``point``, on weights divided by ``stretch``."""
    found: Dispersions = swings.dispersions[0]
    found.of_any = found.too_brief = 1.0
    for length in range(len(SPAN_SECONDS)):
        span: Span = swings.spans[length]
        sums = swings.sums[length]
        if predicted_at >= span.ends_at and information_of(sums[_OPEN]) >= LEAST_INFORMATION:
            _close(span, sums, point[0])
        if not information_of(sums[_OPEN]) > 0:
            span.ends_at, span.delay = predicted_at + SPAN_SECONDS[length], 0.0
        span.delay = max(span.delay, delay)
        for k in range(1, len(point)):
            response = fit[VECTOR, k] + fit[DIAGONAL, k] * point[k] + fit[CROSS, k] * point[0]
            sums[_OPEN, VECTOR, k] += stretch * response
            sums[_OPEN, DIAGONAL, k] += stretch * fit[DIAGONAL, k]
            sums[_OPEN, CROSS, k] += stretch * fit[CROSS, k]
        found.of_any = max(found.of_any, span.dispersion)
        if SPAN_SECONDS[length] <= 2 * span.last_delay:
            found.too_brief = max(found.too_brief, span.dispersion)
