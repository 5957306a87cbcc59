"""The state of the compiled loop, and the call that runs it."""

import math
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calib_core.watch import directions
from calib_core.watch.detector import Detector
from calib_core.watch.dispersion import STRETCH, STRETCH_BLOCKS
from calib_core.watch.ranking import RANKING
from calib_core.watch.records import WatchPolicy
from calib_core.watch.scan import WHOLE, scan
from calib_core.watch.spread import SPREAD
from calib_core.watch.step import NEVER, STEP
from calib_core.watch.tracker import GUESS, GUESSES, TRACKER
from calib_core.watch.weights import TYPICAL_WEIGHT

RESTING_WEALTH_ROWS = 200


class Chunk(NamedTuple):
    """Whole blocks of rows, with what the current map makes of them, in the order `scan` takes."""

    logits: Floats
    served: Floats
    judged: Floats
    gains: Floats
    outcomes: Ints
    given_weights: Floats
    predicted_at: Floats
    segments: Ints
    timing: Ints
    weights: Floats


class Judge(msgspec.Struct):
    """Single records are arrays of length one, so that compiled code can change them in place."""

    steps: Records
    typical_weights: Records
    spreads: Records
    stretches: Records
    rankings: Records
    trackers: Records
    guesses: Records
    overall: Detector
    segments: Detector

    @classmethod
    def start(cls, width: int) -> Self:
        count = directions.direction_count(width)
        judge = cls(
            np.zeros(1, STEP),
            np.zeros(max(width, 2), TYPICAL_WEIGHT),
            np.zeros(1, SPREAD),
            np.zeros((2, count, len(STRETCH_BLOCKS)), STRETCH),
            np.zeros(1, RANKING),
            np.zeros(1, TRACKER),
            np.zeros(GUESSES, GUESS),
            Detector.start(width, count),
            Detector.start(width, directions.segment_direction_count(width)),
        )
        judge.overall.make_room(WHOLE + 1)
        judge.step["review_row"] = NEVER
        judge.step["dispersion"] = judge.tracker["a"] = 1.0
        judge.step["labels_are_fair"] = True
        return judge

    @property
    def step(self) -> Any:
        return self.steps[0]

    @property
    def tracker(self) -> Any:
        return self.trackers[0]

    @property
    def ranking(self) -> Any:
        return self.rankings[0]

    @property
    def alarmed(self) -> bool:
        return bool(self.overall.groups[0]["alarmed"])

    @property
    def evidence(self) -> float:
        """How far wealth has come from where it rests to the alarm, on the log scale."""
        if self.alarmed:
            return 1.0
        wealth = float(self.overall.groups[0]["wealth"])
        rest = min(RESTING_WEALTH_ROWS * float(self.step["budget_a_row"]), 0.5)
        return 1 - math.log(wealth) / math.log(rest) if wealth > rest > 0 else 0.0

    def obey(self, policy: WatchPolicy, width: int, *, may_act: bool) -> None:
        step, methods = self.step, policy.methods_for(width)
        step["tolerance"] = policy.tolerance
        step["events_per_false_alarm"] = policy.events_per_false_alarm
        step["seconds_per_false_alarm"] = policy.seconds_per_false_alarm
        step["may_scale"], step["may_shift"] = "temperature" in methods, "platt" in methods
        step["may_offer"] = may_act and ("temperature" in methods or "platt" in methods)

    def run(self, first: int, chunk: Chunk) -> tuple[int, bool]:
        overall, segments = self.overall, self.segments
        return scan(
            first,
            *chunk,
            self.steps,
            self.typical_weights,
            self.spreads,
            self.stretches,
            self.rankings,
            self.trackers,
            self.guesses,
            *(overall.prior, overall.groups, overall.sums, overall.bets),
            *(segments.prior, segments.groups, segments.sums, segments.bets),
        )
