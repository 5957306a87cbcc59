"""One block's way through the drift test: residuals, the discount for clusters, and the bets."""

import math
from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Ints, Records, dtype_of, first
from calib_core.compiled import compiled_stage
from calib_core.watch.blocks import BLOCK_ROWS, Clock
from calib_core.watch.detect import directions
from calib_core.watch.detect.budget import OVERALL_SHARE, SEGMENTS_SHARE, Budget, Limits
from calib_core.watch.detect.detector import (
    RESTING_WEALTH_ROWS,
    Detector,
    Group,
    Terms,
    add_terms,
    settle_bets,
)
from calib_core.watch.detect.directions import UP_SQUARE, VARIANCE
from calib_core.watch.detect.dispersion import STRETCH_BLOCKS, Clusters, Stretch, update_dispersion
from calib_core.watch.detect.segments import FEW_FLAGGED, Traffic, judge_segments, shared_error
from calib_core.watch.spread import Spread

# The first group leaves out drifting segments. The second has all rows, and must agree to an alarm: on a
# model that is right overall, the rest of the traffic makes up for a segment that is wrong.
REST, WHOLE = 0, 1


class DriftTest(NamedTuple):
    """``dispersion`` is [side, direction]: what evidence is divided by."""

    limits: Records
    budget: Records
    spread: Records
    stretches: Records
    clusters: Records
    dispersion: Floats
    traffic: Records
    overall: Detector
    segments: Detector

    @classmethod
    def start(cls, width: int) -> Self:
        count = directions.direction_count(width)
        return cls(
            limits=np.zeros(1, dtype_of(Limits)),
            budget=np.zeros(1, dtype_of(Budget)),
            spread=np.zeros(1, dtype_of(Spread)),
            stretches=np.zeros((2, count, len(STRETCH_BLOCKS)), dtype_of(Stretch)),
            clusters=np.ones(1, dtype_of(Clusters)),
            dispersion=np.ones((2, count)),
            traffic=np.zeros(1, dtype_of(Traffic)),
            overall=Detector.start(width, count, groups=2),
            segments=Detector.start(width, directions.segment_direction_count(width), groups=1),
        )

    @property
    def group(self) -> Group:
        return first(self.overall.groups, Group)

    @property
    def evidence(self) -> float:
        """How far wealth has come from where it rests to the alarm, on the log scale."""
        wealth, rest = self.group.wealth, min(RESTING_WEALTH_ROWS * first(self.budget, Budget).a_row, 0.5)
        return min(1 - math.log(wealth) / math.log(rest), 1.0) if wealth > rest > 0 else 0.0


@compiled_stage
def judge_block(
    test: DriftTest,
    clock: Clock,
    row_terms: Floats,
    rest: Floats,
    segments: Ints,
    may_clear: bool,
    swings: float,
) -> tuple[bool, float]:
    """Returns whether there is news, and the block's information. ``rest`` is as `set_aside` leaves it.

    ``swings`` is the dispersion of spans of time that no map can follow.
    """
    limits: Limits = test.limits[0]
    budget: Budget = test.budget[0]
    traffic: Traffic = test.traffic[0]
    clusters: Clusters = test.clusters[0]
    overall: Group = test.overall.groups[REST]
    whole: Group = test.overall.groups[WHOLE]
    sums = test.overall.sums
    for i in range(BLOCK_ROWS):
        if rest[i] > 0 or traffic.has_segments:
            add_terms(sums[REST if rest[i] > 0 else WHOLE], row_terms[i])
    by_rows = update_dispersion(test.stretches, clock.row // BLOCK_ROWS + 1, sums[REST], test.dispersion)
    clusters.dispersion = max(by_rows, swings)
    add_terms(sums[WHOLE], sums[REST])
    information = (sums[WHOLE, VARIANCE, 0] * 2 + sums[WHOLE, UP_SQUARE, 0]) / 3
    overall.waiting_rows = whole.waiting_rows = BLOCK_ROWS
    news = False
    for number in range(WHOLE if traffic.has_segments else REST, -1, -1):
        may_raise = number == WHOLE or traffic.flagged_share < FEW_FLAGGED or whole.is_alarmed
        terms = Terms(limits.tolerance, 0.0, budget.a_row * OVERALL_SHARE, swings, may_raise, may_clear)
        news = settle_bets(test.overall, number, test.dispersion, clock, terms)
    sums[WHOLE].fill(0.0)
    if traffic.has_segments:
        excused = shared_error(test.overall.bets[REST]) if overall.is_alarmed else 0.0
        terms = Terms(limits.tolerance, excused, budget.a_row * SEGMENTS_SHARE, swings, True, may_clear)
        news |= judge_segments(test.segments, segments, row_terms, test.dispersion, clock, terms)
    return news, information
