"""Gaussian beliefs about the right correction: a quadratic whose vector is the mean."""

import math

from calib_core.arrays import Floats
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.refit.fit import CROSS, DIAGONAL, VECTOR, Frame

# Slopes are taken to wander half as fast as levels. More follows them sooner, and adds noise.
SLOPE_PACE = 0.5
# The least slope on standardised logits: nearly flat, but never reversed.
FLATTEST = 0.01


@compiled_stage
def begin(belief: Floats, point: Floats, frame: Frame, precision: float, slope_precision: float) -> None:
    """Around ``point``, with these precisions for the level and for the slope on standardised logits."""
    for k in range(len(point)):
        belief[VECTOR, k], belief[DIAGONAL, k] = point[k], precision
        belief[CROSS, k] = precision * frame.centre
    belief[DIAGONAL, 0] = precision * frame.centre**2 + slope_precision * frame.width**2


@compiled_step
def _slope_precision(belief: Floats) -> float:
    """With the shifts left free."""
    precision = belief[DIAGONAL, 0]
    for k in range(1, belief.shape[1]):
        precision -= belief[CROSS, k] ** 2 / belief[DIAGONAL, k]
    return float(max(precision, 1e-12 * belief[DIAGONAL, 0]))


@compiled_step
def wander(belief: Floats, fit: Floats, frame: Frame, information: float, memory: float) -> None:
    """A step of the random walk under which a Kalman filter remembers about ``memory`` of information."""
    slope = 1 / (1 / _slope_precision(belief) + information * (SLOPE_PACE / (memory * frame.width)) ** 2)
    for k in range(1, belief.shape[1]):
        keep = 1 / (1 + belief[DIAGONAL, k] * fit[DIAGONAL, k] / memory**2)
        belief[DIAGONAL, k] *= keep
        belief[CROSS, k] *= keep
        slope += belief[CROSS, k] ** 2 / belief[DIAGONAL, k]
    belief[DIAGONAL, 0] = slope


@compiled_stage
def learn(belief: Floats, fit: Floats, point: Floats) -> float:
    """Bayes's rule, for rows fitted at ``point``. Returns how likely the belief found them, against it."""
    shrinkage, away = _slope_precision(belief), belief[VECTOR, 0] - point[0]
    slope_left = fit[VECTOR, 0] - fit[DIAGONAL, 0] * away
    score = coupled = 0.0
    belief[DIAGONAL, 0] += fit[DIAGONAL, 0]
    for k in range(1, len(point)):
        apart = belief[VECTOR, k] - point[k]
        left = fit[VECTOR, k] - fit[CROSS, k] * away - fit[DIAGONAL, k] * apart
        slope_left -= fit[CROSS, k] * apart
        shrinkage *= belief[DIAGONAL, k] / (belief[DIAGONAL, k] + fit[DIAGONAL, k])
        belief[DIAGONAL, k] += fit[DIAGONAL, k]
        belief[CROSS, k] += fit[CROSS, k]
        step = left / belief[DIAGONAL, k]
        belief[VECTOR, k] += step
        coupled += belief[CROSS, k] * step
        score += apart * (fit[VECTOR, k] + left) + step * left
    precision = _slope_precision(belief)
    step = (slope_left - coupled) / precision
    belief[VECTOR, 0] += step
    for k in range(1, len(point)):
        belief[VECTOR, k] -= step * belief[CROSS, k] / belief[DIAGONAL, k]
    score += away * (fit[VECTOR, 0] + slope_left) + step * step * precision
    return math.exp(min(max(score / 2, -100.0), 100.0)) * math.sqrt(shrinkage / precision)


@compiled_step
def keep_ranking(point: Floats, belief: Floats, frame: Frame) -> None:
    """Move a point whose slope is too low to the flattest map with the same level."""
    excess = point[0] - FLATTEST / max(frame.width, 1.0)
    if excess < 0:
        point[0] -= excess
        for k in range(1, len(point)):
            point[k] += excess * belief[CROSS, k] / belief[DIAGONAL, k]


@compiled_step
def without_shifts(nearest: Floats, point: Floats, quadratic: Floats) -> None:
    """Write the temperature that is nearest to a point, by this curvature."""
    slope = point[0]
    for k in range(1, len(point)):
        slope, nearest[k] = slope + point[k] * quadratic[CROSS, k] / (quadratic[DIAGONAL, 0] + 1e-300), 0.0
    nearest[0] = max(slope, FLATTEST * min(point[0], 1.0))
