"""A sign that needs no label: have the scores themselves moved?

A shift is no fault, since scores can move and stay calibrated. It is only a reason to look, and
nothing is ever refitted because of it.
"""

from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.calibrators import Calibrator
from calib_core.scores import LOGIT_LIMIT, to_probabilities

# A block is this many sampled rows, one in every so many. The stride is odd, to suit alternating feeds.
BINARY_BLOCK, BINARY_STRIDE = 64, 3
CLASS_BLOCK, CLASS_STRIDE = 24, 11
MOST_BLOCKS, BLOCKS_AFTER_TRIM = 512, 64  # limits on what is stored, and fed again at a restart
WARNING_BLOCKS = 50  # how long a shift shows: longer is harder to miss, and hides the next
RECENT_ROWS, RECENT_SCORES = 2048, 16_384  # more steady the expected Brier score, and take memory
LARGEST_LOGIT = 12.0  # higher lets a few certain scores pass for a shift


class ScoreWatch(msgspec.Struct, dict=True):
    """river's ADWIN on two summaries of each block of predictions.

    The detectors cannot be stored, so the summaries are, and the detectors are fed them again.
    """

    width: int
    recent: Records
    recent_weights: Records
    sampled: Records
    summaries: list[tuple[float, float]] = []
    rows: int = 0
    warning_blocks: int = 0
    shifted_at: float | None = None

    @classmethod
    def start(cls, width: int) -> Self:
        empty = np.zeros(0 if width == 1 else (0, width), "f4")
        return cls(width, empty, np.zeros(0, "f4"), empty)

    def observe(self, logits: Floats, predicted_at: Floats, weights: Floats | float = 1.0) -> None:
        """Take in every prediction, labelled or not."""
        block, stride = (BINARY_BLOCK, BINARY_STRIDE) if self.width == 1 else (CLASS_BLOCK, CLASS_STRIDE)
        kept = max(min(RECENT_ROWS, RECENT_SCORES // self.width), block)
        self.recent = _joined(self.recent, logits[-kept:])[-kept:]
        weights = np.broadcast_to(weights, len(logits))[-kept:]
        self.recent_weights = np.concatenate((self.recent_weights, weights), dtype="f4")[-kept:]
        first, earlier = -self.rows % stride, len(self.sampled)
        self.rows += len(logits)
        self.sampled = _joined(self.sampled, logits[first::stride])
        whole = len(self.sampled) // block * block
        if whole:
            blocks, self.sampled = self.sampled[:whole], self.sampled[whole:].copy()
            ends = predicted_at[first::stride][block - 1 - earlier :: block].tolist()
            for summary, at in zip(self._summarise(blocks, block), ends, strict=True):
                self._add(summary, at)

    def expected_brier(self, calibrator: Calibrator) -> float | None:
        """The Brier score that the latest predictions will get, if the map is still right."""
        if not len(self.recent):
            return None
        served = calibrator.apply_logits(self.recent)
        weights = self.recent_weights.astype(np.float64)
        return float((weights @ (served * (1 - served))).sum() / weights.sum())

    def logit_gap(self, one: Calibrator, other: Calibrator) -> float:
        """About how far apart two maps are on the latest predictions."""
        if not len(self.recent):
            return 0.0
        p, q = one.apply_logits(self.recent), other.apply_logits(self.recent)
        return float(np.abs(p - q).sum() / ((p + q) * (2 - p - q) / 4).sum())

    def _summarise(self, rows: Records, block: int) -> list[tuple[float, float]]:
        """Level and spread; or confidence and the mix of top classes. Scaled to noise of about 1."""
        logits = rows.astype(np.float64)
        if self.width == 1:
            blocks = logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT).reshape(-1, block)
            first, second = blocks.mean(axis=1), blocks.std(axis=1)
        else:
            first = 8 * to_probabilities(logits).max(axis=1).reshape(-1, block).mean(axis=1)
            second = 4 / self.width * logits.argmax(axis=1).reshape(-1, block).mean(axis=1)
        return list(zip((first * block**0.5).tolist(), (second * block**0.5).tolist(), strict=True))

    @cached_property
    def _detectors(self) -> tuple[Any, Any]:
        from river.drift import ADWIN  # It takes a second to import.

        detectors = ADWIN(delta=1e-5, clock=4), ADWIN(delta=1e-5, clock=4)
        for summary in self.summaries:
            for detector, value in zip(detectors, summary, strict=True):
                detector.update(value)
        return detectors

    def _add(self, summary: tuple[float, float], at: float) -> None:
        first, second = self._detectors
        first.update(summary[0])
        second.update(summary[1])
        self.summaries.append(summary)
        if first.drift_detected or second.drift_detected:
            self.shifted_at = at if self.shifted_at is None else self.shifted_at
            self.warning_blocks = WARNING_BLOCKS
            self._begin_again([])
            return
        if len(self.summaries) >= MOST_BLOCKS:
            self._begin_again(self.summaries[-BLOCKS_AFTER_TRIM:])
        if self.warning_blocks:
            self.warning_blocks -= 1
            if not self.warning_blocks:
                self.shifted_at = None

    def _begin_again(self, summaries: list[tuple[float, float]]) -> None:
        self.summaries = summaries
        del self._detectors


def _joined(earlier: Records, later: Floats) -> Records:
    bounded = np.minimum(np.maximum(later, -LOGIT_LIMIT), LOGIT_LIMIT)
    return np.ascontiguousarray(np.concatenate((earlier, bounded), dtype="f4"))
