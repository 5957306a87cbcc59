"""A model's segments, numbered in the order in which they first came."""

import math
from itertools import count

import numpy as np
from msgspec import field

from calib_core.arrays import Floats, Ints, Records
from calib_core.calibrators.offsets import Offsets
from calib_core.watch import SegmentNumbers
from calibwatch.intake.batch import first_appearances
from calibwatch.intake.schema import MAX_SEGMENT_DIMENSIONS

MAX_SEGMENTS_TIMES_CLASSES = 20_000
FEW_EVENTS = 20
"""More than a stray name gathers, and too few to say anything of a real model, version or segment."""


def most_segments(max_segments: int, width: int) -> int:
    return min(max_segments, MAX_SEGMENTS_TIMES_CLASSES // max(width, 1))


class SegmentTable(SegmentNumbers):
    """``overflowed`` says that some were turned away.

    ``young`` has, for those with few events, how many and when the last came. A free dimension is "".
    """

    dimensions: list[str] = field(default_factory=list)
    overflowed: bool = False
    young: dict[str, tuple[int, int]] = field(default_factory=dict)

    def remove(self, names: list[str]) -> None:
        for name in names:
            del self.numbers[name], self.young[name]
        used = {name.partition(":")[0] for name in self.numbers}
        self.dimensions = [each * (each in used) for each in self.dimensions]
        self.overflowed = False
        self.note_change()

    def check_room(self, offsets: Offsets, max_segments: int) -> None:
        """A row is kept with its tracked segments alone, so no other's offset could be counted as served."""
        needed, width = len(self.numbers.keys() | offsets.by_name()), offsets.width
        if needed > max(most_segments(max_segments, width), len(self.numbers)):
            limit = f"max_segments is {max_segments}: raise it"
            if needed > (most := most_segments(needed, width)):
                limit = f"it can have only {most} with {width} classes"
            raise ValueError(f"with the map's offsets the model would have {needed} segments, and {limit}")
        if len({*self.dimensions, *offsets.by_dimension} - {""}) > MAX_SEGMENT_DIMENSIONS:
            raise ValueError(
                f"with the map's offsets the model would have more than {MAX_SEGMENT_DIMENSIONS} dimensions"
            )

    def track(self, offsets: Offsets) -> None:
        """For good, since a rollback may bring them back. `check_room` comes first."""
        self._number([name for name in offsets.by_name() if name not in self.numbers])
        for name in offsets.by_name():
            self.young.pop(name, None)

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
        self._number([name])
        self.young[name] = 0, 0
        return True

    def _number(self, names: list[str]) -> None:
        used = set(self.numbers.values())
        for name, number in zip(names, (free for free in count(1) if free not in used), strict=False):
            dimension = name.partition(":")[0]
            if dimension not in self.dimensions and "" in self.dimensions:
                self.dimensions[self.dimensions.index("")] = dimension
            elif dimension not in self.dimensions:
                self.dimensions.append(dimension)
            self.numbers[name] = number
        self.note_change()
