"""The Brier terms as points in time."""

from itertools import pairwise

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.sums import COUNT
from calibwatch.engine.model_version import ModelVersion
from calibwatch.engine.windows.buckets import OVER_TIME, Bucket
from calibwatch.engine.windows.measures import Bins, point_from
from calibwatch.engine.windows.tally import VIEWS
from calibwatch.engine.windows.windows import Windows
from calibwatch.settings import ModelSettings
from calibwatch.views.dates import Dates, select_days
from calibwatch.views.plain import View, rfc3339
from calibwatch.views.reports import window_of

ENOUGH_DAYS = 7
MOST_MISSING = 0.05  # labels that came after days were pooled; more could bias those days' points


def history_view(
    model_version: ModelVersion, settings: ModelSettings, now: float, window: str | Dates = "all"
) -> View:
    """A window has points of about equal size. Dates, and "all" in time, have one for each day."""
    windows = model_version.windows
    bins, by = windows.bins_for(settings), "day"
    if isinstance(window, Dates):
        points = _daily_points(windows, select_days(windows.days, window, by_segment=False)[0], bins)
        start, end = -np.inf if window.start is None else window.start, window.end
        points = [
            each for each in points if each["latest"] >= start and (end is None or each["earliest"] < end)
        ]
    elif window != "all":
        buckets, _ = window_of(model_version, window, settings, now)
        points, by = _even_points(windows, buckets, bins), "window"
    else:
        points, by = _whole_history(windows, bins)
    return {"by": by, "points": list(map(_point_view, points))}


def _whole_history(windows: Windows, bins: Bins) -> tuple[list[Records], str]:
    """In a model's first days, by whichever way of keeping its pairs splits them finest."""
    days = _daily_points(windows, windows.days.overall(), bins)
    undated = [bucket for bucket in windows.by_time.buckets if bucket.end <= windows.days.dated_from]
    choices = [(_even_points(windows, undated, bins) + days, "day")]
    if len(days) < ENOUGH_DAYS:
        choices.insert(0, (_even_points(windows, windows.by_time.buckets, bins), "window"))
        choices.append((_points_by_count(windows, bins), "window"))
    return min(
        choices, key=lambda choice: max((round(float(each["n"])) for each in choice[0]), default=np.inf)
    )


def _points_by_count(windows: Windows, bins: Bins) -> list[Records]:
    """The count windows hold the latest pairs alone, so the first point has all the others."""
    every, latest = windows.by_time.buckets, windows.by_count.buckets
    if not latest:
        return []
    older, points = (
        windows.bins(every, bins) - windows.bins(latest, bins),
        _even_points(windows, latest, bins),
    )
    if not older[0, 0, :, COUNT].any():
        return points
    older[older[..., COUNT] < 0.5] = 0  # what rounding left in a bin that the latest pairs fill alone
    start = min(each.earliest for each in every)
    return [point_from(older, start, max(start, latest[0].earliest))[0], *points]


def _point_view(point: Records) -> View:
    return {
        "from": rfc3339(float(point["earliest"])),
        "to": rfc3339(float(point["latest"])),
        "n": round(float(point["n"])),
    } | {view: {name: point[name][place] for name in OVER_TIME} for place, view in enumerate(VIEWS)}


def _daily_points(windows: Windows, buckets: list[Bucket], bins: Bins) -> list[Records]:
    points: list[Records] = []
    for bucket, whole in zip(buckets, windows.point_for_each(buckets, bins), strict=True):
        are_current = len(bucket.points) and bucket.points["n"].sum() >= (1 - MOST_MISSING) * whole["n"]
        points += list(bucket.points) if are_current else [whole]
    return points


def _even_points(windows: Windows, buckets: list[Bucket], bins: Bins) -> list[Records]:
    pairs = np.array([windows.segment_bins([each], Bins(1), 0)[0, 0, 0, 0, COUNT] for each in buckets])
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
