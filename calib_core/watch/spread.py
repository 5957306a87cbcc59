"""A running centre and spread that a wild value hardly moves, so logits may have any scale."""

import math

from calib_core.arrays import Floats
from calib_core.compiled import compiled_stage, compiled_step

# A longer memory is steadier, and slower to follow scores that move.
MEMORY_BLOCKS = 32
# In widths. Less would bend the tails of usual scores, and more lets a wild one pull.
REACH = 5.0
# Values that span this little of the usual width are on a new scale.
SHRUNKEN = 1e-3


class Spread:
    weight: float
    centre: float
    width: float


@compiled_step
def within_reach(spread: Spread, value: float) -> float:
    reach = REACH * spread.width
    clipped: float = min(max(value, spread.centre - reach), spread.centre + reach)
    return clipped


@compiled_stage
def update_spread(spread: Spread, values: Floats, weights: Floats) -> None:
    extent = 0.0
    for value in values:
        extent = max(extent, abs(value - values[0]))
    if spread.weight == 0 or 0 < extent < SHRUNKEN * spread.width:
        spread.weight = 0.0
        # Begin at the value nearest to all the others. Square roots keep a wild one from counting much.
        least = math.inf
        for value in values:
            distance = 0.0
            for other in values:
                distance += math.sqrt(abs(other - value))
            if distance < least:
                least, spread.centre = distance, value
        spread.width = max((least / len(values)) ** 2, 1e-6)
    total = spread.weight * (1 - 1 / MEMORY_BLOCKS)
    first, second = 0.0, total * spread.width**2
    for i in range(len(values)):
        deviation = within_reach(spread, values[i]) - spread.centre
        total += weights[i]
        first += weights[i] * deviation
        second += weights[i] * deviation**2
    if total > 1e-100:
        spread.weight = total
        spread.centre += first / total
        variance = max(second / total - (first / total) ** 2, 0.0)
        spread.width = max(math.sqrt(variance), 1e-3 * abs(spread.centre), 1e-6)
