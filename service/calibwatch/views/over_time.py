"""The Brier terms as points in time."""

from itertools import pairwise

import numpy as np

from calib_core.arrays import Floats
from calib_core.sums import COUNT
from calibwatch.engine.windows.buckets import Bucket
from calibwatch.engine.windows.tally import VIEWS
from calibwatch.engine.windows.windows import Windows
from calibwatch.views.plain import View, rfc3339
from calibwatch.views.reports import measures_of

ENOUGH_DAYS = 7
_MEASURES = ("brier", "reliability", "resolution", "uncertainty", "ece", "log_loss")


def history_view(windows: Windows, bins: int) -> View:
    """A point for each day of predictions. In a model's first days, its windows show more."""
    days, by_time, by_count = windows.days.overall(), windows.by_time.buckets, windows.by_count.buckets
    undated = [bucket for bucket in by_time if bucket.end <= windows.days.dated_from]
    groups, by = _even_groups(windows, undated) + [[day] for day in days], "day"
    if len(days) < ENOUGH_DAYS:
        is_backfill = len(by_time) < 6 and len({bucket.latest for bucket in by_count}) > len(by_time)
        if len(finer := _even_groups(windows, by_count if is_backfill else by_time)) >= len(groups):
            groups, by = finer, "window"
    return {"by": by, "points": [_point(windows, group, bins) for group in groups]}


def _point(windows: Windows, buckets: list[Bucket], bins: int) -> View:
    measures = measures_of(windows.segment_bins(buckets, bins, 0)[0])
    earliest, latest = min(each.earliest for each in buckets), max(each.latest for each in buckets)
    return {"from": rfc3339(earliest), "to": rfc3339(latest), "n": round(measures["n"][0])} | {
        view: {name: measures[name][place] for name in _MEASURES} for place, view in enumerate(VIEWS)
    }


def _even_groups(windows: Windows, buckets: list[Bucket]) -> list[list[Bucket]]:
    pairs = np.array([windows.segment_bins([each], 1, 0)[0, 0, 0, 0, COUNT] for each in buckets])
    return [buckets[low:high] for low, high in pairwise([*_even_starts(pairs), len(buckets)]) if high > low]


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
