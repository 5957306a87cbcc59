"""One model version's windows, by time and by count, and its pairs by the day of their prediction."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calib_core.sums import COUNT, N_SUMS
from calibwatch.engine.windows import tally
from calibwatch.engine.windows.buckets import Bucket, Buckets, Tiers, rewound, tiers_for
from calibwatch.engine.windows.days import Days
from calibwatch.engine.windows.measures import Bins, fitting_bins, in_bins, point_for_each, point_of
from calibwatch.engine.windows.stakes import summed_around
from calibwatch.settings import ModelSettings, duration_seconds, window_count

_GROWTH_TO_REFIT_BINS = 1.05  # choosing reads every bucket, which each scrape cannot afford


class Window(NamedTuple):
    """``start`` is the first second that it covers, for a window by time."""

    buckets: list[Bucket]
    start: float | None = None


class Windows:
    def __init__(self, width: int, axes: Mapping[str, list[Bucket]] | None = None) -> None:
        axes = axes or {}
        self._width, self._channels = width, tally.channels_of(width)
        self.by_time = Buckets(axes.get("time", []), keeps_all=True)
        self.by_count = Buckets(axes.get("count", []), keeps_all=False)
        self.days = Days(self._channels, axes.get("day", []), axes.get("segment day", []))
        self._budget = math.inf
        self._fitting: dict[tuple[int, str], Bins] = {}
        self._fitted_at = 0

    def axes(self) -> dict[str, list[Bucket]]:
        """Every bucket, under the names that they are stored by."""
        by_day = {"day": self.days.stored(), "segment day": self.days.by_segment()}
        self._fit(self._window_bytes())
        return {"time": self.by_time.buckets, "count": self.by_count.buckets} | by_day

    def add(
        self,
        pairs: tally.Pairs,
        predicted_at: Floats,
        times: Floats,
        positions: Ints,
        now: int,
        total: int,
        settings: ModelSettings,
    ) -> None:
        """``positions`` number the pairs in the order they were counted, of which there are ``total``.

        The windows and the days each have half of the memory, and what the other leaves unused.
        """
        time_tiers, count_tiers = _tiers(settings.windows)
        self.by_time.add(pairs, np.floor(times).astype(np.int64), times, now, time_tiers)
        self.by_count.add(pairs, positions, times, total, count_tiers)
        self._budget, used = settings.window_memory_mb * 2**20, self._window_bytes()
        room = max(self._budget - used, self._budget / 2)
        self.days.add(pairs, predicted_at, room, (settings.bins, settings.binning))
        self._fit(used)
        if total > _GROWTH_TO_REFIT_BINS * self._fitted_at:
            self._fitting, self._fitted_at = {}, total

    def rewind(self, now: int) -> None:
        """Pairs that were dated later are taken to be of this second."""
        self.by_time.buckets = rewound(self.by_time.buckets, now, now + 1)
        self.days.rewind(now)
        for bucket in self.by_count.buckets:
            if bucket.latest > now:
                bucket.earliest, bucket.latest, bucket.saved = min(bucket.earliest, now), now, False

    def pairs_by_segment(self, segments: int) -> Floats:
        pairs: Floats = self.segment_bins(self.by_time.buckets, Bins(1), segments)[:, 0, 0, 0, COUNT]
        return pairs

    def forget_segments(self, numbers: list[int]) -> None:
        cells_a_segment = self._channels * len(tally.VIEWS) * tally.CELLS
        for bucket in (*self.by_time.buckets, *self.by_count.buckets, *self.days.by_segment()):
            bucket.drop_cells(np.isin(bucket.keys // cells_a_segment, numbers))
            if bucket.stakes:
                bucket.stakes.forget_segments(numbers)

    def nbytes(self) -> int:
        return self._window_bytes() + self.days.nbytes

    def _window_bytes(self) -> int:
        return self.by_time.nbytes() + self.by_count.nbytes()

    def _fit(self, used: int) -> None:
        while used > max(self._budget - self.days.nbytes, self._budget / 2):
            axes = sorted((self.by_time, self.by_count), key=Buckets.nbytes, reverse=True)
            if not any(axis.coarsen() for axis in axes):
                break
            used = self._window_bytes()

    def select(self, name: str, now: float, total: int) -> Window:
        count, seconds = _span(name)
        if count:
            return Window(self.by_count.since(total - count))
        if seconds:
            buckets = self.by_time.since(now - seconds)
            return Window(buckets, buckets[0].start if buckets else now - seconds)
        return Window(self.by_time.buckets)

    def cells(self, buckets: Iterable[Bucket], segment: int, view: str) -> Floats:
        """Sums as [channel, cell, sum]."""
        totals = np.zeros((self._channels, tally.CELLS, N_SUMS))
        for bucket in buckets:
            tally.add_cells(bucket.keys, bucket.sums, segment, tally.VIEWS.index(view), totals)
        return totals

    def around(self, buckets: Sequence[Bucket], thresholds: Sequence[float]) -> tuple[Floats, list[bool]]:
        """Sums as [threshold, view, zone, sum], and whether each threshold's are estimated."""
        totals = [summed_around(each, [b.around(each, self._width) for b in buckets]) for each in thresholds]
        return np.array([each.sums for each in totals]), [each.is_estimated for each in totals]

    def bins_for(self, settings: ModelSettings) -> Bins:
        """Chosen on all its pairs, so that its windows, views and segments can be compared."""
        if (asked := (settings.bins, settings.binning)) not in self._fitting:
            self._fitting[asked] = fitting_bins(self.by_time.buckets, self._channels, *asked)
        return self._fitting[asked]

    def segment_bins(self, buckets: Iterable[Bucket], bins: Bins, segments: int) -> Floats:
        """Sums as [segment, view, channel, bin, sum]."""
        return in_bins(buckets, self._channels, bins, segments)

    def point(self, buckets: Sequence[Bucket], bins: Bins) -> Records:
        return point_of(buckets, self._channels, bins)

    def point_for_each(self, buckets: Sequence[Bucket], bins: Bins) -> Records:
        return point_for_each(buckets, self._channels, bins)

    def bins(self, buckets: Iterable[Bucket], bins: Bins) -> Floats:
        """The same for segment 0 alone. Every scrape asks for it, so each bucket keeps its share."""
        totals = np.zeros((len(tally.VIEWS), self._channels, bins.number, N_SUMS))
        for bucket in buckets:
            if (binned := bucket.binned.get(bins)) is None:
                binned = self.segment_bins([bucket], bins, 0)[0]
                # With many classes and few pairs, the share would be far larger than the bucket.
                if self._channels == 1 or binned.nbytes <= bucket.sums.nbytes:
                    bucket.binned = {bins: binned}
            totals += binned
        return totals


@cache
def _span(name: str) -> tuple[int | None, float | None]:
    return window_count(name), duration_seconds(name)


@cache
def _tiers(names: tuple[str, ...]) -> tuple[Tiers, Tiers]:
    seconds = tuple(math.ceil(span) for span in map(duration_seconds, names) if span)
    counts = tuple(span for span in map(window_count, names) if span)
    return tiers_for(seconds or (86400,), by_count=False), tiers_for(counts, by_count=True)
