"""How far the errors in a file are from what chance gives, in standard errors."""

from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats
from calib_core.scores import CERTAIN_LOGIT, chunks, to_logits
from calibwatch.files.audit.pairs import Pairs


class Evidence(NamedTuple):
    """Above 0, ``level`` says that the scores are too high, and ``spread`` that they are too extreme."""

    level: float
    spread: float


def weigh(pairs: Pairs) -> tuple[Evidence, dict[str, Evidence]]:
    """Score tests of the calibration intercept and slope, overall and in each segment."""
    groups = max(len(pairs.segment_names), 1)
    moments = np.zeros((3, 4, groups))
    for rows in chunks(len(pairs.outcomes)):
        scores, outcomes = pairs.channel(rows)
        weights = 1.0 if pairs.weights is None else pairs.weights[rows]
        segments = np.zeros(len(scores), np.intp) if pairs.segments is None else pairs.segments[rows]
        logits, errors = to_logits(scores), weights * (scores - outcomes)
        # Certain scores are counted apart, so they bear on the level alone.
        unsure = np.abs(logits) < CERTAIN_LOGIT
        for sums, term in zip(moments, (errors, weights**2 * scores * (1 - scores), errors**2), strict=True):
            sums[3] += np.bincount(segments, term, groups)
            term = term * unsure
            for power in range(3):
                sums[power] += np.bincount(segments, term, groups)
                term = term * logits
    by_segment = {name: _tests(moments[..., at]) for at, name in enumerate(pairs.segment_names)}
    return _tests(moments.sum(axis=-1)), by_segment


def _tests(moments: Floats) -> Evidence:
    """Of the variance that the scores imply and the one observed, the larger is used.

    That keeps a single surprise among rare events, or a few heavy weights, from passing for proof.
    """
    centre = moments[1, 1] / moments[1, 0] if moments[1, 0] else 0.0

    def standard_errors(error: float, squared: Floats) -> float:
        variance, rounding = (moments[1:] @ squared).max(), 1e-9 * (moments[1:] @ abs(squared)).max()
        return float(error / variance**0.5) if variance > rounding else 0.0

    return Evidence(
        standard_errors(moments[0, 3], np.array([0.0, 0, 0, 1])),
        standard_errors(moments[0, 1] - centre * moments[0, 0], np.array([centre**2, -2 * centre, 1, 0])),
    )
