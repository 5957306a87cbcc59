"""Fit a named method, or choose one by held-out log loss."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib_core.arrays import Bools, Floats
from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.registry import METHODS, fitter
from calib_core.calibrators.sample import FOLDS, Sample
from calib_core.calibrators.shrinkage import fit_offsets
from calib_core.calibrators.strays import stray_misses
from calib_core.logistic import NoFitError
from calib_core.predicted_label import warn_if_of_predicted_label
from calib_core.rows import Classes, Rows, checked_rows
from calib_core.segments import Segments, numbered
from calib_core.tally import log_losses, outcome_probability

_FEWEST_ROWS_FOR_ISOTONIC = 1000
_MOST_CLASSES_FOR_LARGE_MAPS = 20
_ENOUGH_HELD_OUT_SCORES = 200_000
_TIE_STANDARD_ERRORS = 2.0
_REVERSES = "it would reverse or flatten the ranking"


@dataclass(frozen=True)
class Choice:
    """The chosen map, fitted on all the rows, and the grounds for it."""

    calibrator: Calibrator
    held_out_log_loss: dict[str, float]
    """By method, simplest first."""
    refused: dict[str, str]
    """The methods that could not be chosen, and why."""

    @property
    def ranking_is_lost(self) -> bool:
        """The scores fit best if turned round or ignored, so the chosen map does not mend them."""
        is_mended = (self.calibrator.classes or 1) > 1 or self.calibrator.method == "temperature"
        return _REVERSES in self.refused.values() and not is_mended


def fit(
    method: str,
    outcomes: ArrayLike,
    *,
    scores: ArrayLike | None = None,
    logits: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    segments: Segments = None,
    classes: Classes = None,
    smoothing: bool = True,
) -> Calibrator:
    """Fit a map; "auto" is the one that `choose` picks.

    `smoothing` keeps platt, beta and isotonic from claiming more certainty than the rows can show.
    With `segments`, as named columns, the map also gets shrunken offsets for their values.

    >>> fit("temperature", [1, 0, 0, 0, 1, 1, 1, 0], logits=[-4] * 4 + [4] * 4).apply_logits([4]).round(6)
    array([0.75])
    """
    rows = checked_rows(outcomes, scores, logits, weights, classes)
    warn_if_of_predicted_label(rows, stacklevel=2)
    sample = _sample_for(method, rows, smoothing)
    base = _choose(sample).calibrator if method == "auto" else _fit(method, sample, _strays(method, sample))
    return base if segments is None else fit_offsets(base, rows, *numbered(segments, len(rows)))


def rows_set_aside(method: str, rows: Rows) -> int:
    """How many stray misses a fit of that method leaves out."""
    return int(_strays(method, _sample_for(method, rows, smoothing=True)).sum())


def _sample_for(method: str, rows: Rows, smoothing: bool) -> Sample:
    if method != "auto":
        fitter(method)
    if method == "auto" or not any(METHODS[name].needs_columns for name in method.split(":") if name):
        return Sample.of_rows(rows.usable().binary_if_two(), smoothing)
    return Sample.of_rows(rows.usable(), smoothing)


def _bends_to_strays(method: str) -> bool:
    """Isotonic goes by rank, so a miss there weighs as one row."""
    return not method.endswith(("isotonic", "identity"))


def _strays(method: str, sample: Sample) -> Bools:
    """Finding them takes a fit, which is spared where the method keeps them."""
    return stray_misses(sample) if _bends_to_strays(method) else np.zeros(len(sample), bool)


def _fit(method: str, sample: Sample, strays: Bools) -> Calibrator:
    return fitter(method)(sample[~strays] if _bends_to_strays(method) and strays.any() else sample)


def choose(
    outcomes: ArrayLike,
    *,
    scores: ArrayLike | None = None,
    logits: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    classes: Classes = None,
) -> Choice:
    """The simplest map whose cross-validated log loss ties with the best, of those that keep the ranking."""
    rows = checked_rows(outcomes, scores, logits, weights, classes)
    warn_if_of_predicted_label(rows, stacklevel=2)
    return _choose(_sample_for("auto", rows, smoothing=True))


def _candidates(sample: Sample) -> list[str]:
    """Simplest first."""
    plenty = sample.effective_n >= _FEWEST_ROWS_FOR_ISOTONIC - 1e-6
    if sample.width == 1:
        return ["identity", "temperature", "platt", "beta"] + ["isotonic"] * plenty
    if sample.width > _MOST_CLASSES_FOR_LARGE_MAPS:
        return ["identity", "temperature", "vector"]
    return ["identity", "temperature", "vector", "one_vs_rest", "matrix"] + ["one_vs_rest:isotonic"] * plenty


def _choose(sample: Sample) -> Choice:
    strays = stray_misses(sample)
    losses, weights, refused = _cross_validate(sample, strays)
    share = weights / weights.sum()
    means = {method: float(share @ each) for method, each in losses.items()}

    def ties_with(best: str, method: str) -> bool:
        excess = means[method] - means[best]
        standard_error = np.linalg.norm(share * (losses[method] - losses[best] - excess))
        return bool(excess <= _TIE_STANDARD_ERRORS * standard_error + 1e-12)

    while True:  # Ends at the latest with identity, which is never refused.
        left = [method for method in losses if method not in refused]
        best = min(left, key=means.__getitem__)
        method = next(method for method in left if ties_with(best, method))
        try:
            calibrator = _fit(method, sample, strays)
            if calibrator.keeps_ranking:
                return Choice(calibrator, means, refused)
            refused[method] = _REVERSES
        except NoFitError as error:
            refused[method] = str(error)


def _cross_validate(sample: Sample, strays: Bools) -> tuple[dict[str, Floats], Floats, dict[str, str]]:
    """Each method's loss on each held-out row, those rows' weights, and the methods that failed."""
    if len(sample) - np.bincount(sample.outcomes).max() < 2:
        raise NoFitError("choosing a method needs at least two rows outside the commonest class")
    folds = sample.folds()
    losses: dict[str, list[Floats]] = {method: [] for method in _candidates(sample)}
    weights, refused = [], {}
    for fold in range(FOLDS):
        training, held_out = sample[folds != fold], folds == fold
        logits, outcomes = sample.logits[held_out], sample.outcomes[held_out]
        weights.append(sample.weights[held_out])
        for method in list(losses):
            try:
                served = _fit(method, training, strays[folds != fold]).apply_logits(logits)
                losses[method].append(log_losses(outcome_probability(Rows(served, False, outcomes, None))))
            except NoFitError as error:
                refused[method] = str(error)
                del losses[method]
        if sum(map(len, weights)) * sample.width >= _ENOUGH_HELD_OUT_SCORES:
            break
    return {method: np.concatenate(each) for method, each in losses.items()}, np.concatenate(weights), refused
