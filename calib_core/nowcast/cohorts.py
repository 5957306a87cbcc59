"""Predictions by the step of time in which they were made, and their positives by the age they came at."""

import math
from typing import Self

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records, dtype_of
from calib_core.calibrators import Calibrator
from calib_core.compiled import compiled, compiled_step
from calib_core.nowcast.triangle import BLOCKS_A_HORIZON, DelayCurve, Triangle, chain_ladder
from calib_core.scores import to_logits, to_probabilities

MOST_STEPS = 96  # to a horizon. More would warn a little sooner; the memory grows with the square.
# Each divides a day or is whole days, so that a nightly batch always falls at the same place in its step.
_ROUND_STEPS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)
_DAY = 86400
PAST_BLOCKS = 64  # more measure a model's swings better, and hold an unsteady past against it for longer
LOWEST_LOGIT, SCORE_BINS = -12, 20  # a bin is one logit wide, and keeps its mean score
# Silence after a step that brought this many is the feed's pause. Fewer take more of chance for one.
BATCH_POSITIVES = 4
# Cohorts from before an unusual pause of this share of the horizon may have lost their labels, and are not
# judged. Less is blind after more outages; more lets a loss look like drift.
LOSSY_PAUSE_SHARE = 1 / 8
# The pool forgets over a horizon, but not below this. More gives a steadier curve, and a staler one.
POOL_POSITIVES = 500


class Entry:
    """A prediction, with its logit, or a positive, with NaN. One taken back has a negative weight."""

    clock: float
    predicted_at: float
    logit: float
    weight: float


class State:
    """Steps are counted from 1970. ``first`` is the oldest cohort that is counted."""

    step_seconds: int
    first: int
    now: int
    delivered: int  # the latest step that brought a positive
    delivered_positives: int
    paused_steps: int  # the feed's pause before that step
    usual_pause: int  # its latest pause of any length
    retired: int  # cohorts that have joined the pool
    resumed: int  # the step in which the latest outage ended


ENTRY, STATE = dtype_of(Entry), dtype_of(State)


def step_for(horizon: float) -> int:
    shortest = horizon / MOST_STEPS
    return next((each for each in _ROUND_STEPS if each >= shortest), math.ceil(shortest / _DAY) * _DAY)


