"""Turns the caller's weights into shares of one observation.

A row that stands for a hundred dropped negatives is still one draw. Dividing by the weight that
such a row typically has leaves every weighted residual with mean zero, and gives it the variance
that an unweighted row would have.
"""

import math

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled
from calib_core.watch.step import record

MEMORY_ROWS = 200
LARGEST_MULTIPLE = 10.0

# One for each outcome, since sampling often depends on it.
TYPICAL_WEIGHT = record("rows mean size_biased")


@compiled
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


@compiled
def effective_weights(typical: Records, served: Floats, outcomes: Ints, weights: Floats, out: Floats) -> None:
    """Write each row's effective weight to ``out``: exactly 1 where all weights are equal."""
    if typical[0].mean == 0:
        _begin(typical, weights)
    rows, width = served.shape
    for i in range(rows):
        if not weights[i] > 0:
            out[i] = 0.0
            continue
        if width == 1:
            usual = typical[1].size_biased + served[i, 0] * (typical[0].size_biased - typical[1].size_biased)
        else:
            total = weighted = 0.0
            for k in range(width):
                share = served[i, k] * (1 - served[i, k]) ** 2 + 1e-30
                total += share
                weighted += share * typical[k].size_biased
            usual = weighted / total
        if outcomes[i] < 0:
            out[i] = min(weights[i] / usual, LARGEST_MULTIPLE)
            continue
        own = typical[outcomes[i]]
        weight = min(weights[i], LARGEST_MULTIPLE * own.size_biased)
        out[i] = weight / usual
        own.rows = min(own.rows + 1, MEMORY_ROWS)
        if weight != own.mean or weight != own.size_biased:
            step = 1 / (own.rows + 1)
            own.mean += step * (weight - own.mean)
            own.size_biased += step * (weight / own.mean) * (weight - own.size_biased)
