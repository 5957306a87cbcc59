"""Turns the caller's weights into shares of one observation.

A row that stands for a hundred dropped negatives is still one draw. Dividing by the weight that
such a row typically has leaves every weighted residual with mean zero, and gives it the variance
that an unweighted row would have.

A weight is taken as its outcome's level times a factor that has nothing to do with the outcome, such as
sampling by score. That factor's spread, and the cap on it, are the same for all outcomes: a cap that cut
more from one of them would look like drift.
"""

import math
from typing import NamedTuple

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled_stage, compiled_step

# A longer memory is steadier, and slower to follow a change of sampling.
MEMORY_ROWS = 1000
# Higher caps keep heavy rows unbiased, and let one of them decide more.
LARGEST_MULTIPLE, LARGEST_RESIDUAL = 100.0, 30.0
# So many rows running, all this far from the level, are a change of unit and no chance.
FAR_MULTIPLE, FAR_ROWS = 10.0, 64
# Heavy weights rarer than this are taken for a burst, which should not slow the test for good.
STALE_ROWS = 10_000


class TypicalWeight:
    """One for each outcome. The level is the weights' geometric mean, and a factor is a weight over it."""

    rows: float
    level: float
    mean: float
    size_biased: float
    rows_since_heavy: float
    far_run: float


class Weights(NamedTuple):
    """A block's weights. ``effective`` is exactly 1 where all are equal.

    ``neutral`` has the same mean and does not depend on the outcome. Variances need it: weighed by
    ``effective``, they would shrink just when lightly weighted outcomes happen to come in a run.
    ``capped`` is in the caller's unit, for figures that speak of the whole population.
    """

    effective: Floats
    neutral: Floats
    capped: Floats


@compiled_step
def _begin(typical: Records, weights: Floats) -> None:
    """Start from the geometric mean, which one enormous weight hardly moves."""
    total, count = 0.0, 0
    for weight in weights:
        if weight > 0:
            total += math.log(weight)
            count += 1
    if count:
        for each in typical:
            each.level, each.mean, each.size_biased = math.exp(total / count), 1.0, 1.0


@compiled_step
def _learn(own: TypicalWeight, weight: float, factor: float) -> None:
    own.rows += 1
    if factor != 1 or own.size_biased != 1:
        step = 1 / (min(own.rows, MEMORY_ROWS) + 1)
        own.level *= math.pow(factor, step)
        own.mean += step * (factor - own.mean)
        own.size_biased += step * (factor / own.mean) * (factor - own.size_biased)
    if 2 * factor > own.size_biased:
        own.rows_since_heavy = 0
    # After a change of unit or of sampling, an average would take too long to follow.
    side = int(factor > FAR_MULTIPLE) - int(factor < 1 / FAR_MULTIPLE)
    own.far_run = own.far_run + side if own.far_run * side > 0 else side
    if abs(own.far_run) == FAR_ROWS:
        own.rows, own.level, own.mean, own.size_biased = 0, weight, 1.0, 1.0


@compiled_step
def _spread(typical: Records) -> float:
    """The widest of the outcomes', once a burst of heavy weights that has not come back is forgotten."""
    widest = 0.0
    for each in typical:
        each.rows_since_heavy += 1
        if each.rows_since_heavy == STALE_ROWS:
            each.mean = each.size_biased = 1.0
        widest = max(widest, each.size_biased)
    return widest


@compiled_stage
def effective_weights(
    typical: Records, served: Floats, outcomes: Ints, weights: Floats, found: Weights
) -> None:
    out, neutral, capped = found
    if typical[0].level == 0:
        _begin(typical, weights)
    rows, width = served.shape
    for i in range(rows):
        if not weights[i] > 0:
            out[i] = neutral[i] = capped[i] = 0.0
            continue
        spread = _spread(typical)
        if width == 1:
            negative, positive = typical[0].level, typical[1].level
            usual = positive + served[i, 0] * (negative - positive)
            sampled = usual / negative / positive
        else:
            total = weighted = sampled = 0.0
            for k in range(width):
                share = served[i, k] * (1 - served[i, k]) ** 2 + 1e-30
                total += share
                weighted += share * typical[k].level
                sampled += served[i, k] / typical[k].level
            usual = weighted / total
        if outcomes[i] < 0:
            out[i] = neutral[i] = min(weights[i] / usual / spread, LARGEST_MULTIPLE)
            continue
        own: TypicalWeight = typical[outcomes[i]]
        factor = min(weights[i] / own.level, LARGEST_MULTIPLE * spread)
        surprise = abs(outcomes[i] - served[i, 0]) if width == 1 else 1 - served[i, outcomes[i]]
        out[i] = min(factor / spread * own.level / usual, LARGEST_RESIDUAL / surprise)
        neutral[i] = out[i] / (own.level * sampled)
        capped[i] = factor * own.level
        _learn(own, weights[i], factor)
