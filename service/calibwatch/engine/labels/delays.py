"""Distributions of delays, and the test of whether a delay depends on the outcome."""

import math
from typing import Annotated

from calib_core.arrays import Floats, dtype_of
from calib_core.compiled import compiled_step

BINS, BINS_A_DOUBLING = 128, 4  # finer bins cost state, and round a wait up by less than these 19%
# To wait for a delay is to wait twice as long as 95% of them take. Longer leaves fewer behind, and is slower.
COVERED, MARGIN = 0.95, 2
# So many labels of a class are enough to tell something by. Fewer decide sooner, on less.
ENOUGH = 16
# Two classes' delays differ if their geometric means do by this share, and by this many standard errors.
# Lower catches milder bias, and more often holds back labels that are sound. Half of each ends the finding.
LEAST_GAP, LEAST_ERRORS = 0.1, 5.0
# Labels within this many seconds are prompt: a bias so brief is worth less than fresh windows.
PROMPT_SECONDS = 60


class Delays:
    """In whole seconds, on a log scale."""

    count: float
    log_sum: float
    log_squares: float
    longest: float
    bins: Annotated[Floats, "<f8", (BINS,)]  # the first stays empty: it is what the others lack of `count`


DELAYS = dtype_of(Delays)


class ByOutcome:
    zeros: Annotated[Delays, DELAYS]
    others: Annotated[Delays, DELAYS]


BY_OUTCOME = dtype_of(ByOutcome)


@compiled_step
def add(delays: Delays, seconds: float) -> None:
    delays.count += 1
    if seconds >= 1:
        log = math.log(seconds + 1)
        delays.log_sum += log
        delays.log_squares += log * log
        delays.longest = max(delays.longest, seconds)
        delays.bins[min(int(log * (BINS_A_DOUBLING / math.log(2))), BINS - 1)] += 1


@compiled_step
def add_for(both: ByOutcome, outcome: int, seconds: float) -> None:
    add(both.others if outcome else both.zeros, seconds)


@compiled_step
def add_all(delays: Delays, more: Delays) -> None:
    delays.count += more.count
    delays.log_sum += more.log_sum
    delays.log_squares += more.log_squares
    delays.longest = max(delays.longest, more.longest)
    for place in range(BINS):
        delays.bins[place] += more.bins[place]


@compiled_step
def fade(delays: Delays, kept: float) -> None:
    delays.count *= kept
    if delays.longest:
        delays.log_sum *= kept
        delays.log_squares *= kept
        delays.longest *= kept > 0
        for place in range(BINS):
            delays.bins[place] *= kept


@compiled_step
def wait_for(delays: Delays) -> float:
    beyond = 0.0
    for place in range(BINS - 1 if delays.longest else 0, 0, -1):
        beyond += delays.bins[place]
        if beyond > (1 - COVERED) * delays.count:
            return MARGIN * math.exp((place + 1) * math.log(2) / BINS_A_DOUBLING)
    return 0.0


@compiled_step
def wait_for_slowest(both: ByOutcome) -> float:
    return max(wait_for(both.zeros), wait_for(both.others))


@compiled_step
def can_tell(both: ByOutcome) -> bool:
    return min(both.zeros.count, both.others.count) >= ENOUGH


@compiled_step
def depends_on_outcome(both: ByOutcome, did_before: bool) -> bool:
    """Both classes are given the larger variance, so that a stray delay in the rarer one shows nothing."""
    if not can_tell(both):
        return did_before
    zeros, others = both.zeros, both.others
    mean_0, mean_1 = zeros.log_sum / zeros.count, others.log_sum / others.count
    variance = max(zeros.log_squares / zeros.count - mean_0**2, others.log_squares / others.count - mean_1**2)
    error = math.sqrt(max(variance, 0.0) * (1 / zeros.count + 1 / others.count))
    return abs(mean_0 - mean_1) * (2 if did_before else 1) > max(LEAST_GAP, LEAST_ERRORS * error)
