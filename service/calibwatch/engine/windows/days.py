"""Pairs by the UTC day of their prediction, however late their labels came.

Detail goes with age, and sooner when memory is short: first the fine grid, then days are pooled into calendar
months. The segments' cells are kept apart, so that many segments cost the model as a whole none of its days.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

import numpy as np

from calib_core.arrays import Floats, Ints
from calibwatch.engine.windows import tally
from calibwatch.engine.windows.buckets import BEGINNING, Bucket, cell_bytes, pooled, rewound
from calibwatch.engine.windows.measures import fitting_bins, point_of

DAY = 86400
FINE_DAYS = 128  # a quarter and its late labels; a day on the fine grid takes five times the memory
SINGLE_DAYS = 430  # fourteen months, so that a month can be set beside the same one a year before
# Late labels touch many days at once. Added in bulk they pay each day's cost once, for under 1 MB of memory.
VALUES_HELD, CALLS_HELD = 1 << 14, 256

Pool = Callable[[list[Bucket]], Bucket]


class Days:
    """A first bucket from ``BEGINNING`` is empty: it says that pairs before its end were not kept by day."""

    def __init__(
        self, channels: int, overall: Iterable[Bucket] = (), by_segment: Iterable[Bucket] = ()
    ) -> None:
        self._overall, self._by_segment = list(overall), list(by_segment)
        self._undated = (
            [self._overall.pop(0)] if self._overall and self._overall[0].start == BEGINNING else []
        )
        self._held: list[tuple[tally.Pairs, Floats]] = []
        self._held_values, self._room = 0, np.inf
        self._channels, self._bins = channels, (1, "width")
        self._measure()

    @property
    def dated_from(self) -> int:
        return self._undated[0].end if self._undated else BEGINNING

    def overall(self) -> list[Bucket]:
        self._flush()
        return self._overall

    def by_segment(self) -> list[Bucket]:
        self._flush()
        return self._by_segment

    def stored(self) -> list[Bucket]:
        """What ``overall`` was made from."""
        return self._undated + self.overall()

    def add(self, pairs: tally.Pairs, predicted_at: Floats, room_bytes: float, bins: tuple[int, str]) -> None:
        self._held.append((pairs, predicted_at))
        self._held_values += pairs.probabilities.size
        self._room, self._bins = room_bytes, bins
        if self._held_values >= VALUES_HELD or len(self._held) >= CALLS_HELD or self.nbytes > room_bytes:
            self._flush()

    def rewind(self, now: int) -> None:
        self._flush()
        day = now // DAY * DAY
        self._overall, self._by_segment = (
            rewound(each, day, day + DAY) for each in (self._overall, self._by_segment)
        )

    def _flush(self) -> None:
        if not self._held:
            return
        parts, times = zip(*self._held, strict=True)
        pairs, predicted_at = tally.joined(parts), np.concatenate(times)
        self._held, self._held_values = [], 0
        for start, chosen in _by_day(predicted_at):
            if start >= self.dated_from:
                _holding(self._overall, start).add(pairs, chosen, predicted_at, tally.OVERALL)
                if pairs.segments.shape[1]:
                    _holding(self._by_segment, start).add(pairs, chosen, predicted_at, tally.SEGMENTS)
        self._age()

    def _age(self) -> None:
        """Ages count days that have pairs, so that a history from years ago is kept as well as today's."""
        for buckets in (self._overall, self._by_segment):
            buckets[:-SINGLE_DAYS] = map(pooled, _months(buckets[:-SINGLE_DAYS]))
        for bucket in self._overall[:-FINE_DAYS]:
            bucket.leave_fine_grid()
        while self._measure() > self._room and (
            _pool_a_month(self._by_segment, pooled)
            or any(bucket.leave_fine_grid() for bucket in self._overall[:-1])
            or _pool_the_oldest(self._by_segment, pooled)
            or _pool_a_month(self._overall, self._pooled_with_points)
            or _pool_the_oldest(self._overall, self._pooled_with_points)
        ):
            pass

    def _pooled_with_points(self, buckets: list[Bucket]) -> Bucket:
        """So that the history keeps its point a day."""
        pool = pooled(buckets)
        bins = fitting_bins([pool], self._channels, *self._bins)
        pool.points = np.concatenate(
            [each.points if len(each.points) else point_of([each], self._channels, bins) for each in buckets]
        )
        return pool

    def _measure(self) -> int:
        points = sum(bucket.points.nbytes for bucket in self._overall)
        self.nbytes = cell_bytes(self._overall) + cell_bytes(self._by_segment) + points
        return self.nbytes


def _by_day(times: Floats) -> Iterator[tuple[int, Ints]]:
    """Each day's first second, and the places of its times."""
    first, last = math.floor(times.min() / DAY), math.floor(times.max() / DAY)
    if first == last:
        yield first * DAY, np.arange(len(times))
        return
    days = (np.floor(times / DAY) - first).astype(
        np.min_scalar_type(last - first)
    )  # narrow ones sort fastest
    order = np.argsort(days, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(days[order])) + 1):
        yield (first + int(days[chosen[0]])) * DAY, chosen


def _holding(buckets: list[Bucket], day: int) -> Bucket:
    place = bisect_right(buckets, day, key=attrgetter("end"))
    if place == len(buckets) or buckets[place].start > day:
        buckets.insert(place, Bucket.empty(day, day + DAY))
    return buckets[place]


def _pool_a_month(buckets: list[Bucket], pool: Pool) -> bool:
    """The oldest that is not pooled yet. The newest day is spared."""
    for place, month in enumerate(_months(buckets[:-1])):
        if len(month) > 1:
            buckets[place : place + len(month)] = [pool(month)]
            return True
    return False


def _pool_the_oldest(buckets: list[Bucket], pool: Pool) -> bool:
    if len(buckets) < 3:
        return False
    buckets[:2] = [pool(buckets[:2])]
    return True


def _months(buckets: list[Bucket]) -> list[list[Bucket]]:
    return [list(month) for _, month in groupby(buckets, lambda each: _months_spanned(each.start, each.end))]


@lru_cache(maxsize=4096)
def _months_spanned(start: int, end: int) -> bytes:
    return np.array([start, end - 1], "datetime64[s]").astype("datetime64[M]").tobytes()
