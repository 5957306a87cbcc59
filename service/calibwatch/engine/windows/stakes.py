"""What a bucket keeps for a model that has thresholds or amounts. Others have none of it.

Both go by one probability a pair: the positive class's, or for three or more classes the top label's.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from calib_core.arrays import Bools, Floats, Ints, Records, lengthened
from calib_core.cells import COARSE_EDGES, EDGES
from calib_core.compiled import compiled, compiled_step
from calib_core.money import ACTUAL, AMOUNT, CHANCE, EXPECTED, N_MONEY, PRICED, SIZES, SQUARES
from calib_core.sums import COUNT, N_SUMS, WEIGHT, WEIGHT_SQ, P, Y
from calib_core.thresholds import ZONES, zone_edges
from calibwatch.engine.windows import tally

SIZE_ROWS = len(SIZES) + 1
_VIEWS = len(tally.VIEWS)
_SECOND_CLASS = 2  # a channel


class _Chosen(NamedTuple):
    chosen: Ints
    probabilities: Floats
    served: Bools
    outcomes: Ints
    weights: Floats
    signs: Ints


class Around(msgspec.Struct):
    """``sums`` is [view, zone, sum]. Those of pairs from before the threshold was set come from the cells.

    It ``is_estimated`` if that meant splitting a cell.
    """

    threshold: float
    sums: Floats
    is_estimated: bool


class Stakes(msgspec.Struct):
    """``money`` is [row, view, sum]: a row for each size of amount, and then one for each segment number."""

    width: int
    around: list[Around]
    money: Floats

    @staticmethod
    def empty(width: int) -> "Stakes":
        return Stakes(width, [], np.zeros((0, _VIEWS, N_MONEY)))

    def nbytes(self) -> int:
        return self.money.nbytes + sum(each.sums.nbytes for each in self.around)

    def add(self, pairs: tally.Pairs, chosen: Ints, whose: int) -> None:
        common = _Chosen(
            chosen, pairs.probabilities, pairs.served, pairs.outcomes, pairs.weights, pairs.signs
        )
        for each in self.around:
            _add_around(each.sums, zone_edges(each.threshold), common)
        if len(pairs.amounts):
            highest = int(pairs.segments.max(initial=0)) if whose & tally.SEGMENTS else 0
            if SIZE_ROWS + highest > len(self.money):
                self.money = lengthened(self.money, SIZE_ROWS + highest)
            _add_money(self.money, SIZES, pairs.amounts, pairs.segments, whose, common)

    def forget_segments(self, numbers: list[int]) -> None:
        self.money[[row for number in numbers if (row := segment_row(number)) < len(self.money)]] = 0


def segment_row(number: int) -> int:
    return SIZE_ROWS + number - 1


def summed_money(stakes: Iterable[Stakes | None], rows: int = 0) -> Floats:
    """With at least that many rows."""
    parts = [each.money for each in stakes if each]
    total = np.zeros((max([rows, *map(len, parts)]), _VIEWS, N_MONEY))
    for part in parts:
        total[: len(part)] += part
    return total


def summed_around(threshold: float, parts: Sequence[Around]) -> Around:
    sums = sum((each.sums for each in parts), np.zeros((_VIEWS, ZONES, N_SUMS)))
    return Around(threshold, sums, any(each.is_estimated for each in parts))


def from_cells(threshold: float, keys: Ints, sums: Floats, width: int, *, is_coarse: bool) -> Around:
    """A cell that a zone's edge cuts is split by the lengths of its parts."""
    if not len(keys):
        return summed_around(threshold, [])
    rest, cells = np.divmod(keys, tally.CELLS)
    own = rest // _VIEWS == (_SECOND_CLASS if width == 2 else 0)
    lower = (COARSE_EDGES if width == 2 else EDGES)[cells[own]]
    grid = COARSE_EDGES if width == 2 or is_coarse else EDGES
    upper = grid[grid.searchsorted(lower, side="right")]
    below = ((zone_edges(threshold)[:, np.newaxis] - lower) / (upper - lower)).clip(0, 1)
    is_in_view = rest[own] % _VIEWS == np.arange(_VIEWS)[:, np.newaxis, np.newaxis]
    is_split = (below > 0) & (below < 1) & (sums[own, COUNT] > 0)
    return Around(threshold, (np.diff(below, axis=0) * is_in_view) @ sums[own], bool(is_split.any()))


@compiled_step
def _yes_or_no(probabilities: Floats, view: int, pair: int, outcome: int) -> tuple[float, float]:
    width = probabilities.shape[2]
    if width <= 2:
        return probabilities[view, pair, width - 1], float(outcome)
    top = 0
    for k in range(1, width):
        top = k if probabilities[view, pair, k] > probabilities[view, pair, top] else top
    return probabilities[view, pair, top], 1.0 * (top == outcome)


@compiled
def _add_around(sums: Floats, edges: Floats, pairs: _Chosen) -> None:
    chosen, probabilities, served, outcomes, weights, signs = pairs
    for pair in chosen:
        weight = signs[pair] * weights[pair]
        for view in range(2 if served[pair] else 1):
            p, y = _yes_or_no(probabilities, view, pair, outcomes[pair])
            zone = int(p >= edges[1]) + int(p >= edges[2]) + int(p >= edges[3])
            sums[view, zone, COUNT] += signs[pair]
            sums[view, zone, WEIGHT] += weight
            sums[view, zone, WEIGHT_SQ] += weight * weights[pair]
            sums[view, zone, P] += weight * p
            sums[view, zone, Y] += weight * y


@compiled
def _add_money(
    money: Floats, sizes: Floats, amounts: Floats, segments: Records, whose: int, pairs: _Chosen
) -> None:
    chosen, probabilities, served, outcomes, weights, signs = pairs
    first_column, end_column = (
        -1 if whose & tally.OVERALL else 0,
        segments.shape[1] if whose & tally.SEGMENTS else 0,
    )
    for pair in chosen:
        sign, stake, size = signs[pair], weights[pair] * amounts[pair], 0
        while size < len(sizes) and amounts[pair] >= sizes[size]:
            size += 1
        for view in range((2 if served[pair] else 1) if stake else 0):
            p, y = _yes_or_no(probabilities, view, pair, outcomes[pair])
            for column in range(first_column, end_column):
                if column < 0 or segments[pair, column]:
                    row = size if column < 0 else len(sizes) + int(segments[pair, column])
                    money[row, view, PRICED] += sign
                    money[row, view, AMOUNT] += sign * stake
                    money[row, view, EXPECTED] += sign * stake * p
                    money[row, view, ACTUAL] += sign * stake * y
                    money[row, view, CHANCE] += sign * stake * stake * p * (1 - p)
                    money[row, view, SQUARES] += sign * (stake * (y - p)) ** 2
