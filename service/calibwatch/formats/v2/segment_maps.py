"""The offsets by segment that are being learned."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of
from calib_core.watch.refit import leads, offsets
from calibwatch.formats.schema import Array, Stored, numbers, require
from calibwatch.formats.v2.shadow import LEAD, Snapshots, Stack

ROUND = np.dtype(
    [
        *numbers("<i8", "rows"),
        *numbers("<f8", "information"),
        *numbers("<i8", "highest"),
        *numbers("?", "is_unsaved"),
        *numbers(
            "<f8",
            "saved_at gain rows_scored dispersion seconds_between_versions seconds_to_serve least_moved",
        ),
    ]
)
SEGMENT = np.dtype([*numbers("?", "is_learned"), *numbers("<i8", "column")])


class Learner(Stored):
    round: Annotated[Records, Array(ROUND, 1, working=dtype_of(offsets.Round))]
    lead: Annotated[Records, Array(LEAD, 1, working=dtype_of(leads.Lead))]
    segments: Annotated[Records, Array(SEGMENT, "segments", working=dtype_of(offsets.Segment))]
    sums: Annotated[Floats, Array("<f8", "segments", "width", 4, 3)]
    points: Annotated[Floats, Array("<f8", 6, "offsets")]
    stack: Stack
    snapshots: Snapshots

    def verify(self) -> None:
        """Compiled code checks no index."""
        shapes = self.snapshots.points.shape[1:], (len(self.stack.gains) + 1, self.sums[..., 0, 0].size)
        require(set(shapes) == {self.points.shape}, f"offsets of {self.points.shape} have parts of {shapes}")


class SegmentMaps(Stored):
    learner: Learner | None
    dimensions: list[str]
    regret: float
    reviewed_at: float
    is_due: bool
