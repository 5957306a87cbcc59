"""A binary map for each class, renormalised (Zadrozny and Elkan, 2002)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.composite import Composite, Fitter
from calib_core.calibrators.identity import Identity
from calib_core.calibrators.parameters import MAX_CLASSES
from calib_core.calibrators.sample import Sample
from calib_core.scores import EPSILON, EPSILON_LOGIT, clipped


class OneVsRest(Composite):
    """Each member's answer is clipped first, so a row that all of them send to 0 comes out uniform."""

    method = "one_vs_rest"
    most_maps = MAX_CLASSES
    needs_columns = True

    def __init__(self, maps: Sequence[Calibrator]) -> None:
        super().__init__(maps)
        if any(each.classes not in (None, 1) or isinstance(each, Composite) for each in maps):
            raise ValueError("each map of one_vs_rest must be a single binary map")
        self._set(classes=len(maps))

    @classmethod
    def fit_with(cls, sample: Sample, fit_member: Fitter) -> Self:
        """A class that never occurs keeps its scores."""
        sample.require(cls.method, binary=False)
        maps = []
        for index in range(sample.width):
            outcomes = (sample.outcomes == index).view(np.int8)
            logits = _against_the_rest(sample.logits[:, index])
            seen = outcomes.any()
            maps.append(fit_member(replace(sample, logits=logits, outcomes=outcomes)) if seen else Identity())
        return cls(maps)

    def transform(self, logits: Floats) -> Floats:
        columns = _against_the_rest(logits).T
        served = clipped(np.array([each.transform(z) for each, z in zip(self.maps, columns, strict=True)]))
        served /= served.sum(axis=0)
        return served.T


def _against_the_rest(log_probabilities: Floats) -> Floats:
    rest: Floats = np.log(np.maximum(-np.expm1(log_probabilities), EPSILON))
    own: Floats = log_probabilities.clip(-EPSILON_LOGIT, None)
    return own - rest
