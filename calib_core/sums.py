"""Additive sums of a group of rows, and every measure that follows from the sums of bins."""

import numpy as np

from calib_core import noise
from calib_core.arrays import Floats

N_SUMS = 9
COUNT, WEIGHT, WEIGHT_SQ, P, P_SQ, Y, PY, LOSS, CERTAIN_WRONG = range(N_SUMS)


def ratio(top: Floats, bottom: Floats, otherwise: float = 0.0) -> Floats:
    """top / bottom where bottom is positive."""
    result: Floats = np.divide(top, bottom, out=np.full(np.shape(top), otherwise), where=bottom > 0)
    return result


def bin_means(sums: Floats) -> tuple[Floats, Floats, Floats]:
    """Each bin's mean score, observed rate and effective sample size (Kish's); all 0 where it is empty."""
    weight = sums[..., WEIGHT]
    score, rate = ratio(sums[..., P], weight), ratio(sums[..., Y], weight)
    return score.clip(0, 1), rate.clip(0, 1), ratio(weight * weight, sums[..., WEIGHT_SQ])


def binned_measures(sums: Floats) -> dict[str, Floats]:
    """Measures of sums shaped [..., bins, N_SUMS], one value for each leading index; NaN if undefined.

    brier = reliability - resolution + uncertainty + within_bin_variance - 2 * within_bin_covariance
    """
    totals = np.ones(sums.shape[-2]) @ sums
    weight = totals[..., WEIGHT]
    means = ratio(totals, weight[..., None])
    share = ratio(sums[..., WEIGHT], weight[..., None])
    score, rate, size = bin_means(sums)
    gap = np.abs(rate - score)

    # Scores that differ inside a bin make its rate vary less than one binomial would.
    outcome_variance = ratio(sums[..., P] - sums[..., P_SQ], sums[..., WEIGHT])
    narrowing = np.sqrt(ratio(outcome_variance, score * (1 - score)).clip(0, 1))
    chance_gap = noise.expected_gap(score, size) * narrowing

    base_rate = np.minimum(means[..., Y], 1)
    brier = np.maximum(means[..., P_SQ] - 2 * means[..., PY] + means[..., Y], 0)
    uncertainty = base_rate * (1 - base_rate)
    measures = {
        "base_rate": base_rate,
        "mean_score": means[..., P],
        "brier": brier,
        "brier_skill": 1 - ratio(brier, uncertainty, np.nan),
        "log_loss": means[..., LOSS],
        "ece": np.vecdot(share, gap),
        "ece_debiased": noise.debiased_ece(share, gap, chance_gap),
        "ece_noise_floor": np.vecdot(share, chance_gap),
        "mce": gap.max(axis=-1),
        "mce_lower_bound": noise.mce_lower_bound(rate, score, size),
        "reliability": np.vecdot(share, gap * gap),
        "resolution": np.vecdot(share, (rate - base_rate[..., None]) ** 2),
        "uncertainty": uncertainty,
        "within_bin_variance": np.maximum(means[..., P_SQ] - np.vecdot(share, score * score), 0),
        "within_bin_covariance": means[..., PY] - np.vecdot(share, score * rate),
        "sharpness": np.maximum(means[..., P_SQ] - means[..., P] ** 2, 0),
    }
    stacked = np.where(weight > 0, np.array(list(measures.values())), np.nan)
    return {
        "n": totals[..., COUNT],
        "effective_n": ratio(weight * weight, totals[..., WEIGHT_SQ]),
        "certain_and_wrong": totals[..., CERTAIN_WRONG],
        **dict(zip(measures, stacked, strict=True)),
    }
