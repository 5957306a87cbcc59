"""How wrong the served map is now, in level and in slope, with intervals that allow for clusters.

The estimates are logistic fits on the bins. An interval is the wider of two: that of independent rows,
widened by the dispersion that the drift test has measured, and Student's on a dozen batches in time.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats
from calib_core.compiled import compiled, compiled_stage, compiled_step
from calib_core.watch.detect.recent import BINS, MASS, OBSERVED, SERVED, Part, Recent
from calib_core.watch.records import MapError

CONFIDENCE = 0.99
# Fewer batches allow for longer clusters, and give wider intervals.
BATCHES = 12
# A weak prior on the logit, which keeps a fit finite when the rows all have one outcome.
PRIOR_DEVIATION = 5.0
# An interval this far outside the tolerance, on this much information, is an alarm in itself. With less of
# either, a sound model with large clusters would raise one now and then.
FAR_ERROR, FAR_INFORMATION = 0.1, 1000.0
_NEWTON_STEPS = 40


class _Fit(NamedTuple):
    """An error, its standard errors for independent rows and by batch, and the logits' deviation."""

    error: float
    plain: float
    by_batch: float
    width: float


class _Totals(NamedTuple):
    """``is_shared``: the rows outside drifting segments have at least half of the error."""

    batches: int
    bins_with_rows: int
    mean_served: float
    observed: float
    pairs: int
    earliest: float
    latest: float
    information: float
    is_shared: bool


def present_error(recent: Recent, dispersion: float, tolerance: float) -> MapError | None:
    if not recent.used[0]:
        return None
    totals, level, slope = _measure(recent)
    normal, student = _quantile(math.inf) * math.sqrt(dispersion), _quantile(max(totals.batches - 1, 1))
    level_margin, slope_margin = (max(normal * fit.plain, student * fit.by_batch) for fit in (level, slope))
    has_slope = totals.bins_with_rows > 1
    level_error = abs(level.error) - level_margin
    slope_error = (abs(slope.error) - slope_margin) * slope.width if has_slope else 0.0
    # A refit for what drifting segments alone get wrong would spoil the map for the others.
    may_alarm = totals.information >= FAR_INFORMATION and totals.is_shared
    return MapError(
        logit=level.error,
        low=level.error - level_margin,
        high=level.error + level_margin,
        slope=1 + slope.error if has_slope else None,
        slope_low=1 + slope.error - slope_margin if has_slope else None,
        slope_high=1 + slope.error + slope_margin if has_slope else None,
        mean_served=totals.mean_served,
        observed=totals.observed,
        pairs=totals.pairs,
        earliest=totals.earliest,
        latest=totals.latest,
        level_is_off=level_error > tolerance,
        slope_is_off=slope_error > tolerance,
        is_far_off=may_alarm and max(level_error, slope_error) > tolerance + FAR_ERROR,
    )


@cache
def _quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # It takes a while to import.

    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))


@compiled
def _measure(recent: Recent) -> tuple[_Totals, _Fit, _Fit]:
    rows = pairs = 0
    noise = variance = information = residual = rest_information = rest_residual = 0.0
    earliest, latest = math.inf, -math.inf
    for place in recent.order[: recent.used[0]]:
        part: Part = recent.parts[place]
        rows += part.rows
        pairs += part.pairs
        noise += part.noise
        variance += part.variance
        information, residual = information + part.information, residual + part.residual
        rest_information += part.rest_information
        rest_residual += part.rest_residual
        earliest, latest = min(earliest, part.earliest), max(latest, part.latest)
    sums, count, seen, last = np.zeros((1 + BATCHES, 3, BINS)), 0, 0, -1  # the whole, then each batch
    for place in recent.order[: recent.used[0]]:
        part = recent.parts[place]
        batch = int(BATCHES * (seen + part.rows / 2) / rows)
        count, last, seen = count + (batch != last), batch, seen + part.rows
        for kind in range(3):
            for j in range(BINS):
                sums[0, kind, j] += part.bins[kind, j]
                sums[count, kind, j] += part.bins[kind, j]
    whole, batches, unit = sums[0], sums[1 : 1 + count], noise / variance
    mass = served = observed = 0.0
    with_rows = 0
    for j in range(BINS):
        mass += whole[MASS, j]
        served += whole[SERVED, j]
        observed += whole[OBSERVED, j]
        with_rows += whole[MASS, j] > 0 and 0 < j < BINS - 1
    is_shared = rest_residual * residual * information >= residual**2 * rest_information / 2
    totals = _Totals(
        count, with_rows, served / mass, observed / mass, pairs, earliest, latest, information, is_shared
    )
    return totals, _fit(whole, batches, unit, np.int64(0)), _fit(whole, batches, unit, np.int64(1))


@compiled_step
def _logit(bins: Floats, place: int) -> float:
    p = min(max(bins[SERVED, place] / bins[MASS, place], 1e-15), 1 - 1e-7)
    return math.log(p / (1 - p))


@compiled_stage
def _fit(bins: Floats, batches: Floats, unit: float, of_slope: np.int64) -> _Fit:
    """The error of the level alone, or of the slope beside a level. Certain scores say nothing of a slope.

    ``unit`` is the weight of one independent draw.
    """
    prior = unit / PRIOR_DEVIATION**2
    level = slope = centre = aa = bb = 0.0
    for _ in range(_NEWTON_STEPS):
        pull_a, pull_b, aa, ab, bb = -prior * slope, -prior * level, prior, 0.0, prior
        for j in range(of_slope, BINS - of_slope):
            if bins[MASS, j] > 0:
                u = _logit(bins, j)
                p = 1 / (1 + math.exp(-(1 + slope) * u - level))
                residual, curvature = bins[OBSERVED, j] - bins[MASS, j] * p, bins[MASS, j] * p * (1 - p)
                pull_a, pull_b = pull_a + residual * u, pull_b + residual
                aa, ab, bb = aa + curvature * u * u, ab + curvature * u, bb + curvature
        centre, aa = ab / bb, aa - ab * ab / bb
        step_a = of_slope * (pull_a - centre * pull_b) / aa
        length = abs(pull_b / bb) + abs(step_a) * math.sqrt(aa / bb)
        slope += step_a / max(length, 1.0)
        level += (pull_b / bb - centre * step_a) / max(length, 1.0)
        if length < 1e-6:
            break
    squares = 0.0
    for batch in batches:
        residual = 0.0
        for j in range(of_slope, BINS - of_slope):
            if batch[MASS, j] > 0:
                u = _logit(batch, j)
                p = 1 / (1 + math.exp(-(1 + slope) * u - level))
                residual += (batch[OBSERVED, j] - batch[MASS, j] * p) * (u - centre if of_slope else 1.0)
        squares += residual**2 * len(batches) / max(len(batches) - 1, 1)
    curvature = aa if of_slope else bb
    error = float(slope if of_slope else level)
    return _Fit(error, math.sqrt(unit / curvature), math.sqrt(squares) / curvature, math.sqrt(aa / bb))
