"""Everything that runs beside the served map, and one block's way through it."""

import math
from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.blocks import BLOCK_ROWS, Clock, Rows, likelihood
from calib_core.watch.refit import candidates, gate, leads, snapshots, stacking, swings
from calib_core.watch.refit.candidates import MIXTURE, Candidates, Scratch
from calib_core.watch.refit.fit import information_of
from calib_core.watch.refit.gate import Gate, Permission, Verdict
from calib_core.watch.refit.leads import (
    BURST_SECONDS,
    CLEAR_LEAD_A_BURST,
    CLEAR_LEAD_A_CLUSTER,
    LARGEST_GAIN_A_ROW,
    RIVALS,
    WORTHWHILE_ERROR,
    Lead,
    Rival,
)


class Deliveries:
    """``last_at`` is the ``delivered_at`` of the latest row; ``taken_at`` the time of the latest snapshot."""

    last_at: float
    taken_at: float


class Shadow(NamedTuple):
    candidates: Candidates
    gate: Gate
    lead: Records
    rivals: Records
    deliveries: Records

    @classmethod
    def start(cls, width: int) -> Self:
        lead, rivals = np.zeros(1, dtype_of(Lead)), np.zeros(RIVALS, dtype_of(Rival))
        return cls(
            Candidates.start(width),
            Gate.start(width),
            lead,
            rivals,
            np.full(1, -np.inf, dtype_of(Deliveries)),
        )


class Conditions(NamedTuple):
    """What the drift test knows of a block. ``rest`` is its weights with drifting segments left out."""

    effective: Floats
    neutral: Floats
    rest: Floats
    dispersion: float
    evidence_divisor: float
    budget: float
    seconds_a_row: float
    certain_misses_recur: bool
    is_delivered: bool


@compiled_step
def _delay(permission: Permission, rows: Rows, row: int) -> float:
    """From a prediction until production can gain from its label."""
    return float(rows.known_until[row] - rows.predicted_until[row] + permission.seconds_to_serve)


@compiled_step
def note_deliveries(shadow: Shadow, rows: Rows, start: int) -> bool:
    """Production can get a map only when a delivery ends, so only then do the candidates hold a new one."""
    deliveries: Deliveries = shadow.deliveries[0]
    permission: Permission = shadow.gate.permission[0]
    at, deliveries.last_at = deliveries.last_at, rows.delivered_at[start + BLOCK_ROWS - 1]
    for i in range(start, start + BLOCK_ROWS):
        if at > -math.inf and at >= deliveries.taken_at + permission.seconds_between_versions:
            deliveries.taken_at = at
            if shadow.candidates.snapshots.used[0]:
                own, served_at = shadow.candidates, at + permission.seconds_to_serve
                snapshots.take(own.snapshots, own.points, served_at, _delay(permission, rows, start))
            return True
        at = rows.delivered_at[i]
    return False


@compiled_step
def _score_mixture(
    shadow: Shadow, rows: Rows, start: int, given: Conditions, most: float, stretch: float, scratch: Scratch
) -> bool:
    permission: Permission = shadow.gate.permission[0]
    fee = (
        stretch
        * information_of(scratch.fit)
        / BLOCK_ROWS
        * (permission.tolerance + WORTHWHILE_ERROR) ** 2
        / 2
    )
    enough = max(-math.log(given.budget), CLEAR_LEAD_A_CLUSTER * given.dispersion)
    burst_share = min(enough / (CLEAR_LEAD_A_BURST * max(given.dispersion, given.evidence_divisor)), 1.0)
    total = beyond_fee = 0.0
    for i in range(BLOCK_ROWS):
        gain, row = 0.0, start + i
        if given.rest[i] > 0:
            current = likelihood(rows.unshifted, row, rows.outcomes[row])
            gain = given.rest[i] * rows.thinning[row]
            gain *= leads.gain_of(scratch.likelihoods[i], current, most)
        is_burst = rows.known_until[row] - rows.predicted_until[start] < BURST_SECONDS
        total, beyond_fee = total + gain, beyond_fee + (gain - fee) * (burst_share if is_burst else 1.0)
    return leads.extend_lead(shadow.lead[0], total, beyond_fee, enough)


@compiled_stage
def follow_block(
    shadow: Shadow, clock: Clock, rows: Rows, start: int, given: Conditions, scratch: Scratch
) -> bool:
    """True if the mixture's lead has become clear, or has ended."""
    permission: Permission = shadow.gate.permission[0]
    own, end = shadow.candidates, start + BLOCK_ROWS
    served, outcomes = rows.served[start:end], rows.outcomes[start:end]
    most = math.inf if given.certain_misses_recur else LARGEST_GAIN_A_ROW
    candidates.find_frame(own, rows.shaped[start:end], served, given.neutral, most < math.inf, scratch)
    delay = _delay(permission, rows, start)
    delay_rows = min(delay / (given.seconds_a_row + 1e-9), clock.row)
    delay_information = delay_rows * clock.information / (clock.row + BLOCK_ROWS)
    stretch = candidates.stretch_for(own, delay_information)
    candidates.weigh_prior(scratch.prior, own, given.dispersion, delay_information / stretch)
    if not own.snapshots.used[0]:
        candidates.restart(own, clock, scratch.prior)

    for i in range(BLOCK_ROWS):
        scratch.weights[i] = given.effective[i] * rows.thinning[start + i] / stretch
    blundered = candidates.score(own, rows, start, scratch.weights, scratch)
    swings.add_block(
        own.swings, scratch.fit, stretch, own.points[MIXTURE], rows.predicted_until[start], delay
    )
    leads.score_rivals(
        shadow.rivals,
        rows.likelihoods,
        start,
        served,
        outcomes,
        given.effective,
        most,
        given.dispersion,
    )
    news = _score_mixture(shadow, rows, start, given, most, stretch, scratch)
    if given.is_delivered:  # a label is of use from the next version on
        known_at = (
            rows.known_until[end - 1] + permission.seconds_between_versions + permission.seconds_to_serve
        )
        stacking.end_period(own.stack, rows.predicted_until[end - 1], known_at)

    if candidates.learn(own, clock, blundered, stretch, scratch):
        gate.choose_target(shadow.gate, scratch.fit, stretch, own.points[MIXTURE], scratch.apart[0])
    return news


@compiled_step
def change_is_due(shadow: Shadow) -> bool:
    permission: Permission = shadow.gate.permission[0]
    verdict: Verdict = shadow.gate.verdict[0]
    rival: Rival
    is_due = permission.may_follow and (verdict.is_due or verdict.is_forced)
    is_due |= permission.offsets_are_due
    for rival in shadow.rivals:
        is_due |= rival.is_clear
    return is_due and permission.may_change
