"""The rows that speak of the present, as sums by bin of the served probability. K classes go by top label.

They are kept in stretches that grow with age, so that the window can be cut where a change began, and so that
its parts can be compared to see how noisy it is.
"""

import math
from typing import Annotated, NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Ints, Records, dtype_of
from calib_core.compiled import compiled_in_place, compiled_stage, compiled_step
from calib_core.scores import to_probabilities
from calib_core.watch.blocks import CERTAIN_LOGIT, Clock
from calib_core.watch.weights import Weights

STRETCHES = 32  # a limit on memory
# About 60,000 rows at ordinary base rates. More gives a narrower interval on a staler error.
MOST_INFORMATION = 10_000.0
# The window is cut where its two parts differ by this many standard errors. Fewer would cut it by chance.
CUT_ERRORS = 5.5

_HALF = np.array([0.4, 0.8, 1.25, 1.75, 2.3, 3, 3.8, 4.7, 5.7, 6.8, 8, CERTAIN_LOGIT])
EDGES = to_probabilities(np.concatenate([-_HALF[::-1], [0], _HALF]))
BINS = len(EDGES) + 1
MASS, SERVED, OBSERVED = range(3)


class Part:
    """One stretch. ``information`` and ``residual`` are by effective weights, the bins by the caller's.

    The ``rest`` leaves out drifting segments. ``noise`` over ``variance`` is the weight
    that one independent draw carries.
    """

    row: int
    rows: int
    pairs: int
    earliest: float
    latest: float
    information: float
    residual: float
    rest_information: float
    rest_residual: float
    variance: float
    noise: float
    bins: Annotated[Floats, "<f4", (3, BINS)]


class Recent(NamedTuple):
    """``order`` lists the places of the stretches in use, oldest first, and then the free ones."""

    parts: Records
    order: Ints
    used: Ints

    @classmethod
    def start(cls) -> Self:
        return cls(np.zeros(STRETCHES, dtype_of(Part)), np.arange(STRETCHES), np.zeros(1, np.int64))

    def in_order(self) -> Records:
        parts: Records = self.parts[self.order[: self.used[0]]]
        return parts


@compiled_step
def _free(recent: Recent, place: int) -> None:
    freed = recent.order[place]
    recent.used[0] -= 1
    for later in range(place, recent.used[0]):
        recent.order[later] = recent.order[later + 1]
    recent.order[recent.used[0]] = freed


@compiled_in_place
def keep_since(recent: Recent, row: int) -> None:
    """Drop the stretches that lie mostly before this row."""
    while recent.used[0]:
        oldest: Part = recent.parts[recent.order[0]]
        if oldest.row + oldest.rows / 2 > row:
            return
        _free(recent, 0)


@compiled_step
def _pool_two(recent: Recent, row: int) -> None:
    """Pool the two neighbours that are smallest for their age."""
    least, place = math.inf, 0
    for each in range(recent.used[0] - 1):
        older: Part = recent.parts[recent.order[each]]
        newer: Part = recent.parts[recent.order[each + 1]]
        cost = (older.rows + newer.rows) ** 2 / (row - older.row)
        if cost < least:
            least, place = cost, each
    older, newer = recent.parts[recent.order[place]], recent.parts[recent.order[place + 1]]
    older.rows += newer.rows
    older.pairs += newer.pairs
    older.earliest, older.latest = min(older.earliest, newer.earliest), max(older.latest, newer.latest)
    older.information += newer.information
    older.residual += newer.residual
    older.rest_information += newer.rest_information
    older.rest_residual += newer.rest_residual
    older.variance += newer.variance
    older.noise += newer.noise
    for kind in range(3):
        for each in range(BINS):
            older.bins[kind, each] += newer.bins[kind, each]
    _free(recent, place + 1)


@compiled_step
def _drop_the_past(recent: Recent, dispersion: float) -> None:
    """Drop what is too old, and as ADWIN does, what had another level of error."""
    information = residual = 0.0
    for place in range(recent.used[0]):
        part: Part = recent.parts[recent.order[place]]
        information, residual = information + part.information, residual + part.residual
    past = past_residual = 0.0
    cut, strongest = int(information > MOST_INFORMATION and recent.used[0] > 1), CUT_ERRORS**2 * dispersion
    for place in range(recent.used[0] - 1):
        part = recent.parts[recent.order[place]]
        past, past_residual = past + part.information, past_residual + part.residual
        excess = past_residual - residual * past / information
        strength = excess**2 / (past * (information - past) / information + 1)
        if strength > strongest:
            cut, strongest = place + 1, strength
    for _ in range(cut):
        _free(recent, 0)


@compiled_stage
def add_block(
    recent: Recent,
    clock: Clock,
    served: Floats,
    outcomes: Ints,
    weights: Weights,
    rest: Floats,
    predicted_at: Floats,
    dispersion: float,
) -> None:
    if recent.used[0] == STRETCHES:
        _pool_two(recent, clock.row)
    part: Part = recent.parts[recent.order[recent.used[0]]]
    part.row, part.rows, part.pairs = clock.row, len(outcomes), 0
    part.earliest, part.latest = math.inf, -math.inf
    part.rest_information = part.rest_residual = 0.0
    part.information = part.residual = part.variance = part.noise = 0.0
    for kind in range(3):
        for each in range(BINS):
            part.bins[kind, each] = 0.0
    for i in range(len(outcomes)):
        effective, weight = weights.effective[i], weights.capped[i]
        if effective > 0:
            top = 0
            for k in range(1, served.shape[1]):
                top = k if served[i, k] > served[i, top] else top
            p, y = served[i, top], outcomes[i] == (top if served.shape[1] > 1 else 1)
            place = 0
            for edge in EDGES:
                place += p >= edge
            part.bins[MASS, place] += weight
            part.bins[SERVED, place] += weight * p
            part.bins[OBSERVED, place] += weight * y
            part.pairs += 1
            part.earliest = min(part.earliest, predicted_at[i])
            part.latest = max(part.latest, predicted_at[i])
            variance = (2 * p * (1 - p) + (y - p) ** 2) / 3
            part.information += effective * variance
            part.residual += effective * (y - p)
            part.rest_information += rest[i] * variance
            part.rest_residual += rest[i] * (y - p)
            part.variance += weight * variance
            part.noise += weight * variance * weight / effective
    recent.used[0] += part.pairs > 0
    _drop_the_past(recent, dispersion)
