"""The data that a map is fitted on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calib_core.arrays import Bools, Floats, Ints
from calib_core.logistic import NoFitError
from calib_core.rows import Rows
from calib_core.scores import EPSILON_LOGIT, LOGIT_LIMIT, chunks, for_row_sums, log_softmax, width_of
from calib_core.unbinned import classes_overlap

FOLDS = 5


@dataclass(frozen=True)
class Sample:
    """A binary column of logits, or K log-probabilities a row, with at least two different outcomes."""

    logits: Floats
    outcomes: Ints
    weights: Floats
    smoothing: bool

    def __post_init__(self) -> None:
        if not len(self) or self.outcomes.min() == self.outcomes.max():
            came = f"all {len(self)} have one outcome" if len(self) else "there are none"
            raise NoFitError(f"a fit needs labelled rows of at least two classes, but {came}")

    @classmethod
    def of_rows(cls, rows: Rows, smoothing: bool) -> Self:
        logits = np.empty(rows.values.shape, order="F" if rows.width <= 32 else "C")
        for chunk in chunks(len(rows), rows.width):
            part = rows[chunk].logits()
            logits[chunk] = part if rows.width == 1 else log_softmax(for_row_sums(part))
        _tame_infinities(logits)
        return cls(
            logits, rows.outcomes, np.ones(len(rows)) if rows.weights is None else rows.weights, smoothing
        )

    def __len__(self) -> int:
        return len(self.outcomes)

    def __getitem__(self, which: Bools) -> Self:
        logits = for_row_sums(self.logits[which])
        return replace(self, logits=logits, outcomes=self.outcomes[which], weights=self.weights[which])

    @property
    def width(self) -> int:
        return width_of(self.logits)

    @property
    def effective_n(self) -> float:
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights))

    def require(self, method: str, *, binary: bool) -> None:
        if binary and self.width > 1:
            raise ValueError(
                f"{method} fits one binary column, not {self.width} columns: pass the positive class's "
                f"alone, or use temperature, vector, matrix or one_vs_rest:{method}"
            )
        if not binary and self.width == 1:
            raise ValueError(f"{method} fits K columns; for one use temperature, platt, beta or isotonic")

    def targets(self) -> Floats:
        """Each row's weight times its target: Platt's (N+ + 1) / (N+ + 2) or 1 / (N- + 2), if smoothing.

        His one imagined row takes the weight typical of the lighter class. Anything heavier would, on
        down-sampled data, move the base rate.
        """
        positives = self.weights * self.outcomes
        if not self.smoothing:
            if not classes_overlap(self.logits, positives, self.weights):
                raise NoFitError("the scores separate the outcomes, so only smoothing gives a finite slope")
            return positives
        negatives = self.weights - positives
        ones, zeros = positives.sum(), negatives.sum()
        unit = min(positives @ positives / ones, negatives @ negatives / zeros)
        positives *= (ones + unit) / (ones + 2 * unit)
        positives += negatives * (unit / (zeros + 2 * unit))
        return positives

    def folds(self) -> Ints:
        """Each row's fold: shuffled the same way every time, with each class dealt evenly."""
        order = np.random.default_rng(0).permutation(len(self))
        order = order[self.outcomes[order].astype(np.min_scalar_type(self.width)).argsort(kind="stable")]
        folds = np.empty(len(self), np.int8)
        folds[order] = np.arange(len(self)) % FOLDS
        return folds


def _tame_infinities(logits: Floats) -> None:
    """An infinite logit would outweigh every other row; let it count as a score of exactly 0 or 1 does."""
    if max(logits.max(initial=0), -logits.min(initial=0)) > LOGIT_LIMIT / 2:
        sizes = np.abs(logits)
        bound = sizes.max(initial=EPSILON_LOGIT, where=sizes <= LOGIT_LIMIT / 2)
        logits.clip(-bound, bound, out=logits)
