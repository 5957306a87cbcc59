"""The latest predictions of a model version that has thresholds, whether or not they will get a label.

Pairs would not do: what lies above a threshold is often blocked, and so never labelled.
"""

from typing import Self

import msgspec
import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.calibrators import Calibrator
from calib_core.scores import LOGIT_LIMIT, decisive
from calibwatch.engine.segments import SegmentTable

# More make a small share steadier, and are written at every checkpoint.
ROWS_KEPT, VALUES_KEPT = 10_000, 100_000
_ROUNDING = 1e-5  # of a logit in 32 bits, which must not move a score that sits on a threshold


class Flips(msgspec.Struct, frozen=True):
    """How many of the latest ``predictions`` a map lifts to a threshold, and how many it drops below."""

    threshold: float
    up: int
    down: int
    predictions: int
    share: float


class Traffic(msgspec.Struct):
    """``served`` is NaN where the version was unknown. ``flips`` are by version, up to ``noted_version``."""

    logits: Records
    served: Floats
    weights: Records
    segments: Records
    flips: dict[int, list[Flips]]
    noted_version: int

    @classmethod
    def start(cls, width: int, version: int) -> Self:
        logits, segments = np.zeros((0, width), "f4"), np.zeros((0, 0), np.uint16)
        return cls(logits, np.zeros(0), np.zeros(0, "f4"), segments, {}, version)

    @property
    def capacity(self) -> int:
        return min(ROWS_KEPT, VALUES_KEPT // int(self.logits.shape[1]))

    def add(self, logits: Floats, served: Floats, weights: Floats, segments: Records) -> None:
        """``served`` has a column for each class, or one."""
        if more := segments.shape[1] - self.segments.shape[1]:
            self.segments = np.pad(self.segments, ((0, 0), (0, more)))
        kept = slice(max(len(self.served) + len(served) - self.capacity, 0), None)
        bounded = logits.reshape(served.shape).clip(-LOGIT_LIMIT, LOGIT_LIMIT)
        self.logits = np.concatenate((self.logits[kept], bounded), dtype="f4")
        self.served = np.concatenate((self.served[kept], decisive(served)))
        self.weights = np.concatenate((self.weights[kept], weights), dtype="f4")
        self.segments = np.concatenate((self.segments[kept], segments))

    def share_above(self, threshold: float) -> float | None:
        """Of what was served, by weight."""
        total = self.weights.sum(where=~np.isnan(self.served), dtype=float)
        return float(self.weights.sum(where=self.served >= threshold, dtype=float) / total) if total else None

    def flipped(
        self, old: Calibrator, new: Calibrator, thresholds: tuple[float, ...], table: SegmentTable
    ) -> list[Flips]:
        if not len(self.served):
            return []
        before, after = self._served_by(old, table), self._served_by(new, table)
        flips = []
        for threshold in thresholds:
            edge = threshold - _ROUNDING * threshold * (1 - threshold)
            was, now = before >= edge, after >= edge
            share = self.weights.sum(where=was != now, dtype=float) / self.weights.sum(dtype=float)
            flips.append(
                Flips(threshold, int((now > was).sum()), int((now < was).sum()), len(now), float(share))
            )
        return flips

    def forget_segments(self, numbers: list[int]) -> None:
        self.segments[np.isin(self.segments, numbers)] = 0

    def _served_by(self, calibrator: Calibrator, table: SegmentTable) -> Floats:
        served = calibrator.apply_logits(self.logits[:, 0] if self.logits.shape[1] == 1 else self.logits)
        return decisive(table.shifted(served, calibrator.offsets, self.segments))
