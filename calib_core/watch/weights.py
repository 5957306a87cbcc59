"""Turns the caller's weights into shares of one observation.

A row that stands for a hundred dropped negatives is still one draw. Dividing by the weight that
such a row typically has leaves every weighted residual with mean zero, and gives it the variance
that an unweighted row would have.
"""

import math
from typing import Any

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled_step
from calib_core.watch.step import record

MEMORY_ROWS = 200
LARGEST_MULTIPLE = 10.0
LARGEST_RESIDUAL = 30.0
RECENT_ROWS, STALE_MULTIPLE = 64, 100.0

# One for each outcome, since sampling often depends on it.
TYPICAL_WEIGHT = record("rows mean size_biased recent_largest")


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
            each.mean = each.size_biased = math.exp(total / count)


@compiled_step
def _learn(own: Any, weight: float) -> None:
    own.rows += 1
    if weight != own.mean or weight != own.size_biased:
        step = 1 / (min(own.rows, MEMORY_ROWS) + 1)
        own.mean += step * (weight - own.mean)
        own.size_biased += step * (weight / own.mean) * (weight - own.size_biased)
    # After a burst of enormous weights, or a change of unit, an average would take too long to come down.
    own.recent_largest = max(own.recent_largest, weight)
    if int(own.rows) % RECENT_ROWS == 0:
        if own.size_biased > STALE_MULTIPLE * own.recent_largest:
            own.mean = own.size_biased = STALE_MULTIPLE * own.recent_largest
        own.recent_largest = 0.0


@compiled_step
def effective_weights(
    typical: Records, served: Floats, outcomes: Ints, weights: Floats, out: Floats, neutral: Floats
) -> None:
    """Write each row's effective weight to ``out``: exactly 1 where all weights are equal.

    ``neutral`` gets a weight with the same mean that does not depend on the outcome. Variances need it:
    weighed by ``out``, they would shrink just when lightly weighted outcomes happen to come in a run.
    """
    if typical[0].mean == 0:
        _begin(typical, weights)
    rows, width = served.shape
    for i in range(rows):
        if not weights[i] > 0:
            out[i] = neutral[i] = 0.0
            continue
        if width == 1:
            negative, positive = typical[0].size_biased, typical[1].size_biased
            usual = positive + served[i, 0] * (negative - positive)
            sampled = usual / negative / positive
        else:
            total = weighted = sampled = 0.0
            for k in range(width):
                share = served[i, k] * (1 - served[i, k]) ** 2 + 1e-30
                total += share
                weighted += share * typical[k].size_biased
                sampled += served[i, k] / typical[k].size_biased
            usual = weighted / total
        if outcomes[i] < 0:
            out[i] = neutral[i] = min(weights[i] / usual, LARGEST_MULTIPLE)
            continue
        own = typical[outcomes[i]]
        weight = min(weights[i], LARGEST_MULTIPLE * own.size_biased)
        surprise = abs(outcomes[i] - served[i, 0]) if width == 1 else 1 - served[i, outcomes[i]]
        out[i] = min(weight / usual, LARGEST_RESIDUAL / surprise)
        neutral[i] = out[i] / (own.size_biased * sampled)
        _learn(own, weight)
