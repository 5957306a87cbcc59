"""Bin edges, and the fixed grids of cells in which live windows keep their sums.

The grids are a stored format: changing an edge changes the meaning of saved windows.
"""

from typing import Literal, get_args

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.scores import to_probabilities

Binning = Literal["width", "mass", "logit"]
MAX_BINS = 1000
_LOGIT_RANGE = 10
# Scores are of a rare event if one end's tenth holds this share, of enough pairs to be worth splitting.
_CROWDED_SHARE, _FEWEST_CROWDED = 0.8, 100
_RARE_RATE = 0.05  # higher serves more models, and fewer ECEs can be set beside published ones


def check_binning(bins: int, binning: str) -> None:
    if binning not in get_args(Binning):
        raise ValueError(f"binning must be one of {', '.join(get_args(Binning))}, not {binning!r}")
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= MAX_BINS:
        raise ValueError(f"bins must be a whole number from 1 to {MAX_BINS}, not {bins!r}")


def fitting_binning(tenths: Floats | Ints, base_rate: float) -> Binning:
    """For a binary model with these counts in each tenth of the range, along the last axis.

    Within one bin errors cancel, so equal widths hide those of a model whose scores all share the first.
    """
    fullest_end = np.maximum(tenths[..., 0], tenths[..., -1])
    is_crowded = fullest_end > np.maximum(_CROWDED_SHARE * tenths.sum(axis=-1), _FEWEST_CROWDED)
    return "logit" if is_crowded.any() and min(base_rate, 1 - base_rate) < _RARE_RATE else "width"


def _from_logits(logits: Floats) -> Floats:
    """Rounded to float32, so that an edge does not depend on the last bit of a platform's exp."""
    lower = to_probabilities(-np.abs(logits)).astype(np.float32).astype(np.float64)
    return np.where(logits > 0, 1 - lower, lower)


def fixed_edges(bins: int, binning: str) -> Floats:
    """The bins + 1 edges, from 0 to 1, of a scheme that does not depend on the data."""
    steps = np.arange(bins + 1)
    if binning == "width":
        return steps / bins
    return np.concatenate([[0.0], _from_logits(_LOGIT_RANGE * (2 * steps[1:-1] - bins) / bins), [1.0]])


def _grid(equal_cells: int, tail_logits: Floats) -> Floats:
    tails = _from_logits(np.concatenate([-tail_logits, tail_logits]))
    edges = np.unique(np.concatenate([fixed_edges(equal_cells, "width"), fixed_edges(15, "width"), tails]))
    edges.flags.writeable = False
    return edges


EDGES = _grid(100, np.append(1.0, np.arange(8, 65) / 4))
COARSE_EDGES = _grid(20, np.array([2.0, 4, 5, 6, 7, 8, 10]))


def bin_of(edges: Floats, scores: Floats) -> Ints:
    """The bin of each score: [lower, upper), with the last one closed."""
    inner = edges[1:-1]
    if len(inner) > 40 or scores.size < 2000:
        return inner.searchsorted(scores, side="right")
    index = np.zeros_like(scores, dtype=np.uint8)
    for edge in inner:  # Vector comparisons beat a search's mispredicted branches.
        index += (scores >= edge).view(np.uint8)
    return index.astype(np.intp)


def equal_mass_starts(weights: Floats, bins: int, mean_row_weight: float = 0.0) -> Ints:
    """The first group of each bin, given the weights of groups in score order.

    A bin ends with the group that holds its quantile, so ties are never split and there may be fewer
    bins than asked for. With `mean_row_weight` the quantiles are numpy's and R's default ones.
    """
    running = weights.cumsum()
    if not len(running) or running[-1] == 0:
        return np.zeros(1, np.intp)
    quantiles = np.arange(1, bins) * (running[-1] - mean_row_weight) / bins
    cuts = running.searchsorted(quantiles + running[-1] * 1e-12, side="right") + 1
    last_occupied = running.searchsorted(running[-1])
    first_occupied = running.searchsorted(0, side="right")
    cuts = np.minimum(cuts, last_occupied)
    return np.unique(np.append(0, cuts[cuts > first_occupied]))


def bin_starts(edges: Floats, totals_per_cell: Floats, bins: int, binning: str) -> Ints:
    """The first cell of each bin, for np.add.reduceat. An edge that the grid lacks moves to the nearest."""
    check_binning(bins, binning)
    if binning == "mass":
        return equal_mass_starts(totals_per_cell, bins)
    lowers = edges[:-1]
    return np.unique(((lowers[1:] + lowers[:-1]) / 2).searchsorted(fixed_edges(bins, binning)[:-1]))
