"""The drift test: bets that the map is wrong, and an alarm when they have won too much.

For any residual X of mean zero and variance V, ``exp(sX - s²X²/6 - s²V/3)`` has mean at most 1
(Delyon's inequality). Such factors, for a few stakes ``s`` in each direction and with the tolerance
charged as a fee, feed Shiryaev-Roberts sums, as in the e-detectors of Shin, Ramdas and Rinaldo. Each
step pays in its part of the false-alarm budget, so the alarm is simply at a total wealth of 1.
"""

import math
from typing import Annotated, NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of, lengthened
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.blocks import Clock
from calib_core.watch.detect import directions
from calib_core.watch.detect.directions import SLACK, TERMS, UP, UP_SQUARE, VARIANCE

# Each is quickest on an error of its own size on the logit. More stakes would share the budget more thinly.
STAKES = (0.18, 0.36, 0.72)
# In nats. One block cannot raise an alarm alone, which delays the alarm for a huge error by a block.
LARGEST_GAIN_A_STEP = 6.0
# Rows with less get less of the budget. That spares rare-event models false alarms, and delays true ones.
USUAL_INFORMATION_A_ROW = 0.15
# In nats. A run this long is an error of its own; the cap is how soon a run ends after its cause.
CLEAR_RUN, LONGEST_RUN = 12.0, 20.0
# Lower wealth or a longer calm clears an alarm later, and makes it less likely to come back.
CLEAR_BELOW, INFORMATION_TO_CLEAR = 0.01, 200.0
# Wealth rests at about this many rows' budget, and ten times that is still calm.
RESTING_WEALTH_ROWS = 200
# The size of a lasting error is that of this much recent information: steadier with more, and staler.
SIZE_MEMORY_INFORMATION = 2000.0


class Group:
    """All rows, or one segment's. A binary segment keeps the ``mean_served`` of its recent ``mass``."""

    waiting_rows: int
    stepped_row: int
    wealth: float
    is_alarmed: bool
    calm_information: float
    calm_row: int
    seen_at: float
    mean_served: float
    mass: float


class Bet:
    """The run is a CUSUM at the middle stake: where it last left zero is where the change began."""

    wealth: Annotated[Floats, "<f8", (len(STAKES),)]
    run: float
    run_row: int
    run_at: float
    run_score: float
    run_variance: float


class Terms(NamedTuple):
    """What one step is played on. Errors up to ``excused_error`` cost nothing beyond the tolerance."""

    tolerance: float
    excused_error: float
    budget_a_row: float
    swings: float
    may_raise: bool
    may_clear: bool


class Finding(NamedTuple):
    """``logit_error`` is positive where the map is too low along the direction."""

    direction: int
    side: int
    row: int
    at: float
    logit_error: float
    is_clear: bool


class Detector(NamedTuple):
    """Tests several groups of rows apart: all rows as one group, or one group for each segment."""

    prior: Floats
    groups: Records
    sums: Floats
    bets: Records

    @classmethod
    def start(cls, width: int, direction_count: int, groups: int) -> Self:
        return cls(
            directions.prior(width, direction_count),
            np.zeros(groups, _GROUP),
            np.zeros((groups, TERMS, direction_count)),
            np.zeros((groups, 2, direction_count), _BET),
        )

    def with_room(self, groups: int) -> Self:
        return type(self)(self.prior, *(lengthened(old, groups) for old in self[1:]))

    def forget(self) -> None:
        """Drop the evidence of the groups that are not in alarm."""
        calm = ~self.groups["is_alarmed"]
        self.bets[calm] = 0
        self.groups["wealth"][calm] = 0

    def finding(self, group: int) -> Finding:
        """The error that best explains a group's alarm."""
        bets = self.bets[group]
        strength = bets["run_score"].clip(0) ** 2 / (2 * bets["run_variance"] + 1e-9)
        strength += np.log(self.prior.sum(axis=1))
        side, direction = divmod(int(strength.argmax()), strength.shape[1])
        _, run, row, at, score, variance = bets[side, direction].item()
        # Exact when positives are rare, and close otherwise.
        step = score / (variance + 1e-9)
        error = math.log((3 + 2 * step) / max(3 - step, 0.01)) if step > 0 else 0.0
        return Finding(direction, side, row, at, error if side == UP else -error, run >= CLEAR_RUN)


