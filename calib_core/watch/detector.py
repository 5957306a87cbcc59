"""The drift test: bets that the map is wrong, and an alarm when they have won too much.

For any residual X of mean zero and variance V, ``exp(sX - s²X²/6 - s²V/3)`` has mean at most 1
(Delyon's inequality). Such factors, for a few stakes ``s`` in each direction and with the tolerance
charged as a fee, feed Shiryaev-Roberts sums, as in the e-detectors of Shin, Ramdas and Rinaldo. Each
step pays in its part of the false-alarm budget, so the alarm is simply at a total wealth of 1.
"""

import math
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from calib_core.arrays import Floats, Records, lengthened
from calib_core.compiled import compiled_step
from calib_core.watch import directions
from calib_core.watch.directions import SLACK, TERMS, UP, UP_SQUARE, VARIANCE
from calib_core.watch.step import record

STAKES = (0.18, 0.36, 0.72)
LARGEST_GAIN_A_STEP = 6.0
LONGEST_RUN = 20.0
CLEAR_BELOW = 0.01
INFORMATION_TO_CLEAR = 200.0
USUAL_INFORMATION_A_ROW = 0.15

GROUP = record("waiting_rows wealth alarmed calm_information seen_at")
# The run is a CUSUM at the middle stake: where it last left zero is where the change began.
BET = np.dtype([("wealth", "f8", len(STAKES)), *record("run run_row run_at run_score run_variance").descr])


class Finding(NamedTuple):
    direction: int
    side: int
    row: int
    at: float
    logit_error: float


class Detector(msgspec.Struct):
    """Tests several groups of rows apart: all rows as one group, or one group for each segment."""

    prior: Floats
    groups: Records
    sums: Floats
    bets: Records

    @classmethod
    def start(cls, width: int, direction_count: int) -> Self:
        return cls(
            directions.prior(width, direction_count),
            np.zeros(1, GROUP),
            np.zeros((1, TERMS, direction_count)),
            np.zeros((1, 2, direction_count), BET),
        )

    def make_room(self, groups: int) -> None:
        if groups > len(self.groups):
            self.groups, self.sums, self.bets = (
                lengthened(old, groups) for old in (self.groups, self.sums, self.bets)
            )

    def forget(self) -> None:
        """Drop the evidence of the groups that are not in alarm."""
        calm = self.groups["alarmed"] == 0
        self.bets[calm] = 0
        self.groups["wealth"][calm] = 0

    def finding(self, group: int) -> Finding:
        """The error that best explains a group's alarm."""
        bets = self.bets[group]
        strength = bets["run_score"].clip(0) ** 2 / (2 * bets["run_variance"] + 1e-9)
        strength += np.log(self.prior.sum(axis=1))
        side, direction = np.unravel_index(np.argmax(strength), strength.shape)
        best = bets[side, direction]
        # Exact when positives are rare, and close otherwise.
        step = float(best["run_score"] / (best["run_variance"] + 1e-9))
        error = math.log((3 + 2 * step) / max(3 - step, 0.01)) if step > 0 else 0.0
        return Finding(int(direction), int(side), int(best["run_row"]), float(best["run_at"]), error)


@compiled_step
def add_terms(sums: Floats, terms: Floats) -> None:
    for term in range(TERMS):
        for j in range(sums.shape[1]):
            sums[term, j] += terms[term, j]


@compiled_step
def settle_bets(
    group: Any,
    sums: Floats,
    bets: Records,
    prior: Floats,
    dispersion: Floats,
    step: Any,
    budget_a_row: float,
    excused_error: float,
    may_raise: bool,
) -> bool:
    """Play the rows added since the last step, and say whether the alarm went on or off."""
    rows = group.waiting_rows
    # A line that has shown one outcome only is a feed that leaves the others out.
    if step.varied_row == 0:
        sums.fill(0.0)
    # Rows that say little, as when positives are rare, get less of the budget, and those left out none.
    paid = budget_a_row * min(max(sums[VARIANCE, 0] / USUAL_INFORMATION_A_ROW, rows / 3), rows)
    paid *= sums[VARIANCE, 0] > 0
    # Wealth beyond the threshold is not carried over, so that an alarm ends soon after its cause does.
    scale, total = 1 / max(group.wealth, 1.0), 0.0
    for side in range(2):
        for j in range(len(prior)):
            bet = bets[side, j]
            variance = (sums[UP_SQUARE + side, j] + 2 * sums[VARIANCE, j]) / 3
            fee = step.tolerance * sums[SLACK, j] + step.fit_error * math.sqrt(rows * sums[VARIANCE, j])
            fee += excused_error * variance
            for s in range(len(STAKES)):
                gain = STAKES[s] * (sums[side, j] - fee - STAKES[s] * variance / 2) / dispersion[side, j]
                gain = min(gain, LARGEST_GAIN_A_STEP)
                staked = bet.wealth[s] * scale + paid * prior[j, s] / 2
                bet.wealth[s] = staked * math.exp(gain)
                total += bet.wealth[s]
                if s == 1:
                    if bet.run <= 0:
                        bet.run_row, bet.run_at = step.row, step.at
                        bet.run = bet.run_score = bet.run_variance = 0.0
                    bet.run = min(bet.run + gain, LONGEST_RUN)
                    bet.run_score += sums[side, j]
                    bet.run_variance += variance
    calm = step.labels_are_fair and total < min(max(CLEAR_BELOW, 2000 * budget_a_row), 0.5)
    information = (sums[UP_SQUARE, 0] + 2 * sums[VARIANCE, 0]) / 3 / math.sqrt(dispersion[UP, 0])
    group.calm_information = group.calm_information + information if calm else 0.0
    group.waiting_rows, group.wealth = 0, total
    sums.fill(0.0)
    flips = group.calm_information >= INFORMATION_TO_CLEAR if group.alarmed else total >= 1 and may_raise
    if flips:
        group.alarmed = 1 - group.alarmed
    return bool(flips)
