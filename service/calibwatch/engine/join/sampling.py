"""Which ids a model keeps: those whose hash is under the rate in force, so that halves and resends agree.

The rate is the lesser of ``sample_rate`` and the ceiling that `thinning` sets. It is asked only of an id that
is not remembered. A prediction goes by the rate at its timestamp, and never by whether its outcome has come,
so no change of the rate can favour a class.
"""

import math
from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, dtype_of
from calib_core.compiled import compiled_step
from calibwatch.engine.clock import Clock, uptime
from calibwatch.engine.join.layout import Rules

CHANGES_KEPT = 8  # of the rate; more costs state, and gives older late pairs the rate of their own time
LEVELS_A_DOUBLING = 512  # a row's weight is exact for thinning, and within 0.07% for any `sample_rate`


class Sampling:
    """``rates`` has the latest first, each in force ``since`` a timestamp. They are 0 before any event."""

    rates: Annotated[Floats, "<f8", (CHANGES_KEPT,)]
    since: Annotated[Floats, "<f8", (CHANGES_KEPT,)]
    first_rate: float  # a pair kept at this rate has its own weight in the windows
    halvings: int  # of the ceiling
    changed_at: int  # an uptime
    covers_pairs: bool  # those without ids too, once some have been thinned in a reorder buffer
    longest_lead: int  # seconds that an outcome has waited for its prediction


SAMPLING = dtype_of(Sampling)


@compiled_step
def draw_of(key_high: int) -> float:
    return float(key_high & np.uint64(0xFFFFFFFF)) / 2.0**32


@compiled_step
def scrambled(number: int) -> int:
    """The finaliser of SplitMix64: a hash for a row that has no id."""
    bits = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))  # type: ignore[return-value]


@compiled_step
def ceiling(sampling: Sampling) -> float:
    return 0.5**sampling.halvings


@compiled_step
def level_of(sampling: Sampling, rate: float) -> int:
    """A pair stands for the inverse of the rate at which it was kept. A row has the logarithm of that."""
    if rate == sampling.first_rate:
        return 0
    return round(LEVELS_A_DOUBLING * math.log2(sampling.first_rate / rate))


@compiled_step
def rate_for(sampling: Sampling, clock: Clock, time: float, is_pair: bool) -> float:
    """For a prediction. A pair may be late by its outcome, so it gets the very rate that its peers got.

    One that is alone gets the lowest since, since its outcome is judged by the rate when that comes.
    """
    lowest, change = sampling.rates[0], 0
    while change + 1 < CHANGES_KEPT and time < sampling.since[change]:
        change += 1
        lowest = min(lowest, sampling.rates[change])
    return float(sampling.rates[change] if is_pair and time >= clock.known_since else lowest)


@compiled_step
def update_rate(sampling: Sampling, clock: Clock, rules: Rules) -> None:
    """A higher rate holds for outcomes at once, and for predictions once none of theirs can be lost."""
    rate = max(min(rules.sample_rate, ceiling(sampling)), 0.5**32)
    if sampling.first_rate == 0:
        sampling.first_rate = rate
        for change in range(CHANGES_KEPT):
            sampling.rates[change], sampling.since[change] = rate, -math.inf
    elif rate != sampling.rates[0]:
        since = clock.now + 2 * sampling.longest_lead * (rate > sampling.rates[0])
        for change in range(CHANGES_KEPT - 1, 0, -1):
            sampling.rates[change] = sampling.rates[change - 1]
            sampling.since[change] = sampling.since[change - 1]
        sampling.rates[0], sampling.since[0] = rate, max(since, sampling.since[1])
        sampling.changed_at = uptime(clock)


@compiled_step
def relax(sampling: Sampling, clock: Clock, rules: Rules, remembered: int) -> None:
    """After a horizon at one rate the ledger shows what that needs, and the ids thinned out are forgotten."""
    age = uptime(clock) - sampling.changed_at
    if age >= 2 * rules.horizon:
        sampling.since[0] = -math.inf
    if age >= rules.horizon:
        while sampling.halvings and 4 * remembered <= rules.max_ids:
            sampling.halvings -= 1
            remembered *= 2


@compiled_step
def may_have_left_out(sampling: Sampling, key_high: int) -> bool:
    """Whether a recent rate was too low for this id, so that its outcome may never have had a partner."""
    for change in range(CHANGES_KEPT):
        if draw_of(key_high) >= sampling.rates[change]:
            return True
        if sampling.since[change] == -math.inf:
            break
    return False
