"""The measures and tests that do not depend on the report's bins."""

from typing import Any

import numpy as np

from calib_core.arrays import Bools, Floats
from calib_core.cells import equal_mass_starts
from calib_core.groups import Groups
from calib_core.logistic import NoFitError, fit_logistic
from calib_core.optional import scipy
from calib_core.scores import CERTAIN_LOGIT, EPSILON, chunks, clipped, to_probabilities
from calib_core.strays import FEW_MISSES, SUSPECT, least_chance, unexplained
from calib_core.sums import COUNT, LOSS, P_SQ, PY, WEIGHT, P, Sampling, Y, bin_means

_HOSMER_LEMESHOW_GROUPS = 10
_ROUNDING = 1e-9  # of a row, as sums of weights leave it
UNDEFINED: dict[str, Any] = {
    "auc": None,
    "corp": dict.fromkeys(["miscalibration", "discrimination", "uncertainty"]),
    "log_loss_calibration": None,
    "log_loss_refinement": None,
    "calibration_intercept": None,
    "calibration_slope": None,
    "stray_misses": None,
    "hosmer_lemeshow": dict.fromkeys(["statistic", "groups", "p_value", "p_value_in_sample"]),
    "spiegelhalter": dict.fromkeys(["statistic", "p_value"]),
}


def unbinned_measures(groups: Groups, sums: Floats) -> dict[str, Any]:
    """`sums` are those of the same rows, in any bins."""
    if not len(groups):
        return {name: value and dict(value) for name, value in UNDEFINED.items()}
    totals, sampling = sums.sum(axis=0), Sampling(sums, bin_means(sums)[1])
    means = totals / totals[WEIGHT]
    _, weight, rate = groups.isotonic_blocks()
    share = weight / weight.sum()
    base_rate = min(means[Y], 1.0)
    uncertainty = base_rate * (1 - base_rate)
    discrimination = share @ (rate - base_rate) ** 2
    brier = means[P_SQ] - 2 * means[PY] + means[Y]
    refinement = min(share @ (scipy.special.entr(rate) + scipy.special.entr(1 - rate)), means[LOSS])
    slope, intercept, strays = _line(groups, totals[COUNT])
    return {
        "auc": _auc(groups),
        "corp": {
            "miscalibration": float(max(brier - uncertainty + discrimination, 0)),
            "discrimination": float(discrimination),
            "uncertainty": float(uncertainty),
        },
        "log_loss_calibration": float(means[LOSS] - refinement),
        "log_loss_refinement": float(refinement),
        "calibration_intercept": intercept,
        "calibration_slope": slope,
        "stray_misses": strays,
        "hosmer_lemeshow": _hosmer_lemeshow(groups, sampling, totals[WEIGHT] / totals[COUNT]),
        "spiegelhalter": _spiegelhalter(groups, sampling, totals),
    }


def _auc(groups: Groups) -> float | None:
    """The chance that a positive outscores a negative; a pair within one group counts half."""
    wins = negatives_below = positives = 0.0
    for chunk in chunks(len(groups)):
        positive = groups.positives[chunk]
        negative = groups.weight[chunk] - positive
        wins += positive @ (negatives_below + negative.cumsum() - negative / 2)
        negatives_below += negative.sum()
        positives += positive.sum()
    if positives <= 0 or negatives_below <= 0:
        return None
    return float(np.clip(wins / positives / negatives_below, 0, 1))


def _line(groups: Groups, rows: float) -> tuple[float | None, float | None, int]:
    """The slope and intercept of the outcome's logistic regression on the logit, and its stray misses.

    Certain scores are left out: their logit is only a clip, and one miss there outweighs a hundred rows.
    """
    logits = np.concatenate([groups.logits(chunk) for chunk in chunks(len(groups))])
    unsure = slice(logits.searchsorted(-CERTAIN_LOGIT, "right"), logits.searchsorted(CERTAIN_LOGIT))
    logits, positives, weight = logits[unsure], groups.positives[unsure], groups.weight[unsure]
    edge = -np.log(min(SUSPECT, least_chance(max(rows, 1))))
    tails = np.r_[: logits.searchsorted(-edge), logits.searchsorted(edge, "right") : len(logits)]
    sides = np.sign(logits[tails])
    missed = np.where(sides > 0, weight[tails] - positives[tails], positives[tails])
    misses = missed * weight[tails] / groups.weight_sq[unsure][tails]

    def fit_without(strays: Bools) -> tuple[float, float]:
        own, total = positives, weight
        if strays.any():
            own, total = positives.copy(), weight.copy()
            total[tails] -= missed * strays
            own[tails] -= missed * (strays & (sides < 0))
        if not classes_overlap(logits, own, total):
            raise NoFitError("the scores separate the outcomes")
        (slope,), intercept = fit_logistic([logits], own, total)
        return slope, intercept

    def chances_without(strays: Bools) -> Floats:
        slope, intercept = fit_without(strays)
        return to_probabilities(-sides * (slope * logits[tails] + intercept))

    are_few = misses.sum() < FEW_MISSES + 0.5
    strays = unexplained(are_few & (misses > _ROUNDING), chances_without, rows)
    try:
        return *fit_without(strays), round(misses[strays].sum())
    except NoFitError:
        return None, None, 0


def classes_overlap(logits: Floats, positives: Floats, weights: Floats) -> bool:
    """Whether some negative outscores a positive, and some positive a negative."""
    ones, zeros = logits.compress(positives > 0), logits.compress(positives < weights)
    return bool(len(ones) and len(zeros) and zeros.max() > ones.min() and ones.max() > zeros.min())


def _hosmer_lemeshow(groups: Groups, sampling: Sampling, mean_row_weight: float) -> dict[str, float | None]:
    starts = equal_mass_starts(groups.weight, _HOSMER_LEMESHOW_GROUPS, mean_row_weight)
    parts = [slice(start, end) for start, end in zip(starts, [*starts[1:], None], strict=True)]
    expected = np.array([(groups.scores(part) * groups.weight[part]).sum() for part in parts])
    weight, weight_sq, observed = (
        np.add.reduceat(column, starts) for column in (groups.weight, groups.weight_sq, groups.positives)
    )
    score = clipped(expected / weight)
    if sampling.by_outcome:
        weight_sq = weight * sampling.weight_by_outcome(score)
    statistic = float(((observed - expected) ** 2 / (weight_sq * score * (1 - score))).sum())
    count = len(starts)
    return {
        "statistic": statistic,
        "groups": count,
        "p_value": float(scipy.special.chdtrc(count, statistic)),
        "p_value_in_sample": float(scipy.special.chdtrc(count - 2, statistic)) if count > 2 else None,
    }


def _spiegelhalter(groups: Groups, sampling: Sampling, totals: Floats) -> dict[str, float | None]:
    """The Brier score's distance, in standard deviations, from what right scores would give."""
    variance = 0.0
    for chunk in chunks(len(groups)):
        score, weight_sq = groups.scores(chunk), groups.weight_sq[chunk]
        if sampling.by_outcome:
            weight_sq = groups.weight[chunk] * sampling.weight_by_outcome(score)
        variance += float((weight_sq * (1 - 2 * score) ** 2) @ (score * (1 - score)))
    if variance <= EPSILON * groups.weight_sq.max():
        return {"statistic": None, "p_value": None}
    statistic = float((totals[Y] - totals[P] - 2 * (totals[PY] - totals[P_SQ])) / np.sqrt(variance))
    return {"statistic": statistic, "p_value": float(2 * scipy.special.ndtr(-abs(statistic)))}
