"""Sparse sums per cell: what one bucket of a window holds.

A cell's key packs its segment (0 for all), channel, view and place on the grid. Channel 0 is the binary
score or the top label, and 1 + k is class k against the rest. Only channel 0 of segment 0 uses the fine grid.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Bools, Floats, Ints, Records
from calib_core.cells import COARSE_EDGES, EDGES, Binning, bin_starts
from calib_core.compiled import compiled, compiled_step
from calib_core.scores import EPSILON
from calib_core.sums import CERTAIN_WRONG, COUNT, LOSS, N_SUMS, P_SQ, PY, WEIGHT, WEIGHT_SQ, P, Y

VIEWS = ("raw", "served")
CELLS = len(EDGES) - 1
_STEPS = 4096
OVERALL, SEGMENTS = 1, 2
"""Bits that choose whose cells a pair is added to."""


class Pairs(NamedTuple):
    """``probabilities`` is [view, pair, width] and ``losses`` [view, pair].

    ``served`` is False where the served map is unknown. ``amounts`` may be empty.
    """

    probabilities: Floats
    served: Bools
    outcomes: Ints
    weights: Floats
    signs: Ints
    segments: Records
    losses: Floats
    amounts: Floats = np.empty(0)
    thresholds: tuple[float, ...] = ()

    @staticmethod
    def of(
        probabilities: Floats, served: Bools, outcomes: Ints, weights: Floats, signs: Ints, segments: Records
    ) -> "Pairs":
        """Takes the logarithms at once, since each pair is added to several buckets."""
        if probabilities.shape[2] == 1:
            of_outcome = (1.0 - outcomes) - probabilities[:, :, 0]
            np.abs(of_outcome, out=of_outcome)
        else:
            of_outcome = probabilities[:, np.arange(len(outcomes)), outcomes]
        losses = np.maximum(of_outcome, EPSILON, order="C")
        np.negative(np.log(losses, out=losses), out=losses)
        return Pairs(probabilities, served, outcomes, weights, signs, segments, losses)


def _grid(edges: Floats) -> tuple[Floats, Ints]:
    """Each cell's upper edge, and for every 1/4096 of the range the cell in which to start looking."""
    upper = np.concatenate([edges[1:-1], np.full(CELLS + 2 - len(edges), np.inf)])
    return upper, np.searchsorted(upper, np.arange(_STEPS + 1) / _STEPS, side="right")


_GRIDS = (_grid(EDGES), _grid(COARSE_EDGES))
_UPPER_EDGES, _FIRST_CELLS = np.stack([g[0] for g in _GRIDS]), np.stack([g[1] for g in _GRIDS])
_FINE, _COARSE = 0, 1
COARSE_STARTS = EDGES.searchsorted(COARSE_EDGES[:-1])
"""For each coarse cell, the first fine cell in it."""
_COARSE_START_OF_CELL = COARSE_STARTS[COARSE_STARTS.searchsorted(np.arange(CELLS), side="right") - 1]


def channels_of(width: int) -> int:
    return 1 if width == 1 else 1 + width


def joined(parts: Sequence[Pairs]) -> Pairs:
    if len(parts) == 1:
        return parts[0]
    probabilities, served, outcomes, weights, signs, segments, losses, amounts, thresholds = zip(
        *parts, strict=True
    )
    columns = max(each.shape[1] for each in segments)
    widened = [
        np.pad(each, ((0, 0), (0, more))) if (more := columns - each.shape[1]) else each for each in segments
    ]
    by_pair = [np.concatenate(each) for each in (served, outcomes, weights, signs, widened)]
    if any(map(len, amounts)):
        amounts = tuple(
            own if len(own) else np.zeros(len(each)) for own, each in zip(amounts, signs, strict=True)
        )
    last = np.concatenate(losses, axis=1), np.concatenate(amounts), thresholds[-1]
    return Pairs._make([np.concatenate(probabilities, axis=1), *by_pair, *last])


def added(keys: Ints, sums: Floats, pairs: Pairs, chosen: Ints, whose: int) -> tuple[Ints, Floats]:
    """The cells with the chosen pairs added to them."""
    channels = channels_of(pairs.probabilities.shape[2])
    segments = 1 + int(pairs.segments.max()) if whose & SEGMENTS and pairs.segments.size else 1
    places = np.zeros(segments * channels * len(VIEWS) * CELLS, np.int32)
    most = len(chosen) * (1 + pairs.segments.shape[1]) * channels * len(VIEWS)
    room = len(keys) + min(most, len(VIEWS) * (CELLS + segments * channels * len(COARSE_EDGES)))
    new_keys, new_sums = np.empty(room, np.int32), np.empty((room, N_SUMS))
    new_keys[: len(keys)], new_sums[: len(keys)] = keys, sums
    used = _add(new_keys, new_sums, len(keys), places, _UPPER_EDGES, _FIRST_CELLS, chosen, whose, *pairs[:7])
    return new_keys[:used].copy(), new_sums[:used].copy()


def merged(keys: list[Ints], sums: list[Floats]) -> tuple[Ints, Floats]:
    distinct, places = np.unique(np.concatenate(keys), return_inverse=True)
    totals = np.zeros((len(distinct), N_SUMS))
    np.add.at(totals, places, np.concatenate(sums))
    return distinct, totals


