"""Vector scaling (Guo and others, 2017)."""

from typing import Self

from numpy.typing import ArrayLike

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.parameters import MAX_CLASSES, numbers
from calib_core.calibrators.sample import Sample
from calib_core.calibrators.softmax import fit_softmax
from calib_core.scores import row_probabilities, to_probabilities


class Vector(Calibrator):
    """softmax(scale * ln p + bias), with a scale and a bias for each class."""

    method = "vector"
    param_names = ("scale", "bias")
    needs_columns = True
    scale: Floats
    bias: Floats

    def __init__(self, scale: ArrayLike, bias: ArrayLike) -> None:
        scales = numbers("scale", scale, 2, MAX_CLASSES)
        self._set(scale=scales, bias=numbers("bias", bias, len(scales), len(scales)))
        self._set(classes=len(scales), keeps_ranking=bool(scales.min() > 0))

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        sample.require(cls.method, binary=False)
        scale, bias = fit_softmax(sample, full=False)
        return cls(scale[:, 0], bias)

    def transform(self, logits: Floats) -> Floats:
        return to_probabilities(logits * self.scale + self.bias)

    def transform_row(self, logits: Floats) -> Floats:
        return row_probabilities(logits * self.scale + self.bias)
