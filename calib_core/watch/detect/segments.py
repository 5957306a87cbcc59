"""Tells a drift confined to one segment from a drift of the whole model."""

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.blocks import BLOCK_ROWS, Clock
from calib_core.watch.detect.detector import Bet, Detector, Group, Terms, add_terms, settle_bets

# Under the first share of the traffic, drifting segments cannot tilt the rest. Over the second, the drift is
# the model's.
FEW_FLAGGED, MOST_SET_ASIDE = 0.001, 0.6
# During an overall alarm, a larger multiple flags fewer segments for the model's error, and misses more.
CONVINCING_SHARE, EXCUSED_MULTIPLE = 0.8, 1.5
# A segment with weekly traffic is not yet gone.
GONE_AFTER_SECONDS = 7 * 86400
MEAN_MEMORY_ROWS = 1000  # of the mean that an incident quotes: steadier with more, and staler
SWEEP_ROWS = 32 * BLOCK_ROWS  # looking for gone segments more often is slower


class Traffic:
    """``flagged_share`` is of recent rows, those in a drifting segment."""

    has_segments: bool
    flagged_share: float


@compiled_step
def shared_error(bets: Records) -> float:
    """During an overall alarm, the error that a segment may show without standing out."""
    bet: Bet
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
def set_aside(traffic: Traffic, groups: Records, segments: Ints, weights: Floats, rest: Floats) -> None:
    """Write to ``rest`` the weights with drifting segments left out, which raise no overall alarm alone."""
    flagged = 0
    for i in range(len(weights)):
        drifting = False
        for column in range(segments.shape[1]):
            # Empty columns do not count, since they depend on the batch.
            traffic.has_segments |= segments[i, column] > 0
            drifting |= groups[segments[i, column]].is_alarmed
        flagged += drifting
        rest[i] = 0.0 if drifting and traffic.flagged_share < MOST_SET_ASIDE else weights[i]
    traffic.flagged_share += (flagged / len(weights) - traffic.flagged_share) / 8


@compiled_step
def note_served(groups: Records, segments: Ints, served: Floats, weights: Floats) -> None:
    for i in range(len(segments) if served.shape[1] == 1 else 0):
        for column in range(segments.shape[1] if weights[i] > 0 else 0):
            if segments[i, column]:
                group: Group = groups[segments[i, column]]
                group.mass = group.mass * (1 - 1 / MEAN_MEMORY_ROWS) + weights[i]
                group.mean_served += (served[i, 0] - group.mean_served) * weights[i] / group.mass


@compiled_step
def _clear_gone(detector: Detector, clock: Clock) -> bool:
    """A segment that gets no more traffic could never work off its alarm."""
    bet: Bet
    cleared = False
    for number in range(len(detector.groups)):
        group: Group = detector.groups[number]
        if group.is_alarmed and clock.latest_at - group.seen_at > GONE_AFTER_SECONDS:
            group.is_alarmed, group.wealth, cleared = False, 0.0, True
            for side in range(2):
                for bet in detector.bets[number, side]:
                    bet.run = 0.0
                    for stake in range(len(bet.wealth)):
                        bet.wealth[stake] = 0.0
    return cleared


@compiled_stage
def judge_segments(
    detector: Detector, segments: Ints, row_terms: Floats, dispersion: Floats, clock: Clock, terms: Terms
) -> bool:
    """Give each segment its rows; one that has a block's worth takes a step. True if there is news."""
    news = False
    for i in range(len(segments)):
        for column in range(segments.shape[1]):
            number = int(segments[i, column])
            if number == 0:
                continue
            group: Group = detector.groups[number]
            add_terms(detector.sums[number], row_terms[i])
            group.waiting_rows += 1
            group.seen_at = clock.latest_at
            if group.waiting_rows >= BLOCK_ROWS:
                dimensions = 0
                for other in range(segments.shape[1]):
                    dimensions += segments[i, other] > 0
                excused = 0.0 if group.is_alarmed else terms.excused_error
                own = Terms(
                    terms.tolerance,
                    excused,
                    terms.budget_a_row / dimensions,
                    terms.swings,
                    True,
                    terms.may_clear,
                )
                news |= settle_bets(detector, number, dispersion, clock, own)
    if clock.row % SWEEP_ROWS == 0:
        news |= _clear_gone(detector, clock)
    return news