def off_fine_grid(keys: Ints, sums: Floats) -> tuple[Ints, Floats]:
    """The sums of each coarse cell gathered in its first fine one."""
    cells = keys % CELLS
    moved = np.where(keys < len(VIEWS) * CELLS, keys - cells + _COARSE_START_OF_CELL[cells], keys)
    return merged([moved.astype(np.int32)], [sums])


@compiled
def _add(
    keys: Ints,
    sums: Floats,
    used: int,
    places: Ints,
    upper_edges: Floats,
    first_cells: Ints,
    chosen: Ints,
    whose: int,
    probabilities: Floats,
    served: Bools,
    outcomes: Ints,
    weights: Floats,
    signs: Ints,
    segments: Records,
    losses: Floats,
) -> int:
    for known in range(used):
        if keys[known] < len(places):
            places[keys[known]] = known + 1
    width = probabilities.shape[2]
    channels = 1 if width == 1 else 1 + width
    first_column, end_column = -1 if whose & OVERALL else 0, segments.shape[1] if whose & SEGMENTS else 0
    for at in range(len(chosen)):
        pair = np.uint32(chosen[at])
        outcome, sign, size = outcomes[pair], float(signs[pair]), weights[pair]
        for view in range(2 if served[pair] else 1):
            if width == 1:
                p, y = probabilities[view, pair, 0], float(outcome)
                of_outcome = p if outcome else 1 - p
            else:
                top = 0
                for k in range(1, width):
                    top = k if probabilities[view, pair, k] > probabilities[view, pair, top] else top
                p, y = probabilities[view, pair, top], 1.0 * (top == outcome)
                of_outcome = probabilities[view, pair, outcome]
            for column in range(first_column, end_column):
                segment = segments[pair, column] if column >= 0 else 0
                if column >= 0 and segment == 0:
                    continue
                first_key = (segment * channels * 2 + view) * CELLS
                cell = _cell_of(p, _COARSE if segment else _FINE, upper_edges, first_cells)
                place, used = _place_of(first_key + cell, keys, sums, places, used)
                _add_to(sums, place, sign, size, p, y)
                sums[place, LOSS] += sign * size * losses[view, pair]
                sums[place, CERTAIN_WRONG] += sign * (of_outcome == 0)
                for k in range(channels - 1):
                    of_class = probabilities[view, pair, k]
                    cell = _cell_of(of_class, _COARSE, upper_edges, first_cells)
                    place, used = _place_of(first_key + (k + 1) * 2 * CELLS + cell, keys, sums, places, used)
                    _add_to(sums, place, sign, size, of_class, 1.0 * (outcome == k))
    return used


@compiled_step
def _cell_of(p: float, grid: int, upper_edges: Floats, first_cells: Ints) -> int:
    """Here and below, an unsigned index spares the test for one that counts from the end."""
    cell = first_cells[grid, np.uint32(p * _STEPS)]
    while p >= upper_edges[grid, np.uint32(cell)]:
        cell += 1
    return int(cell)


@compiled_step
def _place_of(key: int, keys: Ints, sums: Floats, places: Ints, used: int) -> tuple[np.uint32, int]:
    """Also how many places are in use, since a new key takes the next."""
    if places[np.uint32(key)] == 0:
        keys[used] = key
        for each in range(N_SUMS):
            sums[used, each] = 0.0
        used += 1
        places[key] = used
    return np.uint32(places[np.uint32(key)] - 1), used


@compiled_step
def _add_to(sums: Floats, place: np.uint32, sign: float, size: float, p: float, y: float) -> None:
    weight = sign * size
    sums[place, COUNT] += sign
    sums[place, WEIGHT] += weight
    sums[place, WEIGHT_SQ] += weight * size
    sums[place, P] += weight * p
    sums[place, P_SQ] += weight * p * p
    sums[place, Y] += weight * y
    sums[place, PY] += weight * p * y


def add_cells(keys: Ints, sums: Floats, segment: int, view: int, totals: Floats) -> None:
    """Add one segment's view to ``totals``, which is [channel, cell, sum]."""
    rest, cells = np.divmod(keys, CELLS)
    channels = rest // 2 - segment * len(totals)
    own = np.flatnonzero((rest % 2 == view) & (channels >= 0) & (channels < len(totals)))
    totals[channels[own], cells[own]] += sums[own]


def bin_of_cells(bins: int, binning: Binning) -> Ints:
    """For each grid, the bin that each of its cells lies in."""
    grids = (bin_starts(edges, edges, bins, binning) for edges in (EDGES, COARSE_EDGES))
    return np.array([starts.searchsorted(np.arange(CELLS), side="right") - 1 for starts in grids])


@compiled
def add_bins(keys: Ints, sums: Floats, bin_of_cell: Ints, totals: Floats) -> None:
    """Add to ``totals``, which is [segment, view, channel, bin, sum]."""
    channels = totals.shape[2]
    for place in range(len(keys)):
        cell, rest = keys[place] % CELLS, keys[place] // CELLS
        view, channel, segment = rest % 2, rest // 2 % channels, rest // 2 // channels
        if segment < len(totals):
            target = bin_of_cell[_COARSE if segment or channel else _FINE, cell]
            for each in range(N_SUMS):
                totals[segment, view, channel, target, each] += sums[place, each]
