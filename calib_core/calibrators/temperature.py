"""Temperature scaling (Guo and others, 2017)."""

from math import log
from typing import Self

import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator, clip_one, serve_one
from calib_core.calibrators.parameters import PARAMETER_LIMIT, number
from calib_core.calibrators.sample import Sample
from calib_core.logistic import Evaluation, NoFitError, ReversedFitError, fit_logistic, minimise
from calib_core.scores import chunks, row_probabilities, to_probabilities


class Temperature(Calibrator):
    """Divides the logits by one positive number, so the top class never changes."""

    method = "temperature"
    param_names = ("temperature",)
    temperature: float

    def __init__(self, temperature: float) -> None:
        self._set(temperature=number("temperature", temperature, least=1 / PARAMETER_LIMIT))

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        slope = _binary_slope(sample) if sample.width == 1 else softmax_slope(sample)
        if slope < 1 / PARAMETER_LIMIT:
            raise ReversedFitError("no temperature fits: the best map would reverse or flatten the ranking")
        return cls(1 / slope)

    def transform(self, logits: Floats) -> Floats:
        return to_probabilities(logits / self.temperature)

    def transform_row(self, logits: Floats) -> Floats:
        return row_probabilities(logits / self.temperature)

    def apply_one(self, score: float) -> float:
        score = clip_one(score)
        return serve_one(log(score / (1.0 - score)) / self.temperature)


def _refuse_if_never_wrong(ever_wrong: np.bool_) -> None:
    if not ever_wrong:
        raise NoFitError("no temperature fits: the top class is right in every row, so the best one is 0")


def _binary_slope(sample: Sample) -> float:
    margins = sample.logits * (2 * sample.outcomes - 1)
    _refuse_if_never_wrong(margins.min() < 0)
    if margins @ sample.weights <= 0:
        return 0.0
    return fit_logistic([margins], sample.weights, sample.weights, intercept=False)[0][0]


def softmax_slope(sample: Sample) -> float:
    """1 / temperature, in which the loss is convex."""
    top = sample.logits.max(axis=1)
    shortfall = top - sample.logits[np.arange(len(sample)), sample.outcomes]
    _refuse_if_never_wrong(shortfall.max() > 0)

    def evaluate(point: Floats, stride: int) -> Evaluation:
        slope = point[0]
        if slope < 0:
            return np.inf, point, point
        logits, tops, weights = sample.logits[::stride], top[::stride], sample.weights[::stride]
        gradient = weights @ shortfall[::stride]
        loss, curvature = slope * gradient, 0.0
        for chunk in chunks(len(weights), sample.width):
            shifted = logits[chunk] - tops[chunk, None]
            powers = np.exp(slope * shifted)
            total = powers.sum(axis=1)
            powers *= shifted
            mean = powers.sum(axis=1) / total
            powers *= shifted
            loss += weights[chunk] @ np.log(total)
            gradient += weights[chunk] @ mean
            curvature += weights[chunk] @ (powers.sum(axis=1) / total - mean * mean)
        weight = weights.sum()
        return loss / weight, np.array([gradient / weight]), np.array([[curvature / weight]])

    if sample.weights @ (top - shortfall - sample.logits.mean(axis=1)) <= 0:
        return 0.0
    return float(minimise(evaluate, [np.ones(1), np.zeros(1)], len(sample))[0])
