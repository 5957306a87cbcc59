"""Rows pooled by score, in rising order: what the measures without bins, and isotonic fits, work on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.optional import scipy
from calib_core.rows import Rows
from calib_core.scores import chunks, to_logits, to_probabilities
from calib_core.sums import WEIGHT, WEIGHT_SQ, Y, bin_means


@dataclass(frozen=True)
class Groups:
    """One group for each distinct score of some rows, or for each occupied cell of a live window."""

    values: Floats
    are_logits: bool
    weight: Floats
    weight_sq: Floats
    positives: Floats

    @classmethod
    def of_cells(cls, sums: Floats) -> Self:
        occupied = sums[sums[:, WEIGHT] > 0]
        return cls(bin_means(occupied)[0], False, occupied[:, WEIGHT], occupied[:, WEIGHT_SQ], occupied[:, Y])

    @classmethod
    def of_rows(cls, rows: Rows) -> Self:
        values, positives, weights = _in_order(rows)
        is_first = np.append(True, values[1:] != values[:-1])[: len(values)]
        weight = np.broadcast_to(1.0, len(values)) if weights is None else weights
        weight_sq = weight if weights is None else weights * weights
        if is_first.all():
            return cls(values, rows.are_logits, weight, weight_sq, positives)
        starts = np.flatnonzero(is_first)
        values, positives = values[starts], np.add.reduceat(positives, starts)
        weight = np.add.reduceat(weight, starts)
        weight_sq = weight if weights is None else np.add.reduceat(weight_sq, starts)
        return cls(values, rows.are_logits, weight, weight_sq, positives)

    def __len__(self) -> int:
        return len(self.values)

    def scores(self, which: slice | Ints) -> Floats:
        return to_probabilities(self.values[which]) if self.are_logits else self.values[which]

    def logits(self, which: slice | Ints) -> Floats:
        return self.values[which] if self.are_logits else to_logits(self.values[which])

    def isotonic_blocks(self) -> tuple[Ints, Floats, Floats]:
        """The first group, weight and rate of each step of the isotonic regression.

        Pooling adjacent violators gives one answer in any order, so each chunk is pooled alone first.
        """
        parts = []
        for chunk in chunks(len(self)):
            weight = self.weight[chunk]
            pooled = scipy.optimize.isotonic_regression(self.positives[chunk] / weight, weights=weight)
            starts = pooled.blocks[:-1]
            parts.append((starts + chunk.start, pooled.weights, pooled.x[starts]))
        starts, weight, rate = (np.concatenate(column) for column in zip(*parts, strict=True))
        pooled = scipy.optimize.isotonic_regression(rate, weights=weight)
        return starts[pooled.blocks[:-1]], pooled.weights, pooled.x[pooled.blocks[:-1]].clip(0, 1)


def _in_order(rows: Rows) -> tuple[Floats, Floats, Floats | None]:
    if rows.weights is not None:
        order = rows.values.argsort()
        weights = rows.weights[order]
        return rows.values[order], weights * rows.outcomes[order], weights
    # Sorting values is much faster than sorting indexes, and a stable sort merges two runs in one pass.
    is_positive = rows.outcomes == 1
    negatives = len(rows) - np.count_nonzero(is_positive)
    runs = np.concatenate([rows.values.compress(~is_positive), rows.values.compress(is_positive)])
    runs[:negatives].sort()
    runs[negatives:].sort()
    order = runs.argsort(kind="stable")
    return runs[order], (order >= negatives).astype(np.float64), None
