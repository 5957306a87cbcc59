"""The map that changes nothing."""

from typing import Self

from numpy.typing import ArrayLike

from calib_core.arrays import Floats
from calib_core.calibrators.base import Calibrator, clip_one
from calib_core.calibrators.sample import Sample
from calib_core.scores import checked_scores, clipped, row_probabilities, sound_row_total, to_probabilities
from calib_core.segments import Segments


class Identity(Calibrator):
    """Serves each score as it came, but for an exact 0 or 1."""

    method = "identity"
    param_names = ()

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        return cls()

    def transform(self, logits: Floats) -> Floats:
        return to_probabilities(logits)

    def transform_row(self, logits: Floats) -> Floats:
        return row_probabilities(logits)

    def apply(self, scores: ArrayLike, segments: Segments = None) -> Floats:
        """Not through the logit, whose rounding would move a score off a bin's edge."""
        return self._by_segment(clipped(checked_scores(scores)), segments)

    def apply_one(self, score: float) -> float:
        return clip_one(score)

    def apply_row(self, scores: Floats) -> Floats:
        return clipped(scores) if sound_row_total(scores) else super().apply_row(scores)
