"""What a model's labels are seen to do: how late they come, how they get corrected, and when they stop.

Ages are in uptime, which leaves out the time when nothing could be received: a label that sat in a queue
while the service was down has not missed its horizon.
"""

import math
from typing import Any

from calib_core.compiled import compiled_step
from calibwatch.engine.join.layout import DELAY_BINS
from calibwatch.intake.batch import NO_OUTCOME

NEGLIGIBLE = 0.01  # a share of the rarer class that can move the logit by a fifth of the default tolerance
ROUTINE = 0.1  # corrections above this share of the rarer class are how the model's labels work
CORRECTIONS_TO_LEARN_FROM = 20
SHORTEST_OUTAGE_SECONDS = 60


@compiled_step
def uptime(state: Any) -> int:
    return int(state.clock - state.downtime)


@compiled_step
def age_of(state: Any, row: Any) -> int:
    return int((uptime(state) - row.received) & 0xFFFFFFFF)


@compiled_step
def pass_time(state: Any, call: Any, clock: int) -> None:
    """What was seen of corrections counts for half after each horizon."""
    state.clock = clock
    if state.outcomes and uptime(state) - state.faded_at >= call.horizon:
        state.faded_at = uptime(state)
        state.recent_zeros /= 2
        state.recent_others /= 2
        state.recent_corrections /= 2
        for place in range(DELAY_BINS):
            state.correction_delays[place] /= 2


@compiled_step
def note_arrival(state: Any, call: Any, event: Any) -> None:
    """A silence runs from the first prediction after a label to the last one before the next."""
    now = uptime(state)
    if event.width:
        if not state.is_silent:
            state.is_silent, state.silent_from = 1, now
        state.silent_to, state.last_prediction_at = now, state.clock
    if event.outcome != NO_OUTCOME:
        if state.outcomes == 0:
            state.labelled_since = state.faded_at = now
        usual = _usual_silence(state, call)
        if _is_outage(state, call):
            if state.outage_to < now - call.horizon:
                state.outage_from = state.silent_from - state.longest_delay
            state.outage_to = now
        if state.outcomes or state.is_silent:  # the longest gap fades by a day every two months
            gap = state.clock - state.last_outcome_at if state.outcomes else now - state.silent_from
            state.longest_gap = max(gap, state.longest_gap - gap / 60)
            # Outages widen what is usual only step by step, or one would hide the next.
            state.usual_gap = max(min(gap, usual), state.usual_gap - gap / 60)
        state.is_silent, state.last_outcome_at = 0, state.clock
        state.outcomes += 1


@compiled_step
def _usual_silence(state: Any, call: Any) -> float:
    """The first label may take as long as any label can."""
    usual = max(3 * state.usual_gap, NEGLIGIBLE * call.horizon, SHORTEST_OUTAGE_SECONDS)
    return float(usual if state.outcomes else call.horizon)


@compiled_step
def _is_outage(state: Any, call: Any) -> bool:
    return bool(state.is_silent and state.silent_to - state.silent_from > _usual_silence(state, call))


@compiled_step
def labels_were_cut_off(state: Any, call: Any, row: Any) -> bool:
    """Whether the feed of labels was down when this row's could have come, so that its absence is no 0."""
    received = uptime(state) - age_of(state, row)
    if state.outcomes == 0 or state.outage_from <= received <= state.outage_to:
        return True
    return _is_outage(state, call) and bool(received >= state.silent_from - state.longest_delay)


@compiled_step
def note_label(state: Any, outcome: int) -> None:
    if state.first_class == NO_OUTCOME:
        state.first_class = outcome
    elif outcome != state.first_class:
        state.varied = 1
    if outcome == 0:
        state.recent_zeros += 1
    else:
        state.recent_others += 1


@compiled_step
def note_correction(state: Any, call: Any, outcome: int, delay: int) -> None:
    """Learn to wait twice as long as 95% of corrections take."""
    state.corrections += 1
    state.recent_corrections += 1
    note_label(state, outcome)
    state.correction_delays[min(int(4 * math.log2(delay + 1)), DELAY_BINS - 1)] += 1
    state.learned_maturity = call.horizon
    if state.recent_corrections >= CORRECTIONS_TO_LEARN_FROM:
        place, seen = 0, state.correction_delays[0]
        while seen < 0.95 * state.recent_corrections:
            place += 1
            seen += state.correction_delays[place]
        state.learned_maturity = min(call.horizon, math.ceil(2 * 2 ** ((place + 1) / 4)))


@compiled_step
def maturity(state: Any, call: Any) -> int:
    """Quick corrections do not rule out slow ones, so a new model is watched for a third of a horizon."""
    rarer = min(state.recent_zeros, state.recent_others)
    if state.recent_corrections <= NEGLIGIBLE * rarer:
        return int(call.maturity)
    is_new = uptime(state) - state.labelled_since < call.horizon // 3
    if is_new and call.maturity == 0 and state.recent_corrections > ROUTINE * rarer:
        return int(call.horizon)
    return int(max(call.maturity, state.learned_maturity))


@compiled_step
def patience(state: Any, call: Any) -> int:
    """The age at which a label is long overdue."""
    return int(max(call.horizon // 30, 2 * state.longest_delay, 1))
