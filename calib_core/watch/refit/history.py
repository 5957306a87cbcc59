"""The latest judged rows, kept for refits that need rows."""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records, lengthened
from calib_core.watch.blocks import BLOCK_ROWS


def capacity_rows(width: int) -> int:
    """About 40 KB for two classes, where corrections do most refits, and at most 3 MB for 1,000."""
    if width == 1:
        return 4096
    return max(min(16_384, 750_000 // width) // BLOCK_ROWS, 4) * BLOCK_ROWS


class KeptRows(NamedTuple):
    logits: Floats
    outcomes: Ints
    weights: Floats
    predicted_at: Floats

    def part(self, rows: slice) -> "KeptRows":
        return KeptRows(self.logits[rows], self.outcomes[rows], self.weights[rows], self.predicted_at[rows])


class History(msgspec.Struct):
    """A ring of blocks that grows to its capacity, since most models of a fleet are small."""

    logits: Records
    outcomes: Ints
    weights: Records
    block_at: Floats
    rows: int = 0

    @classmethod
    def start(cls, width: int) -> Self:
        return cls(np.zeros((0, width), "f4"), np.zeros(0, "i2"), np.zeros(0, "f4"), np.zeros(0))

    def append(self, logits: Floats, outcomes: Ints, weights: Floats, predicted_at: Floats) -> None:
        capacity = capacity_rows(self.logits.shape[1])
        needed = min(self.rows + len(outcomes), capacity)
        if needed > len(self.outcomes):
            self._grow(min(1 << (needed - 1).bit_length(), capacity))
        done = 0
        while done < len(outcomes):
            place = self.rows % capacity
            count = min(len(outcomes) - done, capacity - place)
            source, target = slice(done, done + count), slice(place, place + count)
            self.logits[target], self.outcomes[target] = logits[source], outcomes[source]
            self.weights[target] = weights[source]
            blocks = slice(place // BLOCK_ROWS, (place + count) // BLOCK_ROWS)
            self.block_at[blocks] = predicted_at[source][::BLOCK_ROWS]
            done, self.rows = done + count, self.rows + count

    def since(self, row: int) -> KeptRows:
        """The rows from ``row`` on that are still held and may be learned from, oldest first."""
        places = np.arange(max(row, self.rows - len(self.outcomes), 0), self.rows) % max(
            len(self.outcomes), 1
        )
        places = places[self.weights[places] > 0]
        logits = self.logits[places].astype(np.float64)
        return KeptRows(
            logits[:, 0] if logits.shape[1] == 1 else logits,
            self.outcomes[places],
            self.weights[places].astype(np.float64),
            self.block_at[places // BLOCK_ROWS],
        )

    def _grow(self, rows: int) -> None:
        self.logits, self.outcomes, self.weights = (
            lengthened(each, rows) for each in (self.logits, self.outcomes, self.weights)
        )
        self.block_at = lengthened(self.block_at, rows // BLOCK_ROWS)
