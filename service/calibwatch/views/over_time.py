"""The Brier terms as points in time."""

from itertools import pairwise

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.sums import COUNT
from calibwatch.engine.windows.buckets import OVER_TIME, Bucket
from calibwatch.engine.windows.tally import VIEWS
from calibwatch.engine.windows.windows import Windows
from calibwatch.views.plain import View, rfc3339

ENOUGH_DAYS = 7
MOST_MISSING = 0.05  # labels that came after days were pooled; more could bias those days' points


def history_view(windows: Windows, bins: int) -> View:
    """A point for each day of predictions. In a model's first days, its windows show more."""
    by_time, by_count = windows.by_time.buckets, windows.by_count.buckets
    days = [point for bucket in windows.days.overall() for point in _daily_points(windows, bucket, bins)]
    undated = [bucket for bucket in by_time if bucket.end <= windows.days.dated_from]
    points, by = _even_points(windows, undated, bins) + days, "day"
    if len(days) < ENOUGH_DAYS:
        is_backfill = len(by_time) < 6 and len({bucket.latest for bucket in by_count}) > len(by_time)
        if len(finer := _even_points(windows, by_count if is_backfill else by_time, bins)) >= len(points):
            points, by = finer, "window"
    return {"by": by, "points": list(map(_point_view, points))}


def _point_view(point: Records) -> View:
    return {
        "from": rfc3339(float(point["earliest"])),
        "to": rfc3339(float(point["latest"])),
        "n": round(float(point["n"])),
    } | {view: {name: point[name][place] for name in OVER_TIME} for place, view in enumerate(VIEWS)}


def _daily_points(windows: Windows, bucket: Bucket, bins: int) -> Records:
    whole = windows.point([bucket], bins)
    are_current = len(bucket.points) and bucket.points["n"].sum() >= (1 - MOST_MISSING) * whole["n"][0]
    return bucket.points if are_current else whole


def _even_points(windows: Windows, buckets: list[Bucket], bins: int) -> list[Records]:
    pairs = np.array([windows.segment_bins([each], 1, 0)[0, 0, 0, 0, COUNT] for each in buckets])
    bounds = pairwise([*_even_starts(pairs), len(buckets)])
    return [windows.point(buckets[low:high], bins)[0] for low, high in bounds if high > low]


def _even_starts(pairs: Floats) -> list[int]:
    """Where to cut buckets into points. A small bucket's reliability is noise that looks like drift."""
    enough = min(max(pairs.sum() / 40, 1000), pairs.sum() / 6, 20_000)
    starts, held = [], 0.0
    for index in reversed(range(len(pairs))):
        held += pairs[index]
        if held >= enough:
            starts.append(index)
            held = 0
    return [0, *reversed(starts[:-1])]
