"""A model's segments, numbered in the order in which they first came."""

import msgspec
import numpy as np

from calib_core.arrays import Ints, Records
from calibwatch.intake.batch import first_appearances
from calibwatch.intake.schema import MAX_SEGMENT_DIMENSIONS

MAX_SEGMENTS_TIMES_CLASSES = 20_000


class SegmentTable(msgspec.Struct):
    """``numbers`` maps "country:KR" to a number from 1. ``overflowed`` says that some were turned away."""

    dimensions: list[str] = []
    numbers: dict[str, int] = {}
    overflowed: bool = False

    def name(self, number: int) -> str:
        return list(self.numbers)[number - 1]

    def number_rows(self, places: Ints, table: list[str], limit: int) -> Records:
        """Each event's segment in each dimension, or 0. Events past the limit still count overall."""
        numbered = np.zeros((len(table), MAX_SEGMENT_DIMENSIONS), np.uint16)
        for _, place in first_appearances(places, len(table)):
            for name in filter(None, table[place].split("\t")):
                dimension = name.partition(":")[0]
                if name in self.numbers or self._admit(dimension, name, limit):
                    numbered[place, self.dimensions.index(dimension)] = self.numbers[name]
        return numbered[:, : len(self.dimensions)].take(places, 0)

    def _admit(self, dimension: str, name: str, limit: int) -> bool:
        is_new = dimension not in self.dimensions
        if len(self.numbers) >= limit or len(self.dimensions) + is_new > MAX_SEGMENT_DIMENSIONS:
            self.overflowed = True
            return False
        self.dimensions += [dimension] * is_new
        self.numbers[name] = len(self.numbers) + 1
        return True
