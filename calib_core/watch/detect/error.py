"""How wrong the served map is now, in level and in slope, with intervals that allow for clusters.

The estimates are logistic fits on the bins. An interval is the wider of two: that of independent rows,
widened by the dispersion that the drift test has measured, and Student's on a dozen batches in time.
"""

import math
from functools import cache

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.compiled import compiled, compiled_step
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


def present_error(recent: Recent, dispersion: float, tolerance: float) -> MapError | None:
    parts = recent.in_order()
    if not len(parts):
        return None
    batches, unit = _batches(parts)
    bins = batches.sum(axis=0)
    normal, student = _quantile(math.inf) * math.sqrt(dispersion), _quantile(max(len(batches) - 1, 1))
    level, plain, by_batch, _ = _fit(batches, unit, False)
    level_margin = float(max(normal * plain, student * by_batch))
    slope, plain, by_batch, width = _fit(batches, unit, True)
    slope_margin = float(max(normal * plain, student * by_batch))
    has_slope = np.count_nonzero(bins[MASS, 1:-1]) > 1
    level_error, slope_error = abs(level) - level_margin, has_slope * (abs(slope) - slope_margin) * width
    information, residual, rest_information, rest_residual = (
        float(parts[name].sum()) for name in ("information", "residual", "rest_information", "rest_residual")
    )
    # A refit for what drifting segments alone get wrong would spoil the map for the others.
    is_shared = rest_residual * residual * information >= residual**2 * rest_information / 2
    is_enough = information >= FAR_INFORMATION and is_shared
    mass, served, observed = bins.sum(axis=1).tolist()
    return MapError(
        logit=level,
        low=level - level_margin,
        high=level + level_margin,
        slope=1 + slope if has_slope else None,
        slope_low=1 + slope - slope_margin if has_slope else None,
        slope_high=1 + slope + slope_margin if has_slope else None,
        mean_served=served / mass,
        observed=observed / mass,
        pairs=int(parts["pairs"].sum()),
        earliest=float(parts["earliest"].min()),
        latest=float(parts["latest"].max()),
        level_is_off=level_error > tolerance,
        slope_is_off=bool(slope_error > tolerance),
        is_far_off=bool(is_enough and max(level_error, slope_error) > tolerance + FAR_ERROR),
    )


@cache
def _quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # It takes a while to import.

    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))


@compiled
def _batches(parts: Records) -> tuple[Floats, float]:
    """Sums as [batch, kind, bin], and the weight of one independent draw."""
    part: Part
    total = noise = variance = 0.0
    for part in parts:
        total, noise, variance = total + part.rows, noise + part.noise, variance + part.variance
    batches, count, seen, last = np.zeros((BATCHES, 3, BINS)), 0, 0.0, -1
    for part in parts:
        place = int(BATCHES * (seen + part.rows / 2) / total)
        count, last, seen = count + (place != last), place, seen + part.rows
        for kind in range(3):
            for each in range(BINS):
                batches[count - 1, kind, each] += part.bins[kind, each]
    return batches[:count], noise / variance


@compiled_step
def _logit(bins: Floats, place: int) -> float:
    p = min(max(bins[SERVED, place] / bins[MASS, place], 1e-15), 1 - 1e-7)
    return math.log(p / (1 - p))


@compiled
def _fit(batches: Floats, unit: float, of_slope: bool) -> tuple[float, float, float, float]:
    """The error of the level alone, or of the slope beside a level. Certain scores say nothing of a slope.

    Returns it, its standard errors for independent rows and by batch, and the logits' deviation.
    """
    bins = np.zeros((3, BINS))
    for batch in batches:
        for kind in range(3):
            for j in range(of_slope, BINS - of_slope):
                bins[kind, j] += batch[kind, j]
    prior = unit / PRIOR_DEVIATION**2
    level = slope = centre = aa = bb = 0.0
    for _ in range(_NEWTON_STEPS):
        pull_a, pull_b, aa, ab, bb = -prior * slope, -prior * level, prior, 0.0, prior
        for j in range(BINS):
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
        for j in range(BINS):
            if batch[MASS, j] > 0 and bins[MASS, j] > 0:
                u = _logit(batch, j)
                p = 1 / (1 + math.exp(-(1 + slope) * u - level))
                residual += (batch[OBSERVED, j] - batch[MASS, j] * p) * (u - centre if of_slope else 1.0)
        squares += residual**2 * len(batches) / max(len(batches) - 1, 1)
    curvature = aa if of_slope else bb
    errors = math.sqrt(unit / curvature), math.sqrt(squares) / curvature
    return slope if of_slope else level, errors[0], errors[1], math.sqrt(aa / bb)
