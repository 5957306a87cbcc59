"""How much of a gap between score and observed rate is chance. `size` is an effective sample size."""

from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats
from calib_core.optional import scipy
from calib_core.scores import EPSILON, clipped

CONFIDENCE = 0.95
_TINY = 1e-300


class Counts(NamedTuple):
    """Each bin as if it were unweighted rows, whose odds times `odds_factor` are the population's."""

    hits: Floats
    misses: Floats
    odds_factor: Floats


def expected_gap(score: Floats, size: Floats) -> Floats:
    """The mean of |observed rate - score| if the score is right: de Moivre's formula for the binomial."""
    trials = size.round().clip(1, 1e9)  # Past this the log-gammas cancel, and the square-root law holds.
    chance = clipped(np.minimum(score, 1 - score))
    above = np.floor(trials * chance) + 1
    rest = trials - above + 1
    log_ways = scipy.special.gammaln(trials) - scipy.special.gammaln(above) - scipy.special.gammaln(rest)
    gap: Floats = 2 * np.exp(log_ways + above * np.log(chance) + rest * np.log1p(-chance))
    gap *= np.sqrt(trials / np.maximum(size, 1))
    return gap


def debiased_ece(share: Floats, gap: Floats, chance_gap: Floats) -> Floats:
    """The ECE that, once sampling noise is added to it, would on average show as the observed one.

    Every bin's gap is shrunk by one factor, found by Newton's method on its square, in which the mean
    of the folded normal is nearly linear.
    """
    observed, floor = np.vecdot(share, gap), np.vecdot(share, chance_gap)
    ratio = gap / np.maximum(chance_gap * np.sqrt(np.pi), 1e-100)
    squared = 1 - (np.minimum(floor, observed) / np.maximum(observed, _TINY)) ** 2
    weighted_gap, weighted_chance = share * gap, share * chance_gap
    for _ in range(2):
        factor = np.sqrt(np.maximum(squared, 1e-12))
        scaled = np.minimum(factor[..., None] * ratio, 6.0)
        signal = np.vecdot(weighted_gap, scipy.special.erf(scaled))
        excess = factor * signal + np.vecdot(weighted_chance, np.exp(-scaled * scaled)) - observed
        squared = np.clip(squared - 2 * factor * excess / np.maximum(signal, _TINY), 0, 1)
    return np.where(observed > floor, np.sqrt(squared) * observed, 0.0)


def mce_lower_bound(counts: Counts, score: Floats) -> Floats:
    """The largest gap that survives Clopper-Pearson intervals which hold for all bins at once.

    Paulson's cube-root formula stands in for the beta quantile, which is too slow for a scrape.
    """
    occupied = counts.hits + counts.misses > 0
    deviate = -scipy.special.ndtri((1 - CONFIDENCE) / 2 / np.maximum(occupied.sum(axis=-1, keepdims=True), 1))
    too_low = counts.hits * counts.odds_factor * (1 - score) > counts.misses * score
    hits = np.maximum(np.where(too_low, counts.hits, counts.misses), 0.2)
    misses = np.where(too_low, counts.misses, counts.hits) + 1
    a, b = 1 / (9 * hits), 1 / (9 * misses)
    margin = np.maximum((1 - a) ** 2 - a * deviate**2, 0)
    root = margin / ((1 - a) * (1 - b) + deviate * np.sqrt(a * (1 - b) ** 2 + b * margin))
    odds = hits * root * root * root / misses * np.where(too_low, counts.odds_factor, 1 / counts.odds_factor)
    gap = odds / (1 + odds) - np.where(too_low, score, 1 - score)
    bound: Floats = np.max(gap, axis=-1, initial=0.0, where=occupied)
    return bound


def rate_interval(counts: Counts) -> tuple[Floats, Floats]:
    """The Clopper-Pearson interval, which keeps its coverage for rare events and bins of a few rows."""

    def least_odds(hits: Floats, misses: Floats) -> Floats:
        least = scipy.special.betaincinv(np.maximum(hits, 1e-6), misses + 1, (1 - CONFIDENCE) / 2)
        return np.where(hits > 1e-6, least / np.maximum(1 - least, EPSILON), 0.0)

    for_it = least_odds(counts.hits, counts.misses) * counts.odds_factor
    against = least_odds(counts.misses, counts.hits) / counts.odds_factor
    return for_it / (1 + for_it), 1 / (1 + against)
