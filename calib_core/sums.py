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


def bin_means(sums: Floats) -> tuple[Floats, Floats]:
    """Each bin's mean score and observed rate; 0 where it is empty."""
    weight = sums[..., WEIGHT]
    return ratio(sums[..., P], weight).clip(0, 1), ratio(sums[..., Y], weight).clip(0, 1)


class Sampling:
    """What the weights do to the noise in the bins of sums shaped [..., bins, N_SUMS].

    In general a bin counts for Kish's effective size. That is wrong when one class was down-sampled,
    as negatives often are: a missing negative then moves the rate far more than a missing positive. The
    sums reveal such a sample, since each bin's typical weight is then linear in its rate.
    """

    def __init__(self, sums: Floats, rate: Floats) -> None:
        def mean(values: Floats) -> Floats:
            return np.asarray(np.vecdot(share, values))[..., None]

        self._weight, self._rate = sums[..., WEIGHT], rate
        self._typical = ratio(sums[..., WEIGHT_SQ], self._weight)
        share = self._weight / np.maximum(self._weight.sum(axis=-1, keepdims=True), 1e-300)
        self._overall, base_rate = mean(self._typical), mean(rate)
        excess, centred = self._typical - self._overall, rate - base_rate
        slope = ratio(mean(excess * centred), mean(centred * centred))
        self.negative = self._overall - slope * base_rate
        self.positive = self.negative + slope
        rows_per_weight = mean(ratio(sums[..., COUNT], self._weight))
        implied = ratio(base_rate, self.positive, np.inf) + ratio(1 - base_rate, self.negative, np.inf)
        self.by_outcome = (
            (np.abs(slope) > 1e-6 * self._overall)
            & (mean(np.abs(excess - slope * centred)) < 1e-6 * self._overall)
            & (np.abs(implied - rows_per_weight) < 1e-6 * rows_per_weight)
        )

    def weight_by_outcome(self, score: Floats) -> Floats:
        """The variance of a unit of weight, over that of one unweighted row, where `by_outcome` holds."""
        return self.positive * (1 - score) + self.negative * score

    def size(self, score: Floats) -> Floats:
        """The unweighted rows that would be as noisy as each bin, if its score is right."""
        return ratio(self._weight, np.where(self.by_outcome, self.weight_by_outcome(score), self._typical))

    def counts(self) -> noise.Counts:
        """For bounds. A bin of light rows may have missed a heavy one by chance, so none counts as light."""
        cautious = np.maximum(self._typical, self._overall)
        positive = np.where(self.by_outcome, self.positive, cautious)
        negative = np.where(self.by_outcome, self.negative, cautious)
        hits = self._weight * self._rate
        return noise.Counts(
            ratio(hits, positive),
            ratio(self._weight - hits, negative),
            ratio(self.positive, self.negative * self.by_outcome, 1.0),
        )


def binned_measures(sums: Floats) -> dict[str, Floats]:
    """Measures of sums shaped [..., bins, N_SUMS], one value for each leading index; NaN if undefined.

    brier = reliability - resolution + uncertainty + within_bin_variance - 2 * within_bin_covariance
    """
    totals = np.ones(sums.shape[-2]) @ sums
    weight = totals[..., WEIGHT]
    means = ratio(totals, weight[..., None])
    share = ratio(sums[..., WEIGHT], weight[..., None])
    score, rate = bin_means(sums)
    sampling = Sampling(sums, rate)
    gap = np.abs(rate - score)

    # Scores that differ inside a bin make its rate vary less than one binomial would.
    outcome_variance = ratio(sums[..., P] - sums[..., P_SQ], sums[..., WEIGHT])
    narrowing = np.sqrt(ratio(outcome_variance, score * (1 - score)).clip(0, 1))
    chance_gap = noise.expected_gap(score, sampling.size(score)) * narrowing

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
        "mce_lower_bound": noise.mce_lower_bound(sampling.counts(), score),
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
