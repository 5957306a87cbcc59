"""Platt scaling (1999), on the logit."""

from math import log
from typing import Self

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator, clip_one, serve_one
from calib_core.calibrators.parameters import number
from calib_core.calibrators.sample import Sample
from calib_core.logistic import fit_logistic
from calib_core.scores import to_probabilities


class Platt(Calibrator):
    """expit(a * logit + b)"""

    method = "platt"
    param_names = ("a", "b")
    classes = 1
    a: float
    b: float

    def __init__(self, a: float, b: float) -> None:
        self._set(a=number("a", a), b=number("b", b), keeps_ranking=number("a", a) > 0)

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        sample.require(cls.method, binary=True)
        (slope,), intercept = fit_logistic([sample.logits], sample.targets(), sample.weights)
        return cls(slope, intercept)

    def transform(self, logits: Floats) -> Floats:
        return to_probabilities(self.a * logits + self.b)

    def apply_one(self, score: float) -> float:
        score = clip_one(score)
        return serve_one(self.a * log(score / (1.0 - score)) + self.b)