_GROUP, _BET = dtype_of(Group), dtype_of(Bet)


@compiled_step
def add_terms(sums: Floats, terms: Floats) -> None:
    for term in range(TERMS):
        for j in range(sums.shape[1]):
            sums[term, j] += terms[term, j]


@compiled_step
def _extend_run(bet: Bet, clock: Clock, gain: float, score: float, variance: float) -> bool:
    """True if the run has just become clear."""
    if bet.run <= 0:
        bet.run_row, bet.run_at = clock.row, clock.at
        bet.run = bet.run_score = bet.run_variance = 0.0
    before, keep = bet.run, SIZE_MEMORY_INFORMATION / max(bet.run_variance, SIZE_MEMORY_INFORMATION)
    bet.run = min(bet.run + gain, LONGEST_RUN)
    bet.run_score = keep * bet.run_score + score
    bet.run_variance = keep * bet.run_variance + variance
    return before < CLEAR_RUN <= bet.run


@compiled_stage
def settle_bets(detector: Detector, number: int, dispersion: Floats, clock: Clock, terms: Terms) -> bool:
    """Play the group's rows since its last step. True if its alarm went on or off, or has a new cause."""
    group: Group = detector.groups[number]
    sums, prior, rows = detector.sums[number], detector.prior, group.waiting_rows
    # Rows that are left out get none of the budget.
    paid = terms.budget_a_row * min(max(sums[VARIANCE, 0] / USUAL_INFORMATION_A_ROW, rows / 3), rows)
    paid *= sums[VARIANCE, 0] > 0
    # A segment feels the whole model's swings in proportion to its share of the rows.
    swings = 1 + (terms.swings - 1) * rows / max(clock.row - group.stepped_row, rows)
    # Wealth beyond the threshold is not carried over, so that an alarm ends soon after its cause does.
    scale, total, has_new_cause = 1 / max(group.wealth, 1.0), 0.0, False
    for side in range(2):
        for j in range(len(prior)):
            bet: Bet = detector.bets[number, side, j]
            variance = (sums[UP_SQUARE + side, j] + 2 * sums[VARIANCE, j]) / 3
            fee = terms.tolerance * sums[SLACK, j] + terms.excused_error * variance
            divisor = max(dispersion[side, j], swings)
            for s in range(len(STAKES)):
                gain = STAKES[s] * (sums[side, j] - fee - STAKES[s] * variance / 2) / divisor
                gain = min(gain, LARGEST_GAIN_A_STEP)
                bet.wealth[s] = (bet.wealth[s] * scale + paid * prior[j, s] / 2) * math.exp(gain)
                total += bet.wealth[s]
                if s == 1:
                    has_new_cause |= _extend_run(bet, clock, gain, sums[side, j], variance)
    calm_below = min(max(CLEAR_BELOW, 10 * RESTING_WEALTH_ROWS * terms.budget_a_row), 0.5)
    if terms.may_clear and total < calm_below:
        information = (sums[UP_SQUARE, 0] + 2 * sums[VARIANCE, 0]) / 3
        group.calm_information += information / math.sqrt(max(dispersion[UP, 0], swings))
    else:
        group.calm_information, group.calm_row = 0.0, clock.row
    group.waiting_rows, group.stepped_row, group.wealth = 0, clock.row, total
    sums.fill(0.0)
    if group.is_alarmed:
        group.is_alarmed = group.calm_information < INFORMATION_TO_CLEAR
        return has_new_cause or not group.is_alarmed
    group.is_alarmed = total >= 1 and terms.may_raise
    return group.is_alarmed
