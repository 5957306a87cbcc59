"""How far the errors in a file are from what chance gives, in standard errors."""

from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats
from calib_core.scores import chunks, to_logits
from calibwatch.files.audit.pairs import Pairs


class Evidence(NamedTuple):
    """Above 0, ``level`` says that the scores are too high, and ``spread`` that they are too extreme."""

    level: float
    spread: float


def weigh(pairs: Pairs) -> tuple[Evidence, dict[str, Evidence]]:
    """Score tests of the calibration intercept and slope, overall and in each segment."""
    groups = max(len(pairs.segment_names), 1)
    moments = np.zeros((3, 3, groups))
    for rows in chunks(len(pairs.outcomes)):
        scores, outcomes = pairs.channel(rows)
        weights = 1.0 if pairs.weights is None else pairs.weights[rows]
        segments = np.zeros(len(scores), np.intp) if pairs.segments is None else pairs.segments[rows]
        logits, errors = to_logits(scores), weights * (scores - outcomes)
        for sums, term in zip(moments, (errors, weights**2 * scores * (1 - scores), errors**2), strict=True):
            for power in range(3):
                sums[power] += np.bincount(segments, term, groups)
                term = term * logits
    by_segment = {name: _tests(moments[..., at]) for at, name in enumerate(pairs.segment_names)}
    return _tests(moments.sum(axis=-1)), by_segment


def _tests(moments: Floats) -> Evidence:
    """Of the variance that the scores imply and the one observed, the larger is used.

    That keeps a single surprise among rare events, or a few heavy weights, from passing for proof.
    """
    errors, implied, observed = moments
    centre = implied[1] / implied[0] if implied[0] else 0.0

    def standard_errors(constant: float, slope: float) -> float:
        squared = np.array([constant**2, 2 * constant * slope, slope**2])
        variance = max(implied @ squared, observed @ squared)
        rounding = 1e-9 * max(implied @ abs(squared), observed @ abs(squared))
        return (
            float((constant * errors[0] + slope * errors[1]) / variance**0.5) if variance > rounding else 0.0
        )

    return Evidence(standard_errors(1, 0), standard_errors(-centre, 1))
