"""The corrections that compete in shadow, and one block's way through them: be scored, then learn."""

import math
from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.blocks import BLOCK_ROWS, CERTAIN, Clock, Rows
from calib_core.watch.detect.dispersion import INDEPENDENT
from calib_core.watch.refit import filters, snapshots, stacking, tracker
from calib_core.watch.refit.fit import VECTOR, Frame, fit_rows, information_of
from calib_core.watch.refit.gate import unchanged
from calib_core.watch.refit.snapshots import Snapshots
from calib_core.watch.refit.stacking import Stack
from calib_core.watch.refit.swings import Dispersions, Swings
from calib_core.watch.refit.tracker import Tracker
from calib_core.watch.spread import REACH, Spread, update_spread

# In information: from about 10 rows to about 50,000. The weights choose, so only the range matters.
MEMORIES = (8192.0, 2048.0, 512.0, 128.0, 32.0, 8.0, 2.0)
SCALE_MEMORY = MEMORIES.index(512.0)
# The points: the shape as it is, the change-point tracker, a temperature alone, a filter for each memory, and
# their mixture.
UNCHANGED, TRACKER, SCALE_ONLY, FIRST_FILTER = range(4)
MIXTURE = FIRST_FILTER + len(MEMORIES)
# Until a delay has passed, nothing has earned anything and the prior decides. It trusts the tracker while
# outcomes are independent, long memories once they cluster, and the base the more, the larger the swings.
UNCHANGED_PRIOR, TRACKER_PRIOR, MEMORY_PRIORS = 4.0, 100.0, (4.0, 4.0, 2.0, 2.0, 1.0, 0.5, 0.25)
# With K classes it trusts a temperature, which has so much less to learn than their shifts.
CLASS_SCALE_PRIOR = 24.0
# A delay of this many memories halves a filter's prior. Fewer refit later, and more safely.
STALE_MEMORIES = 3.0
# In information, once stretched. Less stretches the memories of smaller models too, and slows them.
LONGEST_DELAY = 1000.0
# Where corrected logits lie this far out and still miss, their curvature says nothing.
SATURATED = 15.0


class Candidates(NamedTuple):
    """There are no snapshots until the first rows have said where the logits lie."""

    spread: Records
    frame: Records
    points: Floats
    beliefs: Floats
    tracker: Tracker
    stack: Stack
    snapshots: Snapshots
    swings: Swings

    @classmethod
    def start(cls, width: int) -> Self:
        return cls(
            spread=np.zeros(1, dtype_of(Spread)),
            frame=np.zeros(1, dtype_of(Frame)),
            points=np.tile(unchanged(width), (MIXTURE + 1, 1)),
            beliefs=np.zeros((len(MEMORIES), 3, 1 + width)),
            tracker=Tracker.start(width),
            stack=Stack.start(MIXTURE),
            snapshots=Snapshots.start(MIXTURE + 1, 1 + width),
            swings=Swings.start(width),
        )

    def remembered(self, clock: Clock, seconds_a_row: float) -> tuple[int, float]:
        """About how many rows the mixture rests on, and when the first was predicted."""
        weights = self.stack.weights
        if weights[TRACKER] >= weights[FIRST_FILTER:].sum():
            regime = self.tracker.regime
            return max(int(clock.row - regime.row), BLOCK_ROWS), float(regime.at)
        memory = math.exp(np.average(np.log(MEMORIES), weights=weights[FIRST_FILTER:]))
        rows = max(round(clock.row * min(memory / clock.information, 1.0)), BLOCK_ROWS)
        return rows, float(clock.at - rows * seconds_a_row)


class Scratch(NamedTuple):
    """``likelihoods`` is what the mixture that was held gave each outcome of the block."""

    fit: Floats
    apart: Floats
    prior: Floats
    likelihoods: Floats
    values: Floats
    weights: Floats


@compiled_stage
def find_frame(
    candidates: Candidates,
    shaped: Floats,
    served: Floats,
    neutral: Floats,
    is_bounded: bool,
    scratch: Scratch,
) -> None:
    """One column is measured where it can tell most. K columns have no centre, only a width within a row."""
    width = shaped.shape[1]
    for i in range(BLOCK_ROWS):
        mean = square = 0.0
        for k in range(width):
            mean, square = mean + shaped[i, k] / width, square + (shaped[i, k] - shaped[i, 0]) ** 2 / width
        if width == 1:
            scratch.values[i] = mean
            scratch.weights[i] = neutral[i] * (served[i, 0] * (1 - served[i, 0]) + CERTAIN)
        else:
            scratch.values[i] = math.sqrt(max(square - (mean - shaped[i, 0]) ** 2, 0.0))
            scratch.weights[i] = neutral[i]
    spread: Spread = candidates.spread[0]
    frame: Frame = candidates.frame[0]
    update_spread(spread, scratch.values, scratch.weights)
    frame.centre = spread.centre if width == 1 else 0.0
    frame.width = spread.width if width == 1 else math.hypot(spread.centre, spread.width)
    frame.reach = REACH * min(width, 2) * frame.width if is_bounded else math.inf


