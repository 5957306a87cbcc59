"""A model version's windows. The grids in `calib_core.cells` give the keys their meaning."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.engine.windows import buckets
from calibwatch.formats.schema import Array, Stored, numbers

POINT = np.dtype(
    numbers("<f8", "earliest latest n")
    + numbers("(2,)<f8", "brier reliability resolution uncertainty ece log_loss")
)


class Around(Stored):
    threshold: float
    sums: Annotated[Floats, Array("<f8", 2, 4, 9)]
    is_estimated: bool


class Stakes(Stored):
    width: int
    around: list[Around]
    money: Annotated[Floats, Array("<f8", "rows", 2, 6)]


class Bucket(Stored):
    start: int
    end: int
    earliest: float
    latest: float
    keys: Annotated[Ints, Array("<i4", "cells")]
    sums: Annotated[Floats, Array("<f8", "cells", 9)]
    is_coarse: bool
    points: Annotated[Records, Array(POINT, "days", working=buckets.POINT)]
    stakes: Stakes | None
