"""A model version's windows. The grids in `calib_core.cells` give the keys their meaning."""

from typing import Annotated

from calib_core.arrays import Floats, Ints
from calibwatch.formats.schema import Array, Stored


class Bucket(Stored):
    start: int
    end: int
    earliest: float
    latest: float
    keys: Annotated[Ints, Array("<i4", "cells")]
    sums: Annotated[Floats, Array("<f8", "cells", 9)]
    is_coarse: bool
