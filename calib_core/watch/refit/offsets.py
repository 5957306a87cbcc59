"""The offsets by segment that compete in shadow. They are scored and weighted as the other candidates are.

Each memory holds, for each segment and class, a fading sum of Newton's working responses. A segment either
differs from its dimension's common level, by a normal amount, or does not (a spike-and-slab prior), and the
share that differ is learned. Offsets average 0 over the traffic, so that the base stays a good map alone.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Ints, Records, dtype_of, lengthened
from calib_core.compiled import compiled, compiled_stage, compiled_step
from calib_core.watch.blocks import BLOCK_ROWS, Rows, likelihood
from calib_core.watch.refit import leads, snapshots, stacking
from calib_core.watch.refit.fit import DIAGONAL, VECTOR
from calib_core.watch.refit.leads import CLEAR_LEAD, CLEAR_LEAD_A_CLUSTER, LARGEST_GAIN_A_ROW, Lead
from calib_core.watch.refit.snapshots import Snapshots
from calib_core.watch.refit.stacking import Stack

# In the whole model's information. The weights choose, so only the range matters.
MEMORIES = (400_000.0, 20_000.0, 1000.0, 50.0)
# The points: no offsets, those of each memory, and their mixture.
MIXTURE = 1 + len(MEMORIES)
# Of a segment that differs, on the logit. More follows a large difference sooner, and adds noise.
DEVIATION = 0.5
# About 30 rows. A segment with less gets no offset; a lower bar lists more of them, for next to no gain.
THIN_INFORMATION = 5.0
# Offsets are worked out anew after this many rows for each segment. Fewer are fresher, and slower.
ROUND_ROWS_A_SEGMENT = 2
RESPONSE, INFORMATION, DIFFERS = range(3)


class Segment:
    is_learned: bool
    column: int


class Round:
    """``highest`` is the highest segment number seen. ``gain`` is what the mixture has lately earned over no
    offsets, on ``rows_scored``. The last four are set from outside: the base does not follow
    a mean offset under ``least_moved``."""

    rows: int
    information: float
    highest: int
    is_unsaved: bool
    saved_at: float
    gain: float
    rows_scored: float
    dispersion: float
    seconds_between_versions: float
    seconds_to_serve: float
    least_moved: float


class Learner(NamedTuple):
    """``sums`` is [segment, class, memory, kind], and ``points`` [candidate, segment * width + class]."""

    round: Records
    lead: Records
    segments: Records
    sums: Floats
    points: Floats
    stack: Stack
    snapshots: Snapshots

    @classmethod
    def start(cls, width: int) -> Self:
        records = (np.zeros(1, dtype_of(Round)), np.zeros(1, dtype_of(Lead)), np.zeros(0, dtype_of(Segment)))
        stack = Stack.start(MIXTURE)
        stack.weights[:], records[0]["saved_at"] = 1 / MIXTURE, -math.inf
        arrays = np.zeros((0, width, len(MEMORIES), 3)), np.zeros((MIXTURE + 1, 0))
        held = Snapshots.start(MIXTURE + 1, 0)
        held.used[0], held.times[0] = 1, -math.inf
        return cls(*records, *arrays, stack, held)

    def with_room(self, segments: int) -> Self:
        more = (segments - len(self.segments)) * self.sums.shape[1]
        return self._replace(
            segments=lengthened(self.segments, segments),
            sums=lengthened(self.sums, segments),
            points=np.pad(self.points, ((0, 0), (0, more))),
            snapshots=self.snapshots._replace(
                points=np.pad(self.snapshots.points, ((0, 0), (0, 0), (0, more)))
            ),
        )

    def forget(self, numbers: Ints) -> None:
        width = self.sums.shape[1]
        places = (numbers[:, None] * width + np.arange(width)).ravel()
        self.sums[numbers] = self.points[:, places] = self.snapshots.points[:, :, places] = 0


@compiled
def follow(learner: Learner, rows: Rows, first: int, last: int, weights: Floats) -> None:
    """Score and learn these whole blocks. A row of no weight is passed over."""
    own: Round = learner.round[0]
    width = rows.anchored.shape[1]
    shifted, totals = np.empty((BLOCK_ROWS, width)), np.empty((width, MIXTURE + 2, 1 + BLOCK_ROWS))
    fit, apart = np.zeros((3, 1 + BLOCK_ROWS)), np.empty((MIXTURE, 1 + BLOCK_ROWS))
    prior = np.full(MIXTURE, 1 / MIXTURE)
    for start in range(first, last, BLOCK_ROWS):
        _save_if_delivered(learner, rows, start)
        snapshots.held_at(learner.snapshots, rows.predicted_until[start])
        _add_up(learner, rows, start, totals)
        _score(learner, rows, start, weights, totals, shifted)
        for k in range(width):
            _learn(learner, rows, start, weights, k, shifted, totals[k], fit)
            stacking.score(learner.stack, fit, totals[k], apart)
        own.rows += BLOCK_ROWS
        if own.rows >= ROUND_ROWS_A_SEGMENT * max(own.highest, BLOCK_ROWS) and own.information > 0:
            stacking.reweigh(learner.stack, prior, 1.0)
            _end_round(learner, rows.segments.shape[1])


@compiled_stage
def _save_if_delivered(learner: Learner, rows: Rows, start: int) -> None:
    own: Round = learner.round[0]
    for row in range(start, start + BLOCK_ROWS if own.is_unsaved else 0):
        at, predicted_at = rows.delivered_at[row], rows.predicted_until[start]
        if at > -math.inf and at >= own.saved_at + own.seconds_between_versions:
            served_at = at + own.seconds_to_serve
            snapshots.take(learner.snapshots, learner.points, served_at, served_at - predicted_at)
            stacking.end_period(learner.stack, predicted_at, served_at + own.seconds_between_versions)
            own.is_unsaved, own.saved_at = False, at
            return


@compiled_stage
def _add_up(learner: Learner, rows: Rows, start: int, totals: Floats) -> None:
    """What each candidate added to each row when it was predicted, and last what the mixture adds now."""
    own: Round = learner.round[0]
    held, width = learner.snapshots.points[0], len(totals)
    totals.fill(0.0)
    for i in range(BLOCK_ROWS):
        for column in range(rows.segments.shape[1]):
            number = int(rows.segments[start + i, column])
            segment: Segment = learner.segments[number]
            if segment.is_learned:
                segment.column, own.highest = column, max(own.highest, number)
                for k in range(width):
                    for each in range(1, MIXTURE + 1):
                        totals[k, each, 1 + i] += held[each, number * width + k]
                    totals[k, MIXTURE + 1, 1 + i] += learner.points[MIXTURE, number * width + k]


@compiled_stage
def _score(
    learner: Learner, rows: Rows, start: int, weights: Floats, totals: Floats, shifted: Floats
) -> None:
    """Write the probabilities with the mixture that was held, and count what it earned."""
    own: Round = learner.round[0]
    width, gain = len(totals), 0.0
    for i in range(BLOCK_ROWS):
        row = start + i
        total = 1 - rows.anchored[row, 0] if width == 1 else 0.0
        for k in range(width):
            shifted[i, k] = rows.anchored[row, k] * math.exp(totals[k, MIXTURE, 1 + i])
            total += shifted[i, k]
        for k in range(width):
            shifted[i, k] /= total
        if weights[row] > 0:
            outcome = rows.outcomes[row]
            without = likelihood(rows.anchored, row, outcome)
            gain += weights[row] * leads.gain_of(likelihood(shifted, i, outcome), without, LARGEST_GAIN_A_ROW)
            own.rows_scored += weights[row]
    own.gain += gain
    leads.extend_lead(learner.lead[0], gain, gain, max(CLEAR_LEAD, CLEAR_LEAD_A_CLUSTER * own.dispersion))


@compiled_stage
def _learn(
    learner: Learner,
    rows: Rows,
    start: int,
    weights: Floats,
    k: int,
    shifted: Floats,
    totals: Floats,
    fit: Floats,
) -> None:
    """One class. ``fit`` receives the rows' gradient and curvature, as if each had a shift of its own."""
    own: Round = learner.round[0]
    width = shifted.shape[1]
    for i in range(BLOCK_ROWS):
        row, p = start + i, shifted[i, k]
        residual = (rows.outcomes[row] == (1 if width == 1 else k)) - p
        curvature = weights[row] * (p * (1 - p) + residual**2) / 2 * width / max(width - 1, 1)
        fit[VECTOR, 1 + i], fit[DIAGONAL, 1 + i] = weights[row] * residual, curvature
        own.information += curvature / min(width, 2)
        left = weights[row] * residual - curvature * (totals[MIXTURE + 1, 1 + i] - totals[MIXTURE, 1 + i])
        for column in range(rows.segments.shape[1]):
            number = int(rows.segments[row, column])
            if learner.segments[number].is_learned:
                response = left + curvature * learner.points[MIXTURE, number * width + k]
                for memory in range(len(MEMORIES)):
                    learner.sums[number, k, memory, RESPONSE] += response
                    learner.sums[number, k, memory, INFORMATION] += curvature