@compiled_step
def stretch_for(candidates: Candidates, delay: float) -> float:
    """How many rows count as one, so that a busy model's memories outlast its swings and its delay."""
    swings: Dispersions = candidates.swings.dispersions[0]
    return max(min(swings.too_brief, delay / LONGEST_DELAY), 1.0)


@compiled_stage
def weigh_prior(prior: Floats, candidates: Candidates, dispersion: float, delay: float) -> None:
    """A candidate is the less likely to pay, the shorter its memory is beside the labels' delay."""
    swings: Dispersions = candidates.swings.dispersions[0]
    prior[UNCHANGED] = UNCHANGED_PRIOR * math.sqrt(max(swings.too_brief / INDEPENDENT, 1.0))
    prior[TRACKER] = TRACKER_PRIOR / max(dispersion / INDEPENDENT, 1.0) ** 2
    for each in range(len(MEMORIES)):
        prior[FIRST_FILTER + each] = MEMORY_PRIORS[each] / (
            1 + (delay / MEMORIES[each] / STALE_MEMORIES) ** 2
        )
    is_binary = candidates.points.shape[1] == 2
    prior[SCALE_ONLY] = prior[FIRST_FILTER + SCALE_MEMORY] / 2 if is_binary else CLASS_SCALE_PRIOR
    total = 0.0
    for each in range(MIXTURE):
        total += prior[each]
    for each in range(MIXTURE):
        prior[each] /= total


@compiled_stage
def restart(candidates: Candidates, clock: Clock, prior: Floats) -> None:
    """Every candidate begins at the first one's point, with nothing earned."""
    frame: Frame = candidates.frame[0]
    points = candidates.points
    for each in range(1, MIXTURE + 1):
        for k in range(points.shape[1]):
            points[each, k] = points[UNCHANGED, k]
    for each in range(len(MEMORIES)):
        memory = MEMORIES[each]
        filters.begin(candidates.beliefs[each], points[UNCHANGED], frame, memory, memory / filters.SLOPE_PACE)
    tracker.restart(candidates.tracker, points[UNCHANGED], frame, clock, MEMORIES[0])
    stacking.restart(candidates.stack, prior)
    snapshots.take(candidates.snapshots, points, -math.inf, 0.0)


@compiled_stage
def score(candidates: Candidates, rows: Rows, start: int, weights: Floats, scratch: Scratch) -> bool:
    """Score each row with the points held when it was predicted, and fit the block at the mixture's now.

    Returns whether the mixture, as it is now, was certain of a row and wrong.
    """
    held, mixture, low = candidates.snapshots.points[0], candidates.points[MIXTURE], 0
    while True:
        is_last, point, found, high = low == BLOCK_ROWS, mixture, scratch.values, BLOCK_ROWS
        if is_last:
            low = 0
        else:
            until = snapshots.held_at(candidates.snapshots, rows.predicted_until[start + low])
            point, found, high = held[MIXTURE], scratch.likelihoods, low + 1
            while high < BLOCK_ROWS and rows.predicted_until[start + high] < until:
                high += 1
        part = slice(start + low, start + high)
        blundered = fit_rows(
            scratch.fit,
            point,
            candidates.frame[0],
            rows.shaped[part],
            rows.outcomes[part],
            weights[low:high],
            found[low:high],
        )
        if not is_last:
            stacking.score(candidates.stack, scratch.fit, held, scratch.apart)
            # With prompt labels the two fits are one.
            is_last = high - low == BLOCK_ROWS
            for k in range(len(mixture)):
                is_last &= point[k] == mixture[k]
        if is_last:
            return blundered
        low = high


@compiled_stage
def learn(candidates: Candidates, clock: Clock, blundered: bool, stretch: float, scratch: Scratch) -> bool:
    """False if the candidates must begin again, on standardised logits."""
    frame: Frame = candidates.frame[0]
    points, fit, information = candidates.points, scratch.fit, information_of(scratch.fit)
    mixture = points[MIXTURE]
    swings: Dispersions = candidates.swings.dispersions[0]
    extent = mixture[0] * frame.width + abs(mixture[0] * frame.centre + mixture[1]) / 2
    if not extent < (SATURATED if blundered else math.inf):
        points[UNCHANGED].fill(-frame.centre / frame.width)
        points[UNCHANGED, 0], candidates.snapshots.used[0] = 1 / frame.width, 0
        return False
    tracker.track(candidates.tracker, fit, mixture, information, frame, clock, points[TRACKER])
    for each in range(len(MEMORIES)):
        belief, point = candidates.beliefs[each], points[FIRST_FILTER + each]
        filters.wander(belief, fit, frame, information, MEMORIES[each])
        filters.learn(belief, fit, mixture)
        for k in range(len(point)):
            point[k] = belief[VECTOR, k]
        filters.keep_ranking(point, belief, frame)
    filters.without_shifts(
        points[SCALE_ONLY], points[FIRST_FILTER + SCALE_MEMORY], candidates.beliefs[SCALE_MEMORY]
    )
    stacking.reweigh(candidates.stack, scratch.prior, swings.too_brief / stretch)
    mixture.fill(0.0)
    for each in range(MIXTURE):
        for k in range(len(mixture)):
            mixture[k] += candidates.stack.weights[each] * points[each, k]
    return True
