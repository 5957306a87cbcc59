"""How far a model's level moves of its own accord. Where it wanders, a change need not last."""

import math

import numpy as np

from calib_core.nowcast.triangle import BLOCKS_A_HORIZON, TINY, Triangle, chain_ladder

MOST_SET_ASIDE = 4  # differences: those that one earlier step or one ring makes


def swing_before(triangle: Triangle, cohorts: int) -> float | None:
    """The usual deviation on the logit between nearby blocks of older cohorts, beyond chance.

    None where there are too few to tell.
    """
    shares = chain_ladder(triangle.positives)
    ages, size = len(shares), math.ceil(len(shares) / BLOCKS_A_HORIZON)
    columns = triangle.positives.sum(axis=1), triangle.scores, triangle.weights.sum(axis=1)
    rows = (np.column_stack(columns)[:ages] * np.column_stack([np.ones(ages), shares, shares]))[cohorts:]
    recent = np.add.reduceat(rows, np.arange(0, len(rows), size)) if len(rows) else rows
    blocks = np.vstack([recent, triangle.past])
    seen, expected, weight = blocks[blocks[:, 1] > TINY].T
    if len(seen) < 3:
        return None
    rate, forecast = ((np.clip(each, 0, weight) + 0.5) / (weight + 1) for each in (seen, expected))
    errors = np.log(rate / (1 - rate) * (1 - forecast) / forecast)
    noise = 1 / ((weight + 1) * rate * (1 - rate))
    excess = np.concatenate([(errors[n:] - errors[:-n]) ** 2 - noise[n:] - noise[:-n] for n in (1, 2)])
    kept = np.sort(excess)[: len(excess) - min(len(excess) // 4, MOST_SET_ASIDE)]
    return math.sqrt(max(float(kept.mean()) / 2, 0))