@compiled_stage
def _end_round(learner: Learner, columns: int) -> None:
    own: Round = learner.round[0]
    width, points = learner.sums.shape[1], learner.points
    points[:, : (own.highest + 1) * width].fill(0.0)
    for column in range(columns):
        for k in range(width):
            for memory in range(len(MEMORIES)):
                _estimate(learner, column, k, memory)
    for place in range((own.highest + 1) * width):
        for each in range(1, MIXTURE):
            points[MIXTURE, place] += learner.stack.weights[each] * points[each, place]
    _fade(learner)
    own.rows, own.information, own.is_unsaved = 0, 0.0, True


@compiled_step
def _counts(learner: Learner, number: int, column: int, k: int) -> bool:
    """Whether the segment is of this dimension, and has rows enough for an offset."""
    segment: Segment = learner.segments[number]
    is_thin = learner.sums[number, k, 0, INFORMATION] < THIN_INFORMATION
    return segment.is_learned and segment.column == column and not is_thin


@compiled_stage
def _estimate(learner: Learner, column: int, k: int, memory: int) -> None:
    """One memory's offsets for one dimension and class: a step of expectation-maximisation."""
    own: Round = learner.round[0]
    cells, point, width = learner.sums[:, k, memory], learner.points[1 + memory], learner.sums.shape[1]
    numbers = range(1, own.highest + 1)
    count = differing = level = precision = 0.0
    for number in numbers:
        if _counts(learner, number, column, k):
            trust = 1 / (1 + cells[number, DIFFERS] * DEVIATION**2 * cells[number, INFORMATION])
            level += trust * cells[number, RESPONSE]
            precision += trust * cells[number, INFORMATION]
            count, differing = count + 1, differing + cells[number, DIFFERS]
    # The common level is the base's to mend, if it may.
    level = level / (precision + 1e-300) if own.least_moved < math.inf else 0.0
    total = mass = 0.0
    for number in numbers:
        if _counts(learner, number, column, k):
            information = cells[number, INFORMATION]
            excess = cells[number, RESPONSE] - information * level
            offset = excess / (information + DEVIATION**-2)
            against = (count - differing + 0.5) / (differing + 0.5)
            against *= math.sqrt(1 + DEVIATION**2 * information) * math.exp(-offset * excess / 2)
            cells[number, DIFFERS] = 1 / (1 + against)
            point[number * width + k] = cells[number, DIFFERS] * offset
            total, mass = total + information * point[number * width + k], mass + information
    mean = total / (mass + 1e-300)
    for number in numbers if abs(mean) >= own.least_moved else range(0):
        if _counts(learner, number, column, k):
            point[number * width + k] -= mean


@compiled_stage
def _fade(learner: Learner) -> None:
    own: Round = learner.round[0]
    for memory in range(len(MEMORIES)):
        keep = MEMORIES[memory] / (MEMORIES[memory] + own.information)
        for number in range(1, own.highest + 1):
            for k in range(learner.sums.shape[1]):
                learner.sums[number, k, memory, RESPONSE] *= keep
                learner.sums[number, k, memory, INFORMATION] *= keep
    keep = math.exp(-own.information / stacking.MEMORY_INFORMATION)
    own.gain, own.rows_scored = keep * own.gain, keep * own.rows_scored
