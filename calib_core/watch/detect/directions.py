"""The ways in which a map can be wrong, and what each row says about them.

A direction is a shape ``d`` for the error on the logit. A row's residual along it is
``d * (outcome - served)``, which has mean zero while the map is right. Each row yields six terms a
direction, which the detector only has to add up:

- ``UP``, ``DOWN``: the residual and its negative. Where the label is missing, each takes the value
  least favourable to an alarm.
- ``UP_SQUARE``, ``DOWN_SQUARE``: their squares.
- ``VARIANCE``: the residual's variance if the map is right.
- ``SLACK``: the most that its mean can be, for each unit of tolerance.
"""

import math

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.compiled import compiled_stage
from calib_core.watch.blocks import CERTAIN
from calib_core.watch.spread import Spread, update_spread
from calib_core.watch.weights import Weights

UP, DOWN, UP_SQUARE, DOWN_SQUARE, VARIANCE, SLACK = range(6)
TERMS = 6

# Two classes: level, slope, the two diagonals between them, temperature, then bands of the score.
# K classes: the top label's confidence, temperature, then each class.
BROAD_BINARY, BANDS, BROAD_CLASSES = 5, 7, 2
MOST_CLASSES_A_SEGMENT = 16  # a limit on time and memory

# Parts of the budget for the small, middle and large stake. The tolerance does most to quieten the small
# one, so it can have most. A band holds few rows, so only a large error shows there.
LEVEL, SLOPE, DIAGONAL, BAND = (330, 140, 40), (60, 25, 3), (8, 4, 1), (0.5, 3, 3)

# In widths. A longer lever sees errors of slope sooner, and lets outlying scores count for more.
LONGEST_LEVER = 2.5
# Less makes a handful of wild rows harmless, and is slower to see a model that is certain too often.
CERTAIN_AND_WRONG_SHARE = 0.25


def direction_count(width: int) -> int:
    return BROAD_BINARY + BANDS if width == 1 else BROAD_CLASSES + width


def segment_direction_count(width: int) -> int:
    """Segments are many, so each is tested along the leading directions only."""
    return direction_count(width) if 1 < width <= MOST_CLASSES_A_SEGMENT else 2


def prior(width: int, count: int) -> Floats:
    """How the false-alarm budget is shared among the first ``used`` directions, and their stakes."""
    if width == 1:
        shares = np.array([LEVEL, SLOPE, DIAGONAL, DIAGONAL, SLOPE] + [BAND] * BANDS)
    else:
        shares = np.outer([0.1, 0.45] + [0.45 / width] * width, LEVEL)
    leading: Floats = shares[:count] / shares[:count].sum()
    return leading


def describe(width: int, direction: int, side: int) -> tuple[str, int | None]:
    """A name for the error, and the class that carries it."""
    level = "too_low" if side == UP else "too_high"
    if width > 1 and direction >= BROAD_CLASSES:
        return level, direction - BROAD_CLASSES
    if width > 1 or direction in (1, 4):
        return "underconfident" if side == UP else "overconfident", None
    return level, None


