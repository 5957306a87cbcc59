"""From rows to the sums of their bins."""

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.cells import bin_of
from calib_core.rows import Rows
from calib_core.scores import EPSILON, chunks, to_probabilities
from calib_core.sums import CERTAIN_WRONG, COUNT, LOSS, N_SUMS, P_SQ, PY, WEIGHT, WEIGHT_SQ, P, Y


def outcome_probability(rows: Rows) -> Floats:
    """The probability that each row gave to what happened."""
    if rows.width > 1:
        return rows.probabilities()[np.arange(len(rows)), rows.outcomes]
    if rows.are_logits:
        return to_probabilities(rows.values * (2 * rows.outcomes - 1))
    return np.abs((1 - rows.outcomes) - rows.values)


def log_losses(probability: Floats) -> Floats:
    return -np.log(np.maximum(probability, EPSILON))


def loss_sums(rows: Rows) -> tuple[float, int]:
    """LOSS and CERTAIN_WRONG of all the rows; no measure needs them bin by bin."""
    probability = outcome_probability(rows)
    losses = log_losses(probability)
    total = losses.sum() if rows.weights is None else losses @ rows.weights
    return float(total), int(np.count_nonzero(probability <= EPSILON))


def binary_sums(rows: Rows, edges: Floats) -> Floats:
    """Sums shaped [bins, N_SUMS]; the first bin holds the loss of all."""
    sums = np.zeros((len(edges) - 1, N_SUMS))
    for chunk in chunks(len(rows)):
        part = rows[chunk]
        scores = part.probabilities()
        _add(sums, 2 * bin_of(edges, scores) + part.outcomes, scores, part.weights)
        sums[0, [LOSS, CERTAIN_WRONG]] += loss_sums(part)
    return sums


def add_class_sums(sums: Floats, rows: Rows, edges: Floats) -> None:
    """Add one-vs-rest sums to an array shaped [K, bins, N_SUMS]."""
    scores = rows.probabilities()
    slots = bin_of(edges, scores)
    slots += np.arange(rows.width) * (len(edges) - 1)
    slots *= 2
    slots[np.arange(len(rows)), rows.outcomes] += 1
    weights = None if rows.weights is None else rows.weights.repeat(rows.width)
    _add(sums.reshape(-1, N_SUMS), slots.ravel(), scores.ravel(), weights)


def _add(sums: Floats, slots: Ints, scores: Floats, weights: Floats | None) -> None:
    """A slot is 2 * bin + outcome, so one pass gives a sum over all rows and over the positives."""

    def add_up(values: Floats | None) -> tuple[Floats, Floats]:
        both = np.bincount(slots, values, 2 * len(sums)).astype(np.float64, copy=False)
        return both[::2] + both[1::2], both[1::2]

    count, positives = add_up(None)
    weight = weight_sq = count
    weighted = scores
    if weights is not None:
        weight, positives = add_up(weights)
        weight_sq, weighted = add_up(weights * weights)[0], weights * scores
    p, py = add_up(weighted)
    p_sq = add_up(weighted * scores)[0]
    columns = {COUNT: count, WEIGHT: weight, WEIGHT_SQ: weight_sq, P: p, P_SQ: p_sq, Y: positives, PY: py}
    for column, values in columns.items():
        sums[:, column] += values
