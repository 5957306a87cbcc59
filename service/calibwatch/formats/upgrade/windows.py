"""Upgrades the windows."""

import numpy as np

from calibwatch.engine.windows.buckets import BEGINNING, Bucket
from calibwatch.engine.windows.days import DAY
from calibwatch.formats.convert import carried
from calibwatch.formats.v1 import model as v1
from calibwatch.formats.v2 import windows as v2


def upgrade_bucket(old: v1.Bucket) -> v2.Bucket:
    return carried(old, v2.Bucket, is_coarse=False, points=np.empty(0, v2.POINT), stakes=None)


def with_undated_days(axes: dict[str, list[Bucket]]) -> dict[str, list[Bucket]]:
    """Format 1 kept no days. Its pairs were all predicted by the time that the last one was counted at."""
    if "day" in axes or "time" not in axes:
        return axes
    latest = max(bucket.latest for bucket in axes["time"])
    return axes | {"day": [Bucket.empty(BEGINNING, (int(latest // DAY) + 1) * DAY)]}