@compiled_stage
def binary_terms(
    spread: Spread,
    logits: Floats,
    served: Floats,
    outcomes: Ints,
    given: Weights,
    certain_misses_recur: bool,
    terms: Floats,
    room: Floats,
) -> None:
    """While ``certain_misses_recur``, rows served as certain count in full, and are the outer bands."""
    rows, weights, neutral = len(outcomes), given.effective, given.neutral
    values, information, shape = room[0, :rows], room[1, :rows], room[2, : BROAD_BINARY + BANDS]
    for i in range(rows):
        values[i] = logits[i, 0]
        information[i] = neutral[i] * (served[i, 0] * (1 - served[i, 0]) + CERTAIN)
    update_spread(spread, values, information)
    size = math.sqrt(spread.centre**2 + spread.width**2)
    for i in range(rows):
        standard = min(max((values[i] - spread.centre) / spread.width, -LONGEST_LEVER), LONGEST_LEVER)
        shape[0] = 1.0
        shape[1] = standard
        shape[2] = (1 + standard) * math.sqrt(0.5)
        shape[3] = (1 - standard) * math.sqrt(0.5)
        shape[4] = (spread.centre + standard * spread.width) / size
        for band in range(BANDS):
            shape[BROAD_BINARY + band] = abs(standard - (band - BANDS // 2) / 2) < 0.5

        p, weight = served[i, 0], weights[i]
        variance = neutral[i] * p * (1 - p)
        if certain_misses_recur:
            shape[BROAD_BINARY], shape[-1] = p < CERTAIN, p > 1 - CERTAIN
        elif outcomes[i] >= 0 and abs(outcomes[i] - p) > 1 - CERTAIN:
            weight *= CERTAIN_AND_WRONG_SHARE
        least = weight * ((outcomes[i] == 1) - p)
        most = weight * ((outcomes[i] != 0) - p)
        for j in range(BROAD_BINARY + BANDS):
            d = shape[j]
            up, down = min(d * least, d * most), -max(d * least, d * most)
            terms[i, UP, j], terms[i, UP_SQUARE, j] = up, up * up
            terms[i, DOWN, j], terms[i, DOWN_SQUARE, j] = down, down * down
            terms[i, VARIANCE, j] = variance * d * d
            terms[i, SLACK, j] = variance * ((d * d + 1) / 2 if j < BROAD_BINARY else d)


@compiled_stage
def class_terms(
    spread: Spread, served: Floats, outcomes: Ints, given: Weights, terms: Floats, room: Floats
) -> None:
    rows, width = served.shape
    weights, neutral = given.effective, given.neutral
    scales, information, logs = room[0, :rows], room[1, :rows], room[2]
    for i in range(rows):
        top, mean, square, lowest = 0, 0.0, 0.0, 0.0
        for k in range(width):
            top = k if served[i, k] > served[i, top] else top
            logs[k] = math.log(max(served[i, k], 1e-6))
            lowest = min(lowest, logs[k])
            mean += served[i, k] * logs[k]
            square += served[i, k] * logs[k] ** 2

        outcome, weight = outcomes[i], weights[i]
        if outcome >= 0 and served[i, outcome] < CERTAIN:
            weight *= CERTAIN_AND_WRONG_SHARE
        for k in range(width):
            p, j = served[i, k], BROAD_CLASSES + k
            terms[i, UP, j] = weight * ((outcome == k) - p)
            terms[i, DOWN, j] = weight * (p - (outcome == k or outcome < 0))
            terms[i, VARIANCE, j] = terms[i, SLACK, j] = neutral[i] * p * (1 - p)
        for term in range(TERMS):
            terms[i, term, 0] = terms[i, term, BROAD_CLASSES + top]
        terms[i, UP, 1] = weight * ((lowest if outcome < 0 else logs[outcome]) - mean)
        terms[i, DOWN, 1] = weight * (mean - logs[top if outcome < 0 else outcome])
        terms[i, VARIANCE, 1] = neutral[i] * max(square - mean**2, 0.0)
        information[i] = terms[i, VARIANCE, 0]
        scales[i] = math.sqrt(terms[i, VARIANCE, 1] / (information[i] + 1e-12))

    # Temperature is scaled to carry as much information as the top label does.
    update_spread(spread, scales, information)
    size = max(math.sqrt(spread.centre**2 + spread.width**2), 1.0)
    for i in range(rows):
        terms[i, UP, 1] /= size
        terms[i, DOWN, 1] /= size
        terms[i, VARIANCE, 1] /= size**2
        terms[i, SLACK, 1] = (terms[i, VARIANCE, 1] + terms[i, VARIANCE, 0]) / 2
        for j in range(BROAD_CLASSES + width):
            terms[i, UP_SQUARE, j] = terms[i, UP, j] ** 2
            terms[i, DOWN_SQUARE, j] = terms[i, DOWN, j] ** 2
