"""The names of the segment numbers that rows carry."""

import msgspec
import numpy as np

from calib_core.arrays import Bools, Floats, Ints
from calib_core.calibrators.offsets import Offsets, row_totals, shifted
from calib_core.scores import as_classes

TABLES_KEPT = 16  # of offsets; the labels that arrive together were served by a few versions


class SegmentNumbers(msgspec.Struct, dict=True):
    """``numbers`` maps "country:KR" to a number from 1. Whoever changes it calls `note_change`."""

    numbers: dict[str, int] = {}

    def __post_init__(self) -> None:
        self.note_change()

    def note_change(self) -> None:
        self._tables: dict[Offsets, Floats] = {}
        self._within: dict[tuple[str, ...], Bools] = {}

    def name(self, number: int) -> str:
        return next(name for name, own in self.numbers.items() if own == number)

    def highest(self) -> int:
        return max(self.numbers.values(), default=0)

    def within(self, dimensions: tuple[str, ...]) -> Bools:
        """By number, whether the segment is of one of these dimensions."""
        if dimensions not in self._within:
            found = self._within[dimensions] = np.zeros(self.highest() + 1, bool)
            found[[own for name, own in self.numbers.items() if name.partition(":")[0] in dimensions]] = True
        return self._within[dimensions]

    def table(self, offsets: Offsets) -> Floats:
        if offsets not in self._tables:
            if len(self._tables) >= TABLES_KEPT:
                del self._tables[next(iter(self._tables))]
            self._tables[offsets] = offsets.table(self.numbers)
        return self._tables[offsets]

    def shifted(self, served: Floats, offsets: Offsets | None, segments: Ints) -> Floats:
        """What a base map served, with the offsets for rows that have these segment numbers."""
        return shifted(served, row_totals(self.table(offsets), segments)) if offsets else served

    def thinning(self, offsets: Offsets | None, segments: Ints, outcomes: Ints) -> Floats:
        """Weights of at most 1 that undo the offsets, so that a base map can be learned beneath them.

        Each outcome is weighted by the inverse of what the offsets multiply its odds by.
        """
        if not offsets:
            return np.ones(len(outcomes))
        totals = row_totals(self.table(offsets), segments)
        totals = as_classes(totals, logits=True) if totals.ndim == 1 else totals
        weights: Floats = np.exp(totals.min(axis=1) - totals[np.arange(len(outcomes)), outcomes])
        return weights
