"""When to warn, when to take a warning back, and when the positives in hand justify a refit."""

import math
from typing import Literal, NamedTuple

import msgspec

from calib_core.calibrators import Calibrator
from calib_core.nowcast.change import BURST_STEPS, ChangePoint, Criteria, Search, burst_evidence
from calib_core.nowcast.cohorts import Cohorts
from calib_core.nowcast.swing import STEADY_SWING, swing_around, swing_between_cohorts
from calib_core.nowcast.timing import NEGLIGIBLE_SPEED, Timing, likeliest_timing, timing_of
from calib_core.nowcast.triangle import Triangle, is_complete

# Evidence is in nats. A warning is withdrawn below the first: more withdraws sooner, and lets it flap.
WITHDRAW_NATS = 2.0
# That the change has ended: this puts off a warning or a refit, and twice it withdraws. Less does by chance.
DOUBT_NATS = 3.0
# The prior odds that a drift leaves the speed as it was. More makes refits steadier, and wronger if not.
SAME_SPEED_NATS = 4.0
# To refit, or to forget the curve for another speed. More is slower, and makes a wrong one rarer.
SURE_NATS = 9.0
# The shares of its positives that a change's first cohort should have, for a speed to explain it and for a
# refit. Higher is slower; lower rests more on quick positives, which may have their own channel.
SHARE_TO_EXPLAIN, SHARE_TO_REFIT = 0.5, 0.85
# A change is news if it is this many of the model's usual swings, and this large on the logit. Less warns of
# more, which would cost little while their labels settle.
SWINGS_TO_WARN, SMALLEST_SHIFT = 4, 0.2


class Finding(NamedTuple):
    """The verdict ``speed`` explains a change: since then, positives come ``speed`` times as fast."""

    verdict: Literal["warn", "refit", "speed"]
    change: ChangePoint
    since: float
    speed: float
    shift: float
    evidence: float


class Nowcast(msgspec.Struct):
    """While a warning stands, ``side`` is 1 or -1, ``began`` is its first cohort, and ``confirmed``
    the step in which the evidence last held.
    """

    cohorts: Cohorts
    side: int = 0
    began: int = 0
    confirmed: int = 0
    speed: float = 1.0
    """Of reports, against that at the start."""
    past_horizon: float = 0.0
    """The share of positives that slower reports have put beyond the horizon, where they pass for zeros."""

    def look(self, calibrator: Calibrator, since: float, criteria: Criteria) -> Finding | None:
        """At the end of a step, judge the cohorts that began at ``since`` or later."""
        cohorts, step, standing = self.cohorts, self.cohorts.step_seconds, self.side
        criteria = criteria._replace(paused_steps=cohorts.paused_steps)
        most, change = cohorts.count_since(since), None
        if most > 0:
            triangle = cohorts.triangle(calibrator).in_positives(most)
            change = self._strongest(triangle, most, criteria)
        if change is None:
            self.side *= cohorts.now - self.confirmed <= BURST_STEPS
            return None
        self.side, self.confirmed = 0, cohorts.now

        timing = likeliest_timing(triangle, change, criteria.tolerance)
        if _explains(timing, change, criteria):
            first = cohorts.now + 1 - timing.cohorts
            self.speed *= timing.speed
            is_slower = math.log(self.speed) < -NEGLIGIBLE_SPEED
            self.past_horizon = is_slower * max(self.past_horizon, timing.past_horizon)
            cohorts.forget_before(first)  # their curve no longer holds
            return Finding("speed", change, float(first * step), timing.speed, 0.0, timing.speed_evidence)

        self.side, self.began = change.side, cohorts.now + 1 - change.cohorts
        warning = Finding("warn", change, float(self.began * step), 1.0, change.shift, change.evidence)
        if standing == change.side and timing.speed_evidence < SURE_NATS:
            return _refit(triangle, warning, criteria) or warning
        return warning

    def swing(self, calibrator: Calibrator) -> float:
        """On the logit, from one cohort to the next."""
        triangle = self.cohorts.triangle(calibrator)
        return swing_between_cohorts(triangle.in_positives(len(triangle.positives)))

    def end_of_burst(self, calibrator: Calibrator, settled_to: float) -> float:
        """If the next cohorts to settle hold a steady model's burst, the time at which they end, or -inf."""
        cohorts, step = self.cohorts, self.cohorts.step_seconds
        unsettled = int(min(cohorts.now + 1 - settled_to / step, cohorts.positives.shape[1]))
        triangle = cohorts.triangle(calibrator).in_positives(unsettled)
        if is_complete(triangle.positives) and burst_evidence(triangle, unsettled) > SURE_NATS:
            swing = swing_around(triangle, 0)
            if swing is not None and swing <= STEADY_SWING:
                return float((cohorts.now + 1 - unsettled + BURST_STEPS) * step)
        return -math.inf

    def _strongest(self, triangle: Triangle, most: int, criteria: Criteria) -> ChangePoint | None:
        """On each side, the likeliest start is tried, and that of a standing warning."""
        found = []
        for side in (1, -1):
            search = Search(triangle, side, criteria)
            rough, stands = search.rough[:most], side == self.side
            tried = {int(rough.argmax()) + 1}
            if stands:
                tried.add(min(self.cohorts.now + 1 - self.began, most))
            least, ended = (WITHDRAW_NATS, 2 * DOUBT_NATS) if stands else (criteria.threshold, DOUBT_NATS)
            changes = (
                search.examine(each, stands=stands) for each in sorted(tried) if rough[each - 1] > least
            )
            smallest = _smallest_shift(criteria) / (2 if stands else 1)
            found += [
                each
                for each in changes
                if each.evidence > least and each.evidence_it_ended < ended and side * each.shift > smallest
            ]
        found = [each for each in found if each.side == self.side or _is_unusual(triangle, each)]
        return max(found, key=lambda each: each.evidence, default=None)


def _is_unusual(triangle: Triangle, change: ChangePoint) -> bool:
    return abs(change.shift) > SWINGS_TO_WARN * (swing_around(triangle, change.cohorts) or 0)


def _smallest_shift(criteria: Criteria) -> float:
    return max(SMALLEST_SHIFT, 2 * criteria.tolerance)


def _explains(timing: Timing, change: ChangePoint, criteria: Criteria) -> bool:
    return (
        timing.speed_evidence > SURE_NATS
        and timing.rate_evidence < criteria.threshold
        and change.side * (timing.speed - 1) > 0
        and timing.share_in >= SHARE_TO_EXPLAIN
    )


def _refit(triangle: Triangle, warning: Finding, criteria: Criteria) -> Finding | None:
    """Only once no speed could excuse the map, and while the youngest cohorts do not speak against it."""
    change, threshold = warning.change, max(criteria.threshold, SURE_NATS)
    if not (criteria.silence_is_negative and is_complete(triangle.positives)):
        return None
    swing = swing_around(triangle, change.cohorts)
    if swing is None or swing > STEADY_SWING:
        return None
    search = Search(triangle, change.side, criteria)
    if search.examine(change.cohorts).evidence < threshold or change.evidence_it_ended > DOUBT_NATS:
        return None
    timing = timing_of(triangle, change, change.cohorts, criteria.tolerance)
    if timing.share_in < SHARE_TO_REFIT or timing.rate_evidence < threshold:
        return None
    other_speed = 1 / (1 + math.exp(SAME_SPEED_NATS - timing.speed_evidence))  # its posterior probability
    shift = change.shift + other_speed * (timing.shift - change.shift)
    if change.side * shift < _smallest_shift(criteria):
        return None
    return Finding("refit", change, warning.since, timing.speed, shift, timing.rate_evidence)
