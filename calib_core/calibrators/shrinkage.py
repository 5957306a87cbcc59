"""Fits offsets by segment over a base map, by adaptive shrinkage (Stephens, 2017).

A dimension's offsets are taken to come from a mixture of normals around 0, whose weights are learned from its
segments. Each gets its posterior mean. So segments that do not differ get next to nothing, and one that does
is not held back by two hundred that do not, as it would be under one shared variance.
"""

from collections.abc import Mapping

import numpy as np

from calib_core.arrays import Bools, Floats, Ints
from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.offsets import MAX_DIMENSIONS, Offsets
from calib_core.calibrators.parameters import MAX_NUMBERS
from calib_core.rows import Rows
from calib_core.scores import EPSILON, as_classes, to_probabilities

SPREADS = (0.0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
"""The standard deviations of the mixture's normals."""
# Imagined segments that do not differ. More are quieter where none does, and shrink a few real ones further.
SEGMENTS_AT_ZERO = 3.0
# By which the mixture must explain a dimension better than no offsets do. Chance passes 3 about once in 100.
LEAST_NATS = 3.0
# A smaller offset changes the odds by under half a percent, and is left out.
SMALLEST_OFFSET = 0.005
MOST_SEGMENTS = 10_000
_MOST_SWEEPS, _EM_STEPS = 8, 300

# Likelihoods are exact on these grids. A normal approximation would take one rare event for proof.
_OFFSETS = np.arange(-500, 501) / 100
_LOGIT_STEP, _LOGIT_LIMIT = 0.05, 16


def fit_offsets(base: Calibrator, rows: Rows, numbers: Mapping[str, int], segments: Ints) -> Calibrator:
    """``segments`` has a column of ``numbers`` for each dimension, or 0. The base map stays as it is.

    Dimensions and classes take turns, each fitted to what the others leave.
    """
    if base.classes != 2:
        rows = rows.binary_if_two()
    if segments.shape[1] > MAX_DIMENSIONS:
        raise ValueError(f"offsets may have up to {MAX_DIMENSIONS} dimensions, not {segments.shape[1]}")
    if len(numbers) > MOST_SEGMENTS or len(numbers) * rows.width > MAX_NUMBERS:
        raise ValueError(f"{len(numbers):,} segments are too many for offsets; group the rare values")
    kept = rows.is_usable()
    rows, segments = rows[kept], segments[kept]
    served = (base.apply_logits if rows.are_logits else base.apply)(rows.values)
    odds = np.asfortranarray(as_classes(served, logits=False) if rows.width == 1 else served)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    table = np.zeros((max(numbers.values(), default=0) + 1, odds.shape[1]))
    dimensions = [
        (own, *np.unique(each[own], return_inverse=True)) for each in segments.T if (own := each > 0).any()
    ]
    classes = range(1 if odds.shape[1] == 2 else 0, odds.shape[1])
    for _ in range(_MOST_SWEEPS):
        before, totals = table.copy(), odds.sum(axis=1)
        for own, members, places in dimensions:
            for k in classes:
                rest = np.maximum(totals[own] - odds[own, k], EPSILON * totals[own])
                without = odds[own, k] * np.exp(-table[members, k])[places]
                logits, happened = np.log(without / rest), rows.outcomes[own] == k
                table[members, k] = _posterior_means(_log_likelihoods(logits, happened, weights[own], places))
                odds[own, k] = without * np.exp(table[members, k])[places]
                totals[own] = rest + odds[own, k]
        if np.abs(table - before).max() < SMALLEST_OFFSET or len(dimensions) * len(classes) < 2:
            break
    table[np.abs(table) < SMALLEST_OFFSET] = 0
    return base.with_offsets(Offsets.from_table(table[:, 1] if rows.width == 1 else table, numbers))


def _log_likelihoods(logits: Floats, happened: Bools, weights: Floats, places: Ints) -> Floats:
    """For each segment, of each offset on the grid. A row's weight is shared by the two nearest logits."""
    steps = logits.clip(-_LOGIT_LIMIT, _LOGIT_LIMIT) / _LOGIT_STEP
    below, first = np.floor(steps).astype(np.intp), int(np.floor(steps.min()))
    count, size = int(places.max()) + 1, int(below.max()) - first + 2
    cells, above = places * size + below - first, weights * (steps - below)
    mass = np.bincount(cells, weights - above, count * size) + np.bincount(cells + 1, above, count * size)
    grid = (first + np.arange(size)) * _LOGIT_STEP
    totals = np.outer(np.bincount(places, weights * happened), _OFFSETS)
    totals -= mass.reshape(count, size) @ np.logaddexp(0, grid[:, np.newaxis] + _OFFSETS)
    # Sampling weights add no evidence: this is the weight of one independent row, 1 where there are none.
    squares = weights * (happened - to_probabilities(steps * _LOGIT_STEP)) ** 2
    unit = np.bincount(places, weights * squares) / np.bincount(places, squares)
    return np.asarray(totals / unit[:, np.newaxis])


def _posterior_means(log_likelihoods: Floats) -> Floats:
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    priors = np.exp(-0.5 * (_OFFSETS / np.maximum(SPREADS, 1e-9)[:, np.newaxis]) ** 2)
    priors /= priors.sum(axis=1, keepdims=True)
    marginals, shares = likelihoods @ priors.T, np.full(len(SPREADS), 1 / len(SPREADS))
    for _ in range(_EM_STEPS):
        counts = shares * ((1 / (marginals @ shares)) @ marginals)
        counts[0] += SEGMENTS_AT_ZERO
        shares = counts / counts.sum()
    if np.log(marginals @ shares / np.maximum(marginals[:, 0], 1e-300)).sum() < LEAST_NATS:
        return np.zeros(len(likelihoods))
    posteriors = likelihoods * (shares @ priors)
    return np.asarray(posteriors @ _OFFSETS / posteriors.sum(axis=1))
