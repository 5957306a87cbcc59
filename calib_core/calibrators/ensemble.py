"""The mean of maps that were each fitted with one fold left out, which steadies a fit on few rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator, clip_one
from calib_core.calibrators.composite import Composite, Fitter
from calib_core.calibrators.sample import FOLDS, Sample


class Ensemble(Composite):
    method = "ensemble"
    most_maps = 20

    def __init__(self, maps: Sequence[Calibrator]) -> None:
        super().__init__(maps)
        shapes = {each.classes for each in maps} - {None}
        if len(shapes) > 1:
            raise ValueError("the maps of an ensemble must all take the same number of classes")
        self._set(classes=shapes.pop() if shapes else None)

    @classmethod
    def fit_with(cls, sample: Sample, fit_member: Fitter) -> Self:
        folds = sample.folds()
        return cls([fit_member(sample[folds != fold]) for fold in range(FOLDS)])

    def transform(self, logits: Floats) -> Floats:
        return np.asarray(np.mean([each.transform(logits) for each in self.maps], axis=0))

    def apply_one(self, score: float) -> float:
        return clip_one(sum([each.apply_one(score) for each in self.maps]) / len(self.maps))
