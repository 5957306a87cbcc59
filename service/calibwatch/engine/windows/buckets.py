"""Buckets along one axis (seconds, or pairs counted), which grow coarser with age.

A window is the whole buckets that lie inside it, so nothing is ever subtracted to expire it. Each bucket
carries its own bounds, which is why history survives a change of windows.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from operator import attrgetter

import msgspec
import numpy as np

from calib_core.arrays import Bools, Floats, Ints, Records
from calib_core.compiled import compiled
from calib_core.sums import N_SUMS
from calibwatch.engine.windows import tally
from calibwatch.engine.windows.stakes import Around, Stakes, from_cells, summed_around, summed_money

BEGINNING = -(1 << 62)
_START = attrgetter("start")

Tiers = tuple[tuple[int, int], ...]
"""(span, width) by rising span: what may still lie in that window goes in buckets of that width."""

_SECOND_WIDTHS = (1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 28 * 86400)
_COUNT_WIDTHS = tuple(factor * 10**power for power in range(9) for factor in (1, 5))

OVER_TIME = ("brier", "reliability", "resolution", "uncertainty", "ece", "log_loss")
POINT = np.dtype(
    [(name, "<f8") for name in ("earliest", "latest", "n")]
    + [(name, "<f8", (len(tally.VIEWS),)) for name in OVER_TIME]
)
_NO_POINTS = np.empty(0, POINT)


@cache
def tiers_for(spans: tuple[int, ...], *, by_count: bool) -> Tiers:
    """Widths divide one another and are at most a twelfth of their window."""
    widths = _COUNT_WIDTHS if by_count else _SECOND_WIDTHS
    return tuple((span, max(w for w in widths if w == 1 or w * 12 <= span)) for span in sorted(set(spans)))


class Bucket(msgspec.Struct, dict=True):
    """Holds the pairs from ``start`` up to but not including ``end``, and their earliest and latest times.

    One that ``is_coarse`` tells scores apart only as the coarse grid does. ``points`` has the measures
    of the days that were pooled into it for lack of memory, as they stood then.
    """

    start: int
    end: int
    earliest: float
    latest: float
    keys: Ints
    sums: Floats
    is_coarse: bool = False
    points: Records = msgspec.field(default_factory=lambda: _NO_POINTS)
    stakes: Stakes | None = None

    def __post_init__(self) -> None:
        self.saved = False
        self.binned: dict[object, Floats] = {}

    @staticmethod
    def empty(start: int, end: int) -> "Bucket":
        return Bucket(start, end, np.inf, -np.inf, np.empty(0, np.int32), np.empty((0, N_SUMS)))

    def add(self, pairs: tally.Pairs, chosen: Ints, times: Floats, whose: int) -> None:
        if self.stakes or pairs.thresholds or len(pairs.amounts):
            width, thresholds = (
                pairs.probabilities.shape[2],
                pairs.thresholds if whose & tally.OVERALL else (),
            )
            self.stakes = self.stakes or Stakes.empty(width)
            self.stakes.around = [self.around(each, width) for each in thresholds]
            self.stakes.add(pairs, chosen, whose)
        self.keys, self.sums = tally.added(self.keys, self.sums, pairs, chosen, whose)
        if self.is_coarse:
            self.keys, self.sums = tally.off_fine_grid(self.keys, self.sums)
        self.earliest, self.latest = _span(times, chosen, self.earliest, self.latest)
        self.saved, self.binned = False, {}

    def around(self, threshold: float, width: int) -> Around:
        for each in self.stakes.around if self.stakes else ():
            if each.threshold == threshold:
                return each
        return from_cells(threshold, self.keys, self.sums, width, is_coarse=self.is_coarse)

    def drop_cells(self, is_dropped: Bools) -> None:
        if is_dropped.any():
            self.keys, self.sums, self.saved = self.keys[~is_dropped], self.sums[~is_dropped], False

    def leave_fine_grid(self) -> bool:
        """False if it had already."""
        if self.is_coarse:
            return False
        self.keys, self.sums = tally.off_fine_grid(self.keys, self.sums)
        self.is_coarse, self.saved, self.binned = True, False, {}
        return True


@compiled
def _span(times: Floats, chosen: Ints, earliest: float, latest: float) -> tuple[float, float]:
    for pair in chosen:
        earliest, latest = min(earliest, times[pair]), max(latest, times[pair])
    return earliest, latest


class Buckets:
    """With ``keeps_all``, what is older than every window pools in one bucket; otherwise it is dropped."""

    def __init__(self, buckets: list[Bucket], *, keeps_all: bool) -> None:
        self.buckets = buckets
        self._keeps_all = keeps_all
        self._aged_at: tuple[int, Tiers] | None = None

    def since(self, start: float) -> list[Bucket]:
        return self.buckets[bisect_left(self.buckets, start, key=_START) :]

    def add(self, pairs: tally.Pairs, at: Ints, times: Floats, now: int, tiers: Tiers) -> None:
        self._age(now, tiers)
        order = at.argsort(kind="stable")
        ordered, low = at.take(order), 0
        while low < len(order):
            bucket = self._holding(int(ordered[low]), now, tiers)
            high = int(ordered.searchsorted(bucket.end))
            if self._keeps_all or bucket.start != BEGINNING:
                bucket.add(pairs, order[low:high], times, tally.OVERALL | tally.SEGMENTS)
            low = high

    def _holding(self, at: int, now: int, tiers: Tiers) -> Bucket:
        buckets = self.buckets
        place = bisect_right(buckets, at, key=_START)
        if place and at < buckets[place - 1].end:
            return buckets[place - 1]
        start, end = _bounds(at, now, tiers)
        if place:
            start = max(start, buckets[place - 1].end)
        if place < len(buckets):
            end = min(end, buckets[place].start)
        bucket = Bucket.empty(start, end)
        if self._keeps_all or start != BEGINNING:
            buckets.insert(place, bucket)
        return bucket

    def _age(self, now: int, tiers: Tiers) -> None:
        moment = (now // tiers[0][1] if tiers else 0, tiers)
        if moment == self._aged_at:
            return
        self._aged_at = moment
        groups: list[list[Bucket]] = []
        group_end = BEGINNING
        for bucket in self.buckets:
            start, end = _bounds(bucket.end - 1, now, tiers)
            if start == BEGINNING and not self._keeps_all:
                continue
            if bucket.start >= start and end == group_end:
                groups[-1].append(bucket)
            else:
                groups.append([bucket])
            group_end = end if bucket.start >= start else BEGINNING
        self.buckets = [pooled(group) for group in groups]

    def nbytes(self) -> int:
        return cell_bytes(self.buckets)

    def coarsen(self) -> bool:
        """Pool the two neighbours that are narrowest for their age, sparing the newest bucket."""
        if len(self.buckets) < 3:
            return False
        now = self.buckets[-1].end
        costs = [(b.end - a.start) / (now - b.end) for a, b in pairwise(self.buckets[:-1])]
        place = costs.index(min(costs))
        self.buckets[place : place + 2] = [pooled(self.buckets[place : place + 2])]
        return True


def _bounds(at: int, now: int, tiers: Tiers) -> tuple[int, int]:
    """The widest bucket around ``at`` that no finer window reaches into."""
    if not tiers:
        return BEGINNING, -BEGINNING
    oldest = (now - tiers[-1][0]) // tiers[-1][1] * tiers[-1][1]
    if at < oldest:
        return BEGINNING, oldest
    width = tiers[0][1]
    for (span, _), (_, wider) in pairwise(tiers):
        if at // wider * wider + wider > now - span:
            break
        width = wider
    return at // width * width, at // width * width + width


def cell_bytes(buckets: Sequence[Bucket]) -> int:
    stakes = sum(bucket.stakes.nbytes() for bucket in buckets if bucket.stakes)
    return sum(len(bucket.keys) for bucket in buckets) * (8 * N_SUMS + 4) + stakes


def pooled(buckets: Sequence[Bucket]) -> Bucket:
    if len(buckets) == 1:
        return buckets[0]
    keys, sums = tally.merged([b.keys for b in buckets], [b.sums for b in buckets])
    earliest, latest = min(b.earliest for b in buckets), max(b.latest for b in buckets)
    pool = Bucket(buckets[0].start, buckets[-1].end, earliest, latest, keys, sums)
    if stakes := [bucket.stakes for bucket in buckets if bucket.stakes]:
        width, thresholds = stakes[0].width, sorted({each.threshold for own in stakes for each in own.around})
        around = [summed_around(each, [b.around(each, width) for b in buckets]) for each in thresholds]
        pool.stakes = Stakes(width, around, summed_money(stakes))
    if any(bucket.is_coarse for bucket in buckets):
        pool.leave_fine_grid()
    return pool


def rewound(buckets: list[Bucket], start: int, end: int) -> list[Bucket]:
    """With all that reach past ``start`` pooled into one that stops at ``end``, if any goes further."""
    if not buckets or buckets[-1].end <= end:
        return buckets
    first = bisect_right(buckets, start, key=attrgetter("end"))
    pool = pooled(buckets[first:])
    pool.start, pool.end, pool.saved = min(pool.start, start), end, False
    pool.earliest, pool.latest = min(pool.earliest, end - 1), min(pool.latest, end - 1)
    return [*buckets[:first], pool]
