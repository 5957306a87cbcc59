"""The unit of work, a block of rows, and where the stream stands."""

import math
from typing import NamedTuple

from calib_core.arrays import Bools, Floats, Ints
from calib_core.compiled import compiled_step

# Longer blocks are cheaper, and shorter ones answer sooner.
BLOCK_ROWS = 32
# A probability this near 0 or 1 is certain: a sound model misses one such row in 10,000.
CERTAIN = 1e-4
CERTAIN_LOGIT = -math.log(CERTAIN)


class Clock:
    """``information`` is about the sum of p(1 - p): rows, counted by how much they can tell."""

    row: int
    at: float
    latest_at: float
    information: float


class Rows(NamedTuple):
    """Whole blocks of settled rows, with what the maps make of them. Scores are [row, width].

    ``unshifted`` is ``served`` without offsets, and ``anchored`` with only those that an operator gave.
    ``thinning`` weighs the rows so that their outcomes are as they would be without the latter.
    ``tested`` is what the drift test looks at: ``served``, except just after a refit that no alarm caused.
    ``shaped`` holds the logits that the candidates correct. ``predicted_until`` and ``known_until`` never
    fall. ``delivered_at`` is ``known_until`` where a delivery ends and minus infinity elsewhere, and goes on
    past the last block. ``likelihoods`` is [map, row]: see `refit.leads`.
    """

    logits: Floats
    served: Floats
    unshifted: Floats
    anchored: Floats
    thinning: Floats
    tested: Floats
    shaped: Floats
    outcomes: Ints
    weights: Floats
    predicted_at: Floats
    predicted_until: Floats
    known_until: Floats
    delivered_at: Floats
    segments: Ints
    timing: Ints
    may_be_biased: Bools
    likelihoods: Floats


@compiled_step
def likelihood(probabilities: Floats, row: int, outcome: int) -> float:
    """The probability that a row's outcome was given."""
    if probabilities.shape[1] > 1:
        return float(probabilities[row, outcome])
    return float(probabilities[row, 0] if outcome else 1 - probabilities[row, 0])
