"""Scores that are the probability of whichever label was predicted, taken for that of the positive class."""

import warnings

import numpy as np

from calib_core.rows import Rows

FEWEST_SCORES = 20
# Such scores are far too high. Less also names a top-label model that is merely over-confident.
_FAR_TOO_HIGH, _STANDARD_ERRORS = 0.1, 3
_LEAST_SPREAD = 0.01  # a constant score is of no label
DOUBT = (
    "No score is below 0.5, and they are far too high. If each is the probability of the predicted label, "
    "give the positive class's instead: 1 - score where the other label was predicted. No map can mend that."
)


class PredictedLabelWarning(UserWarning):
    """The scores may be of the predicted label."""


def may_be_of_predicted_label(count: float, lowest: float, mean_score: float, rate: float | None) -> bool:
    """`rate` is None where the outcomes are not known."""
    if count < FEWEST_SCORES or not 0.5 <= lowest < mean_score - _LEAST_SPREAD:
        return False
    by_chance = _STANDARD_ERRORS * (max(mean_score * (1 - mean_score), 0) / count) ** 0.5
    return rate is None or mean_score - rate > max(_FAR_TOO_HIGH, by_chance)


def warn_if_of_predicted_label(rows: Rows, stacklevel: int) -> None:
    if rows.width > 1 or rows.are_logits or (lowest := rows.values.min(initial=1)) < 0.5:
        return
    if not len(rows := rows.usable()):
        return
    score, rate = (float(np.average(each, weights=rows.weights)) for each in (rows.values, rows.outcomes))
    if may_be_of_predicted_label(len(rows), lowest, score, rate):
        warnings.warn(DOUBT, PredictedLabelWarning, stacklevel + 1)
