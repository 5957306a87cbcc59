"""The early warning that needs no label."""

from typing import Self

import msgspec

from calib_core.arrays import Floats
from calib_core.calibrators import Calibrator


class ScoreWatch(msgspec.Struct):
    width: int
    shifted_at: float | None = None

    @classmethod
    def start(cls, width: int) -> Self:
        return cls(width)

    def observe(self, logits: Floats, predicted_at: Floats) -> None:
        """Take in every prediction, labelled or not."""

    def expected_brier(self, calibrator: Calibrator) -> float | None:
        return None
