"""A model's past, loaded on its own clock before the first live event."""

import math

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints
from calibwatch.intake.batch import REJECTED, Batch
from calibwatch.intake.validate import EARLIEST_TIME


def replayed_at(batch: Batch) -> Floats:
    """Each event is received at its timestamp. A rejected one's must not move the clock."""
    return np.where(batch.events["flags"] & REJECTED, EARLIEST_TIME, batch.events["time"])


class LoadedHistory(msgspec.Struct):
    """``position`` is the last row taken of the history called ``name``, which added what follows ``after``.

    ``is_loading`` holds from the first such row until the first live event.
    """

    name: str = ""
    position: int = -1
    after: float = -math.inf
    until: float = -math.inf
    is_loading: bool = False

    def admit(self, name: str, positions: Ints, times: Floats, events_so_far: int) -> int:
        """The first of these rows that is new. They are noted as taken, if the model can still take them."""
        position, after = (self.position, self.after) if name == self.name else (-1, self.until)
        times = np.maximum.accumulate(times)
        first = int(
            max(positions.searchsorted(position, side="right"), times.searchsorted(after, side="right"))
        )
        self.is_loading |= not events_so_far
        if self.is_loading and first < len(times):
            self.name, self.position, self.after = name, int(positions[-1]), after
            self.until = max(self.until, float(times[-1]))
        return first
