"""Which of two models scores the same rows better.

Losses on different rows say mostly which rows were easier. On shared rows that cancels, row by row.
"""

from typing import Any

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.optional import scipy
from calib_core.rows import Rows
from calib_core.tally import log_losses, outcome_probability

CONFIDENCE = 0.99  # people look again and again during a rollout
# Until then, whichever model scores a rare event lower wins on nearly every row.
FEWEST_OF_OTHER_OUTCOMES = 30
# Fewer blocks allow for longer-lasting clusters, and widen every interval.
_BLOCKS = (10, 30, 100)


def compare(outcomes: Ints, a: Floats, b: Floats, weights: Floats | None = None) -> dict[str, Any]:
    """``a`` and ``b`` are probabilities for the same rows, in time order. The difference is b's less a's."""
    if not len(outcomes):
        return {"a": None, "b": None, "difference": None, "better": None}
    share = np.full(len(outcomes), 1 / len(outcomes)) if weights is None else weights / weights.sum()
    of_a, of_b = _losses(outcomes, a), _losses(outcomes, b)
    difference = {name: _interval(of_b[name] - of_a[name], share) for name in of_a}
    low, high, better = difference["log_loss"]["low"], difference["log_loss"]["high"], None
    if has_enough(outcomes) and low is not None and high is not None:
        better = "a" if low > 0 else "b" if high < 0 else None
    a_means, b_means = ({name: float(share @ each) for name, each in of.items()} for of in (of_a, of_b))
    return {"a": a_means, "b": b_means, "difference": difference, "better": better}


def has_enough(outcomes: Ints) -> bool:
    return bool(len(outcomes) - np.bincount(outcomes).max(initial=0) >= FEWEST_OF_OTHER_OUTCOMES)


def _losses(outcomes: Ints, probabilities: Floats) -> dict[str, Floats]:
    of_outcome = outcome_probability(Rows(probabilities, False, outcomes, None))
    brier = (1 - of_outcome) ** 2
    if probabilities.ndim > 1:
        brier += (probabilities**2).sum(axis=1) - of_outcome**2
    return {"log_loss": log_losses(of_outcome), "brier": brier}


def _interval(gaps: Floats, share: Floats) -> dict[str, float | None]:
    """The widest of the batch-means intervals, for single rows and for blocks of successive ones."""
    gaps = np.where(np.abs(gaps) < 1e-12, 0.0, gaps)  # one model, as scores and as logits
    mean, rows = float(share @ gaps), len(gaps)
    if rows < 2:
        return {"estimate": mean, "low": None, "high": None}
    deviations, margin = share * (gaps - mean), 0.0
    for blocks in {rows, *(min(each, rows) for each in _BLOCKS)}:
        sums = np.add.reduceat(deviations, np.arange(blocks) * rows // blocks)
        error = np.sqrt(sums @ sums * blocks / (blocks - 1))
        margin = max(margin, float(error * scipy.special.stdtrit(blocks - 1, (1 + CONFIDENCE) / 2)))
    return {"estimate": mean, "low": mean - margin, "high": mean + margin}
