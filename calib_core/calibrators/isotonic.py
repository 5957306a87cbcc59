"""Isotonic regression (Zadrozny and Elkan, 2002)."""

from bisect import bisect
from math import log
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator, clip_one
from calib_core.calibrators.parameters import MAX_NUMBERS, numbers
from calib_core.calibrators.sample import Sample
from calib_core.groups import Groups
from calib_core.rows import Rows


class Isotonic(Calibrator):
    """A rising line through knots, straight in the logit between them and level beyond them."""

    method = "isotonic"
    param_names = ("logits", "probabilities")
    classes = 1
    logits: Floats
    probabilities: Floats
    _as_lists: tuple[list[float], list[float]]

    def __init__(self, logits: ArrayLike, probabilities: ArrayLike) -> None:
        knots = numbers("logits", logits, 1, MAX_NUMBERS // 2)
        levels = numbers("probabilities", probabilities, len(knots), len(knots))
        if (knots[1:] <= knots[:-1]).any():
            raise ValueError("logits must rise strictly")
        if (levels[1:] < levels[:-1]).any() or levels[0] < 0 or levels[-1] > 1:
            raise ValueError("probabilities must be from 0 to 1, and never fall")
        self._set(logits=knots, probabilities=levels, keeps_ranking=bool(levels[-1] > levels[0]))
        self._set(_as_lists=(knots.tolist(), levels.tolist()))

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        sample.require("isotonic", binary=True)
        equal = sample.weights.min() == sample.weights.max()
        groups = Groups.of_rows(Rows(sample.logits, True, sample.outcomes, None if equal else sample.weights))
        starts, weight, rate = groups.isotonic_blocks()
        if sample.smoothing and len(rate) > 1:
            # A step of one class would promise certainty: give it half a row of the other.
            half_row = 0.5 / (weight * weight / np.add.reduceat(groups.weight_sq, starts) + 1)
            if rate[0] == 0:
                rate[0] = min(half_row[0], rate[1])
            if rate[-1] == 1:
                rate[-1] = max(1 - half_row[-1], rate[-2])
        ends = np.append(starts[1:], len(groups)) - 1
        knots, first = np.unique(np.column_stack([starts, ends]), return_index=True)
        return cls(groups.values[knots], rate[first // 2])

    def transform(self, logits: Floats) -> Floats:
        """By the fraction of the way between two knots: np.interp's slope overflows if they are close."""
        knots, levels = self.logits, self.probabilities
        if len(knots) == 1:
            return np.full(len(logits), levels[0])
        inside = logits.clip(knots[0], knots[-1])
        left = knots[1:-1].searchsorted(inside, side="right")
        fraction = (inside - knots[left]) / np.diff(knots)[left]
        line: Floats = levels[left] + fraction * np.diff(levels)[left]
        return line.clip(None, levels[1:][left])

    def apply_one(self, score: float) -> float:
        knots, levels = self._as_lists
        score = clip_one(score)
        logit = log(score / (1.0 - score))
        right = bisect(knots, logit)
        if not 0 < right < len(knots):
            return clip_one(levels[-1 if right else 0])
        fraction = (logit - knots[right - 1]) / (knots[right] - knots[right - 1])
        return clip_one(
            min(levels[right - 1] + fraction * (levels[right] - levels[right - 1]), levels[right])
        )
