"""How far a model's level moves of its own accord. Where it wanders, a change need not last."""

import math

import numpy as np

from calib_core.arrays import Floats
from calib_core.nowcast.triangle import BLOCKS_A_HORIZON, TINY, Triangle, chain_ladder

# On the logit. A model that swings more is not refitted early; a higher limit bets on more passing changes.
STEADY_SWING = 0.1
MOST_SET_ASIDE = 4  # the differences that one earlier step or one ring makes; more would hide real swings


def swing_around(triangle: Triangle, cohorts: int) -> float | None:
    """The usual deviation on the logit between nearby blocks, beyond chance and the change in question.

    None where there are too few blocks before the change to tell.
    """
    rows = _so_far(triangle)
    size = math.ceil(len(rows) / BLOCKS_A_HORIZON)
    before = _differences(np.vstack([_blocks(rows[cohorts:], size), triangle.past]))
    if before.shape[1] < 3:
        return None
    return _swing(*np.hstack([before, _differences(_blocks(rows[:cohorts], size))]))


def swing_between_cohorts(triangle: Triangle) -> float:
    """The same from one cohort to the next, as where positives come in rings. 0 for a steady model."""
    squares, noise = _differences(_so_far(triangle))
    swing = _swing(squares, noise) if len(squares) else 0.0
    return swing * (swing > STEADY_SWING)


def _so_far(triangle: Triangle) -> Floats:
    """Each cohort's positives, and the share of its scores and weight that they are due from."""
    shares = chain_ladder(triangle.positives)
    ages = len(shares)
    scores, weights = triangle.scores[:ages] * shares, triangle.weights[:ages].sum(axis=1) * shares
    return np.column_stack([triangle.positives[:ages].sum(axis=1), scores, weights])


def _swing(squares: Floats, noise: Floats) -> float:
    precision = (noise + 2 * STEADY_SWING**2) ** -2
    excess = precision * (squares - noise)
    kept = np.argsort(excess)[: len(excess) - min(len(excess) // 4, MOST_SET_ASIDE)]
    return math.sqrt(max(excess[kept].sum() / precision[kept].sum() / 2, 0))


def _blocks(rows: Floats, size: int) -> Floats:
    return np.add.reduceat(rows, np.arange(0, len(rows), size)) if len(rows) else rows


def _differences(blocks: Floats) -> Floats:
    """Between the errors of blocks one and two apart: their squares, and what chance makes of those."""
    seen, expected, weight = blocks[blocks[:, 1] > TINY].T
    rate, forecast = ((np.clip(each, 0, weight) + 0.5) / (weight + 1) for each in (seen, expected))
    errors = np.log(rate / (1 - rate) * (1 - forecast) / forecast)
    noise = 1 / ((weight + 1) * rate * (1 - rate))
    return np.hstack([[(errors[n:] - errors[:-n]) ** 2, noise[n:] + noise[:-n]] for n in (1, 2)])
