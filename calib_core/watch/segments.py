"""Tells a drift confined to one segment from a drift of the whole model."""

from typing import Any

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled_step
from calib_core.watch.budget import SEGMENTS_SHARE
from calib_core.watch.detector import add_terms, settle_bets
from calib_core.watch.step import BLOCK_ROWS

FEW_FLAGGED, MOST_SET_ASIDE = 0.001, 0.6
CONVINCING_SHARE = 0.8
EXCUSED_MULTIPLE = 1.5
GONE_AFTER_SECONDS = 7 * 86400
SWEEP_ROWS = 32 * BLOCK_ROWS


@compiled_step
def shared_error(bets: Records) -> float:
    """During an overall alarm, the error that a segment may show without standing out."""
    longest, largest = 1e-9, 0.0
    for side in range(2):
        for bet in bets[side]:
            longest = max(longest, bet.run)
    for side in range(2):
        for bet in bets[side]:
            if bet.run >= CONVINCING_SHARE * longest:
                largest = max(largest, bet.run_score / bet.run_variance)
    return EXCUSED_MULTIPLE * largest


@compiled_step
def has_segments(step: Any, segments: Ints) -> bool:
    """From the first block that has one. Empty columns do not count, since they depend on the batch."""
    for i in range(len(segments)):
        for column in range(segments.shape[1]):
            step.has_segments |= segments[i, column] > 0
    return bool(step.has_segments)


@compiled_step
def set_aside(step: Any, groups: Records, segments: Ints, weights: Floats) -> None:
    """Zero the weights of rows in drifting segments, so that the map stays right for the others.

    If they are most of the traffic, the drift is the model's, and they stay in.
    """
    flagged = 0
    for i in range(len(weights)):
        drifting = False
        for column in range(segments.shape[1]):
            drifting |= groups[segments[i, column]].alarmed > 0
        flagged += drifting
        if drifting and step.flagged_share < MOST_SET_ASIDE:
            weights[i] = 0.0
    step.flagged_share += (flagged / len(weights) - step.flagged_share) / 8


@compiled_step
def _clear_gone(step: Any, groups: Records, bets: Records) -> bool:
    """A segment that gets no more traffic could never work off its alarm."""
    cleared = False
    for number in range(len(groups)):
        group = groups[number]
        if group.alarmed and step.latest_at - group.seen_at > GONE_AFTER_SECONDS:
            group.alarmed, group.wealth, cleared = 0, 0.0, True
            for side in range(2):
                for bet in bets[number, side]:
                    bet.run = 0.0
                    for stake in range(len(bet.wealth)):
                        bet.wealth[stake] = 0.0
    return cleared


@compiled_step
def judge_segments(
    step: Any,
    groups: Records,
    sums: Floats,
    bets: Records,
    prior: Floats,
    dispersion: Floats,
    segments: Ints,
    terms: Floats,
    excused_error: float,
) -> bool:
    """Give each segment its rows; one that has a block's worth takes a step. True if an alarm flips."""
    flips = False
    for i in range(len(segments)):
        for column in range(segments.shape[1]):
            number = segments[i, column]
            if number == 0:
                continue
            group = groups[number]
            add_terms(sums[number], terms[i])
            group.waiting_rows += 1
            group.seen_at = step.latest_at
            if group.waiting_rows >= BLOCK_ROWS:
                dimensions = 0
                for other in range(segments.shape[1]):
                    dimensions += segments[i, other] > 0
                budget_a_row = step.budget_a_row * SEGMENTS_SHARE / dimensions
                excused = 0.0 if group.alarmed else excused_error
                flips |= settle_bets(
                    group, sums[number], bets[number], prior, dispersion, step, budget_a_row, excused, True
                )
    if step.row % SWEEP_ROWS == 0:
        flips |= _clear_gone(step, groups, bets)
    return flips
