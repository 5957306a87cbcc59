"""A model's segments, numbered in the order in which they first came."""

import math
from itertools import count

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calib_core.calibrators.offsets import Offsets, row_totals
from calibwatch.intake.batch import first_appearances
from calibwatch.intake.schema import MAX_SEGMENT_DIMENSIONS

MAX_SEGMENTS_TIMES_CLASSES = 20_000
TABLES_KEPT = 16  # of offsets; the labels that arrive together were served by a few versions
FEW_EVENTS = 20
"""More than a stray name gathers, and too few to say anything of a real model, version or segment."""


class SegmentTable(msgspec.Struct, dict=True):
    """``numbers`` maps "country:KR" to a number from 1. ``overflowed`` says that some were turned away.

    ``young`` has, for those with few events, how many and when the last came. A free dimension is "".
    """

    dimensions: list[str] = []
    numbers: dict[str, int] = {}
    overflowed: bool = False
    young: dict[str, tuple[int, int]] = {}

    def __post_init__(self) -> None:
        self._tables: dict[Offsets, Floats] = {}

    def totals(self, offsets: Offsets, segments: Records) -> Floats:
        """What the offsets add to rows with these segment numbers."""
        if offsets not in self._tables:
            if len(self._tables) >= TABLES_KEPT:
                del self._tables[next(iter(self._tables))]
            self._tables[offsets] = offsets.table(self.numbers)
        return row_totals(self._tables[offsets], segments)

    def name(self, number: int) -> str:
        return next(name for name, own in self.numbers.items() if own == number)

    def highest(self) -> int:
        return max(self.numbers.values(), default=0)

    def remove(self, names: list[str]) -> None:
        for name in names:
            del self.numbers[name], self.young[name]
        used = {name.partition(":")[0] for name in self.numbers}
        self.dimensions = [each * (each in used) for each in self.dimensions]
        self.overflowed, self._tables = False, {}

    def number_rows(self, places: Ints, table: list[str], received: Floats, limit: int) -> Records:
        """Each event's segment in each dimension, or 0. Events past the limit still count overall."""
        if table == [""]:
            return np.zeros((len(places), len(self.dimensions)), np.uint16)
        numbered = np.zeros((len(table), MAX_SEGMENT_DIMENSIONS), np.uint16)
        for _, place in first_appearances(places, len(table)):
            for name in filter(None, table[place].split("\t")):
                dimension = name.partition(":")[0]
                if name in self.numbers or self._admit(dimension, name, limit):
                    numbered[place, self.dimensions.index(dimension)] = self.numbers[name]
        if self.young:
            self._count_young(places, table, received)
        return numbered[:, : len(self.dimensions)].take(places, 0)

    def known_rows(self, places: Ints, table: list[str]) -> Records:
        """The same for events that have been numbered before, though not by dimension."""
        numbered = np.zeros((len(table), MAX_SEGMENT_DIMENSIONS), np.uint16)
        for place in np.unique(places).tolist():
            numbers = [self.numbers.get(name, 0) for name in table[place].split("\t")]
            numbered[place, : len(numbers)] = numbers
        return numbered.take(places, 0)

    def _count_young(self, places: Ints, table: list[str], received: Floats) -> None:
        events, latest = np.bincount(places, minlength=len(table)), np.zeros(len(table))
        latest[places] = received
        for place in np.flatnonzero(events).tolist():
            for name in self.young.keys() & table[place].split("\t"):
                seen, at = self.young[name]
                self.young[name] = seen + int(events[place]), max(at, math.floor(latest[place]))
                if self.young[name][0] >= FEW_EVENTS:
                    del self.young[name]

    def _admit(self, dimension: str, name: str, limit: int) -> bool:
        is_new = dimension not in self.dimensions
        if len(self.numbers) >= limit or sum(map(bool, self.dimensions)) + is_new > MAX_SEGMENT_DIMENSIONS:
            self.overflowed = True
            return False
        if is_new and "" in self.dimensions:
            self.dimensions[self.dimensions.index("")] = dimension
        elif is_new:
            self.dimensions.append(dimension)
        used = set(self.numbers.values())
        self.numbers[name], self.young[name] = next(free for free in count(1) if free not in used), (0, 0)
        self._tables = {}
        return True