class Cohorts(msgspec.Struct):
    """A ring with a row for each cohort within the horizon. The last row pools those that have passed it.

    The scores are kept, in bins, so that what any map expects of a cohort can be worked out later.
    """

    state: Records
    positives: Records  # [cohort, age in steps]
    weights: Floats  # [cohort, bin]
    scores: Floats  # [cohort, bin]: the sum of weight * score
    squares: Floats  # [cohort]: the sum of weight**2 * score
    past: Floats  # [block, 3]: a ring of what `Triangle.past` holds

    @classmethod
    def start(cls, horizon: float, at: float) -> Self:
        state, step = np.zeros(1, STATE), step_for(horizon)
        state["step_seconds"] = step
        state["first"] = state["now"] = state["delivered"] = at // step
        ages = math.ceil(horizon / step) + 1
        bins = np.zeros((ages + 1, SCORE_BINS))
        positives, past = np.zeros((ages + 1, ages), "f4"), np.zeros((PAST_BLOCKS, 3))
        return cls(state, positives, bins, bins.copy(), np.zeros(ages + 1), past)

    @property
    def step_seconds(self) -> int:
        return int(self.state["step_seconds"][0])

    @property
    def now(self) -> int:
        return int(self.state["now"][0])

    @property
    def first_at(self) -> float:
        return float(self.state["first"][0] * self.step_seconds)

    @property
    def paused_steps(self) -> int:
        return int(self.state["paused_steps"][0])

    @property
    def is_fresh(self) -> bool:
        """Whether the latest step brought positives. If not, some may be waiting for the next batch."""
        return bool(self.state["delivered"][0] == self.now)

    def count_since(self, time: float) -> int:
        """How many cohorts began at this time or later, and after the latest outage."""
        first = max(time / self.step_seconds, self.state["resumed"][0])
        return int(min(self.now + 1 - first, self.positives.shape[1]))

    def suits(self, horizon: float) -> bool:
        step = step_for(horizon)
        return (step, math.ceil(horizon / step) + 1) == (self.step_seconds, self.positives.shape[1])

    def add(self, entries: Records) -> None:
        """``entries`` are in order of their clocks."""
        scores = to_probabilities(np.nan_to_num(entries["logit"]))
        _add(self.state, self.positives, self.weights, self.scores, self.squares, self.past, entries, scores)

    def forget_before(self, cohort: int) -> None:
        older = np.ones(len(self.positives), bool)
        older[np.arange(cohort, self.now + 1) % self.positives.shape[1]] = False
        for array in (self.positives, self.weights, self.scores, self.squares):
            array[older] = 0
        self.state["first"] = cohort

    def rows_of(self, predicted_at: Floats) -> Ints:
        """The row of each prediction's cohort: the pool's, if that is past the horizon."""
        ages, cohorts = self.positives.shape[1], np.minimum(predicted_at // self.step_seconds, self.now)
        rows: Ints = np.where(cohorts > self.now - ages, cohorts % ages, ages).astype(np.intp)
        return rows

    def thin(self, shares: Floats) -> None:
        """From now on, only this share of each row's predictions can get their positives."""
        for array in (self.positives, self.weights, self.scores):
            array *= shares[:, None]
        self.squares *= shares

    def triangle(self, calibrator: Calibrator) -> Triangle:
        rows = self._rows()
        weights, scores = self.weights[rows], self.scores[rows]
        held = weights > 0
        served = np.full(weights.shape, 0.5)
        served[held] = calibrator.apply_logits(to_logits(scores[held] / weights[held]))
        usual_weight = self.squares[rows] / np.maximum(scores.sum(axis=1), 1e-300)
        latest = (int(self.state["retired"][0]) - 1) // math.ceil((len(rows) - 1) / BLOCKS_A_HORIZON)
        past = self.past[(latest - np.arange(PAST_BLOCKS)) % PAST_BLOCKS]
        positives = self.positives[rows].astype(np.float64)
        return Triangle(positives, weights, served, usual_weight, scores.sum(axis=1), past)

    def curve(self) -> DelayCurve:
        positives = self.positives[self._rows()].astype(np.float64)
        unit = self.squares.sum() / max(self.scores.sum(), 1e-300) or 1.0
        return DelayCurve.of(positives / unit, chain_ladder(positives), self.step_seconds)

    def _rows(self) -> Records:
        """Youngest first, so that a row's number is its age; then the pool."""
        ages = self.positives.shape[1]
        return np.append((self.now - np.arange(ages)) % ages, ages)


@compiled
def _add(
    states: Records,
    positives: Records,
    weights: Floats,
    scores: Floats,
    squares: Floats,
    past: Floats,
    entries: Records,
    entry_scores: Floats,
) -> None:
    state: State = states[0]
    ages = positives.shape[1]
    for i in range(len(entries)):
        entry: Entry = entries[i]
        now = math.floor(entry.clock / state.step_seconds)
        for ahead in range(1, min(now - state.now, ages) + 1):
            row = (state.now + ahead) % ages
            if squares[row] > 0:
                _record(state, past, positives[row], scores[row], weights[row])
            _retire(row, positives, weights, scores, squares)
        state.now = max(state.now, now)
        is_positive = math.isnan(entry.logit)
        afresh = is_positive and entry.weight > 0 and _delivers_afresh(state, ages)
        if afresh and positives[ages].sum() <= 0:
            # Labels may have been lost until now, and there is no older curve to outweigh that.
            state.first = state.now + 1
            positives[:], weights[:], scores[:], squares[:] = 0, 0, 0, 0
        cohort = min(math.floor(entry.predicted_at / state.step_seconds), state.now)
        if cohort < state.first or cohort <= state.now - ages:
            continue
        row = cohort % ages
        if is_positive:
            _add_positive(state, positives, row, state.now - cohort, entry.weight)
        else:
            place = int(min(max(entry.logit - LOWEST_LOGIT, 0), SCORE_BINS - 1))
            weights[row, place] += entry.weight
            scores[row, place] += entry.weight * entry_scores[i]
            squares[row] += entry.weight**2 * entry_scores[i]


@compiled_step
def _delivers_afresh(state: State, ages: int) -> bool:
    """Notes that a positive has come, and says whether it is the first ever or ends an outage."""
    is_afresh = state.delivered_positives == 0
    if state.delivered < state.now:
        pauses = state.delivered_positives >= BATCH_POSITIVES
        state.paused_steps = state.now - state.delivered - 1 if pauses else 0
        state.delivered, state.delivered_positives = state.now, 0
        if state.paused_steps > max(LOSSY_PAUSE_SHARE * ages, 2 * state.usual_pause):
            state.resumed, is_afresh = state.now, True
        state.usual_pause = state.paused_steps or state.usual_pause
    state.delivered_positives += 1
    return bool(is_afresh)


@compiled_step
def _add_positive(state: State, positives: Records, row: int, age: int, weight: float) -> None:
    """One that comes after a pause was due at some age within it: Turnbull's step for a censored delay.

    It is spread over those ages as older cohorts' positives are. An even spread would blur the curve.
    """
    pause = state.paused_steps if weight > 0 else 0
    ages, total = range(max(age - pause, 0), age + 1), 0.0
    for each in ages:
        total += _older_positives(positives, row, age, pause, each) + abs(weight)
    for each in ages:
        share = (_older_positives(positives, row, age, pause, each) + abs(weight)) / total
        positives[row, each] += weight * share


@compiled_step
def _older_positives(positives: Records, row: int, age: int, pause: int, at_age: int) -> float:
    """In the pool, and in a pause's worth of the youngest cohorts that had passed ``age`` before it."""
    ages, total = positives.shape[1], float(positives[-1, at_age])
    for older in range(pause + 1, min(2 * pause + 2, ages - age)):
        total += positives[(row - older) % ages, at_age]
    return max(total, 0.0)


@compiled_step
def _record(state: State, past: Floats, positives: Records, scores: Floats, weights: Floats) -> None:
    size = math.ceil(len(positives) / BLOCKS_A_HORIZON)
    block, kept = past[state.retired // size % PAST_BLOCKS], state.retired % size > 0
    block[0] = kept * block[0] + positives.sum()
    block[1] = kept * block[1] + scores.sum()
    block[2] = kept * block[2] + weights.sum()
    state.retired += 1


@compiled_step
def _retire(row: int, positives: Records, weights: Floats, scores: Floats, squares: Floats) -> None:
    pool, pooled, mass = len(squares) - 1, 0.0, 0.0
    for age in range(positives.shape[1]):
        pooled += positives[pool, age]
    for place in range(SCORE_BINS):
        mass += scores[pool, place]
    kept = 1 - 1 / pool if pooled * mass > POOL_POSITIVES * squares[pool] else 1.0
    for age in range(positives.shape[1]):
        positives[pool, age] = kept * positives[pool, age] + positives[row, age]
        positives[row, age] = 0
    for place in range(SCORE_BINS):
        weights[pool, place] = kept * weights[pool, place] + weights[row, place]
        scores[pool, place] = kept * scores[pool, place] + scores[row, place]
        weights[row, place] = scores[row, place] = 0
    squares[pool], squares[row] = kept * squares[pool] + squares[row], 0
