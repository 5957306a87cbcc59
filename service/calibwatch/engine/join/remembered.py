"""Rows of a ledger, with the columns that go with them."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records, concatenated
from calibwatch.engine.join.layout import BASE_SERVED
from calibwatch.engine.join.sampling import LEVELS_A_DOUBLING


class Remembered(msgspec.Struct):
    """``weights`` is empty until one differs from 1, ``amounts`` until one is given, and ``segments`` has no
    column until one is used.
    """

    rows: Records
    values: Floats
    weights: Floats
    segments: Records
    amounts: Floats = msgspec.field(default_factory=lambda: np.empty(0))

    def arrays(self) -> list[Records]:
        return [self.rows, self.values, self.segments, *filter(len, (self.weights, self.amounts))]

    def row_bytes(self) -> int:
        return sum(array.itemsize * math.prod(array.shape[1:]) for array in self.arrays())

    def take(self, places: Ints) -> "Remembered":
        weights = self.weights.take(places) if len(self.weights) else self.weights
        amounts = self.amounts.take(places) if len(self.amounts) else self.amounts
        segments = (
            self.segments.take(places, 0) if self.segments.shape[1] else np.empty((len(places), 0), "u2")
        )
        return Remembered(self.rows.take(places), self.values.take(places, 0), weights, segments, amounts)

    def part(self, rows: slice) -> "Remembered":
        return Remembered(
            self.rows[rows], self.values[rows], self.weights[rows], self.segments[rows], self.amounts[rows]
        )

    def all_weights(self) -> Floats:
        return self.weights if len(self.weights) else np.ones(len(self.rows))

    def all_amounts(self) -> Floats:
        return self.amounts if len(self.amounts) else np.zeros(len(self.rows))

    def served_segments(self) -> Records:
        """The segments whose offsets were applied."""
        return np.where((self.rows["marks"] & BASE_SERVED)[:, np.newaxis], np.uint16(0), self.segments)

    def window_weights(self) -> Floats:
        """Each row also stands for those that were sampled out in its place."""
        levels, weights = self.rows["level"], self.all_weights()
        return weights * np.exp2(levels / LEVELS_A_DOUBLING) if np.count_nonzero(levels) else weights

    @staticmethod
    def joined(parts: Sequence["Remembered"]) -> "Remembered":
        rows = concatenated([part.rows for part in parts])
        is_weighted = any(len(part.weights) for part in parts)
        weights = np.concatenate([part.all_weights() for part in parts]) if is_weighted else np.empty(0)
        segments, start = np.zeros((len(rows), max(part.segments.shape[1] for part in parts)), np.uint16), 0
        for part in parts:
            segments[start : start + len(part.rows), : part.segments.shape[1]] = part.segments
            start += len(part.rows)
        joined = Remembered(rows, np.concatenate([part.values for part in parts]), weights, segments)
        if any(len(part.amounts) for part in parts):
            joined.amounts = np.concatenate([part.all_amounts() for part in parts])
        return joined
