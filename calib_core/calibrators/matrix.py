"""Dirichlet calibration (Kull and others, 2019): matrix scaling of the log-probabilities."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.parameters import frozen, listed, numbers
from calib_core.calibrators.sample import Sample
from calib_core.calibrators.softmax import fit_softmax
from calib_core.scores import EPSILON_LOGIT, row_probabilities, to_probabilities

MAX_MATRIX_CLASSES = 100


class Matrix(Calibrator):
    """softmax(matrix @ ln p + bias), with p at least EPSILON so that a masked class cannot swamp the rest."""

    method = "matrix"
    param_names = ("matrix", "bias")
    needs_columns = True
    matrix: Floats
    bias: Floats

    def __init__(self, matrix: ArrayLike, bias: ArrayLike) -> None:
        rows = listed("matrix", matrix, 2, MAX_MATRIX_CLASSES)
        count = len(rows)
        square = frozen(np.array([numbers("a row of matrix", row, count, count) for row in rows]))
        self._set(matrix=square, bias=numbers("bias", bias, count, count), classes=count)
        # Adding one number to a whole column changes nothing, so the diagonal is judged against its column.
        self._set(keeps_ranking=bool((square.diagonal() > square.mean(axis=0)).all()))

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        sample.require(cls.method, binary=False)
        if sample.width > MAX_MATRIX_CLASSES:
            raise ValueError(
                f"matrix fits up to {MAX_MATRIX_CLASSES} classes, not {sample.width}: use vector"
            )
        return cls(*fit_softmax(replace(sample, logits=_floored(sample.logits)), full=True))

    def transform(self, logits: Floats) -> Floats:
        return to_probabilities((self.matrix @ _floored(logits).T).T + self.bias)

    def transform_row(self, logits: Floats) -> Floats:
        return row_probabilities(self.matrix @ _floored(logits) + self.bias)


def _floored(log_probabilities: Floats) -> Floats:
    return np.maximum(log_probabilities, -EPSILON_LOGIT)
