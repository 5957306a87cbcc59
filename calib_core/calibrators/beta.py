"""Beta calibration (Kull, Silva Filho and Flach, 2017)."""

from math import log
from typing import Self

import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator, clip_one, serve_one
from calib_core.calibrators.parameters import number
from calib_core.calibrators.sample import Sample
from calib_core.logistic import NoFitError, fit_logistic
from calib_core.scores import to_probabilities


class Beta(Calibrator):
    """expit(a * ln p - b * ln(1 - p) + c): Platt's map with a slope for each tail, neither negative."""

    method = "beta"
    param_names = ("a", "b", "c")
    classes = 1
    a: float
    b: float
    c: float

    def __init__(self, a: float, b: float, c: float) -> None:
        self._set(a=number("a", a, least=0), b=number("b", b, least=0), c=number("c", c))
        self._set(keeps_ranking=self.a + self.b > 0)

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        sample.require(cls.method, binary=True)
        tails, targets = _tails(sample.logits), sample.targets()
        slopes, intercept = fit_logistic(tails, targets, sample.weights)
        if min(slopes) < 0:  # Then the best rising map has that slope at 0.
            kept = int(slopes[1] > slopes[0])
            slopes = [0.0, 0.0]
            (slopes[kept],), intercept = fit_logistic([tails[kept]], targets, sample.weights)
        if max(slopes) <= 0:
            raise NoFitError("no beta map fits: the best one would reverse or flatten the ranking")
        return cls(slopes[0], slopes[1], intercept)

    def transform(self, logits: Floats) -> Floats:
        low, high = _tails(logits)
        return to_probabilities(self.a * low + self.b * high + self.c)

    def apply_one(self, score: float) -> float:
        score = clip_one(score)
        return serve_one(self.a * log(score) - self.b * log(1.0 - score) + self.c)


def _tails(logits: Floats) -> tuple[Floats, Floats]:
    """ln p and -ln(1 - p)"""
    shared = np.log1p(np.exp(-np.abs(logits)))
    return np.minimum(logits, 0) - shared, np.maximum(logits, 0) + shared
