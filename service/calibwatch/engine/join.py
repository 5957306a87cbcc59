"""The join: one pass over a model's events that decides the fate of each.

It reports what changed for the windows and what has settled, each with the event at which it happened,
so nothing depends on where a batch begins or ends.
"""

import math
from typing import Any

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.compiled import compiled, compiled_step
from calibwatch.engine import index as slots
from calibwatch.engine import settle
from calibwatch.engine.layout import BY_MISSING_LABEL, GONE, NO_LINE, NO_ROOM, NOT_PLACED
from calibwatch.intake.batch import HAS_ID, NEVER_LABELLED, NO_OUTCOME, REJECTED, TIME_STATED


@compiled
def join(
    states: Records,
    calls: Records,
    lines: Records,
    rows: Records,
    weights: Floats,
    index: Records,
    events: Records,
    event_lines: Records,
    clocks: Records,
    placed: Records,
    counted: Records,
    settled: Records,
    touched: Records,
) -> None:
    """``clocks`` has one entry for each event, or one alone for a tick. ``rows`` has room for them all.

    A prediction without an id is put in that room from the far end, and forgotten after the call.
    """
    state, call = states[0], calls[0]
    spare, by_class = state.tail + len(events), np.empty(max(state.width, 2))
    for event in events:  # these loads overlap, and leave the slots in the cache for the loop that follows
        call.event += index[slots.home_slot(event.key_high, len(index))]
    for i in range(len(clocks)):
        call.event = i
        number, end = 0, 0
        if clocks[i] > state.clock or i == len(events):
            state.clock = max(state.clock, clocks[i])
            _expire(state, call, lines, rows, counted, settled)
            end = len(lines)
        if i < len(events):
            event = events[i]
            placed[i] = NOT_PLACED
            state.received += 1
            if event.flags & REJECTED:
                state.rejected += 1
            elif not event.flags & HAS_ID:
                spare -= 1
                placed[i] = spare
                _take_alone(
                    state, call, lines[event_lines[i]], event, event_lines[i], spare, rows, counted, settled
                )
            elif (event.key_high & np.uint64(0xFFFFFFFF)) >= call.sample_rate * 2.0**32:
                state.sampled_out += 1
            else:
                placed[i], line_hit = _take(
                    state, call, lines, event, event_lines[i], rows, index, counted, settled, touched
                )
                if end == 0 and line_hit != NO_LINE:
                    number, end = line_hit, line_hit + 1
            if placed[i] >= 0 and len(weights):
                weights[placed[i]] = event.weight
        while number < end:
            line = lines[number]
            settle.release(state, call, line, number, rows, settled)
            if line.blocked_by == BY_MISSING_LABEL and (line.scan_credit >= 0 or i == len(events)):
                settle.find_cohort(state, call, line, number, rows, weights, by_class)
                if line.skip_before > line.cursor:
                    continue
            line.scan_credit = min(line.scan_credit + 1, 0)
            number += 1


@compiled_step
def _expire(state: Any, call: Any, lines: Records, rows: Records, counted: Records, settled: Records) -> None:
    """Forget the rows that have reached the horizon, after settling any that the cursors had not passed."""
    first = state.head
    while state.head < state.tail and settle.age_of(state, rows[state.head]) >= call.horizon:
        row = rows[state.head]
        if not row.flags & (GONE | NEVER_LABELLED) and (row.line == NO_LINE or row.outcome == NO_OUTCOME):
            state.pending -= 1
            if row.line != NO_LINE:
                lines[row.line].waiting -= 1
            if row.line != NO_LINE and call.missing_means_negative:
                state.counted += 1
                row.outcome = 0
                row.outcome_lag = _lag(row, min(row.time + call.horizon, state.clock))
                _count(state, call, lines[row.line], state.head, row, counted[call.n_counted], 0)
            else:
                state.expired += 1
                if row.line != NO_LINE:
                    lines[row.line].lost += 1
        state.head += 1
    if state.head > first:
        for number in range(len(lines)):
            settle.release(state, call, lines[number], number, rows, settled)


@compiled_step
def _take(
    state: Any,
    call: Any,
    lines: Records,
    event: Any,
    number: int,
    rows: Records,
    index: Records,
    counted: Records,
    settled: Records,
    touched: Records,
) -> tuple[int, int]:
    """Take an event that has an id. Returns the row that its prediction got, and a line that it changed.

    An id has one row for each model version that scored it, and they share one outcome.
    """
    seen = useful = False
    labelled, line_hit = -1, NO_LINE
    tag, slot = slots.tag_of(state, event.key_low), slots.home_slot(event.key_high, len(index))
    corrected = False
    while index[slot]:
        place = slots.row_at(state, np.int64(index[slot]), tag)
        slot = slot + 1 if slot + 1 < len(index) else 0
        if place < 0:
            continue
        row = rows[place]
        if row.key_high != event.key_high or row.key_low != event.key_low or row.flags & GONE:
            continue
        seen = seen or event.width == 0 or row.line == number
        if event.outcome != NO_OUTCOME and not _is_stale(row, event):
            old = row.outcome
            touched[call.n_touched] = place
            call.n_touched += 1
            if old != event.outcome and row.line != NO_LINE:
                useful, line_hit = True, row.line
                if old != NO_OUTCOME:
                    settle.report(counted[call.n_counted], call, place, row, -1)
                    call.n_counted += 1
            _set_outcome(row, event)
            if row.line != NO_LINE and old == NO_OUTCOME:
                line, change = lines[row.line], counted[call.n_counted]
                _count(state, call, line, place, row, change, settle.age_of(state, row))
                if not row.flags & NEVER_LABELLED:
                    state.pending -= 1
                    state.counted += 1
                    line.waiting -= 1
                    if call.labels_are_unbiased and place < line.cursor and settle.is_judged(line, call, row):
                        settle.report(settled[call.n_settled], call, place, row, 1)
                        call.n_settled += 1
            elif old != event.outcome:
                if row.line != NO_LINE:
                    settle.report(counted[call.n_counted], call, place, row, 1)
                    call.n_counted += 1
                if not corrected:
                    state.corrections += 1
                    settle.note_correction(state, call, event.outcome, settle.age_of(state, row))
                    corrected = True
        if row.outcome != NO_OUTCOME:
            labelled = place
    _note_arrival(state, event)
    if seen:
        if useful:
            state.counted += 1
        else:
            state.duplicate += 1
        return NOT_PLACED, line_hit
    if state.tail - state.head >= call.max_ids:
        state.rejected += 1
        return NO_ROOM, line_hit

    place, row = state.tail, rows[state.tail]
    state.tail += 1
    index[slot] = slots.entry_for(state, place, tag)
    _start_row(state, row, event, number if event.width else NO_LINE)
    if event.width == 0:
        state.pending += 1
        return NOT_PLACED, NO_LINE
    if labelled >= 0:
        other = rows[labelled]
        if other.line == NO_LINE:
            usable = other.outcome < max(state.width, 2)
            other.flags |= GONE
            touched[call.n_touched] = labelled
            call.n_touched += 1
            state.pending -= 1
            state.counted += usable
            state.rejected += not usable
        if other.outcome < max(state.width, 2):
            row.outcome = other.outcome
            row.outcome_lag = _lag(row, math.floor(other.time) + other.outcome_lag)
            row.flags = (row.flags & ~TIME_STATED) | (other.flags & TIME_STATED)
    line = lines[number]
    if not row.flags & NEVER_LABELLED:
        if line.unsettled == 0:
            line.cursor = place
        line.unsettled += 1
    if row.outcome != NO_OUTCOME:
        state.counted += 1
        _count(state, call, line, place, row, counted[call.n_counted], 0)
    elif row.flags & NEVER_LABELLED:
        state.unlabelled += 1
    else:
        state.pending += 1
        line.waiting += 1
    return place, number


@compiled_step
def _take_alone(
    state: Any,
    call: Any,
    line: Any,
    event: Any,
    number: int,
    place: int,
    rows: Records,
    counted: Records,
    settled: Records,
) -> None:
    """An event without an id has nothing to wait for, and can never be corrected."""
    row = rows[place]
    _start_row(state, row, event, number)
    _note_arrival(state, event)
    if event.outcome == NO_OUTCOME:
        state.unlabelled += 1
        return
    state.counted += 1
    last_labelled = line.last_labelled
    _count(state, call, line, place, row, counted[call.n_counted], 0)
    line.last_labelled = last_labelled
    if settle.is_judged(line, call, row):
        settle.report(settled[call.n_settled], call, place, row, 1)
        call.n_settled += 1
        line.labels_held = 0


@compiled_step
def _start_row(state: Any, row: Any, event: Any, number: int) -> None:
    row.key_high, row.key_low, row.received = event.key_high, event.key_low, state.clock & 0xFFFFFFFF
    row.time, row.pair_lag, row.outcome_lag, row.position = event.time, 0, 0, 0
    row.version, row.outcome, row.line, row.flags = (
        event.calibrator_version,
        event.outcome,
        number,
        event.flags,
    )


@compiled_step
def _count(state: Any, call: Any, line: Any, place: int, row: Any, change: Any, delay: int) -> None:
    """A row has its first label: it enters the windows at the later of its two timestamps."""
    row.pair_lag, row.position = max(row.outcome_lag, 0), line.pairs & 0xFFFFFFFF
    line.pairs += 1
    line.labels_held += 1
    line.last_labelled = max(line.last_labelled, place)
    settle.note_label(state, row.outcome, delay)
    settle.report(change, call, place, row, 1)
    call.n_counted += 1


@compiled_step
def _is_stale(row: Any, event: Any) -> bool:
    """An outcome dated before the one in hand is a resend that a correction has overtaken."""
    dated = row.outcome != NO_OUTCOME and row.flags & event.flags & TIME_STATED
    return bool(dated) and _lag(row, event.time) < row.outcome_lag


@compiled_step
def _set_outcome(row: Any, event: Any) -> None:
    row.outcome, row.outcome_lag = event.outcome, _lag(row, event.time)
    row.flags = (row.flags & ~TIME_STATED) | (event.flags & TIME_STATED)


@compiled_step
def _lag(row: Any, time: float) -> int:
    return max(-(2**31), min(2**31 - 1, math.floor(time) - math.floor(row.time)))


@compiled_step
def _note_arrival(state: Any, event: Any) -> None:
    """Track the longest silence between labels, which fades by a day every two months."""
    if event.width:
        if state.last_prediction_at == 0 and state.outcomes == 0:
            state.last_outcome_at = state.clock
        state.last_prediction_at = state.clock
    if event.outcome != NO_OUTCOME:
        if state.last_outcome_at != 0:
            gap = state.clock - state.last_outcome_at
            state.longest_gap = max(gap, state.longest_gap - gap / 60)
        state.last_outcome_at = state.clock
        state.outcomes += 1
