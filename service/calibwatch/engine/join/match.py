"""The join: one pass over a model's events that decides the fate of each.

It reports what changed for the windows and what has settled, each with the event at which it happened,
so nothing depends on where a batch begins or ends.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.compiled import compiled, compiled_step
from calibwatch.engine.join import index as slots
from calibwatch.engine.join.layout import (
    BY_MISSING_LABEL,
    CORRECTED,
    GONE,
    NO_MODEL_VERSION,
    NO_ROOM,
    NOT_PLACED,
    OUTCOMES_WEIGHT,
)
from calibwatch.engine.labels import arrivals, settle
from calibwatch.intake.batch import HAS_ID, NEVER_LABELLED, NO_OUTCOME, REJECTED, TIME_STATED


class _Book(NamedTuple):
    """What one call works on, and its outputs."""

    state: Any
    call: Any
    progresses: Records
    rows: Records
    weights: Floats
    counted: Records
    settled: Records
    touched: Records


@compiled
def join(
    states: Records,
    calls: Records,
    progresses: Records,
    rows: Records,
    weights: Floats,
    index: Records,
    events: Records,
    event_versions: Records,
    clocks: Records,
    placed: Records,
    counted: Records,
    settled: Records,
    touched: Records,
) -> None:
    """``clocks`` has one entry for each event, or one alone for a tick. ``rows`` has room for them all.

    A prediction that need not be remembered is put in that room from the far end, for this call only.
    """
    book = _Book(states[0], calls[0], progresses, rows, weights, counted, settled, touched)
    _take_all(book, index, events, event_versions, clocks, placed, np.empty(max(states[0].width, 2)))


@compiled_step
def _take_all(
    book: _Book,
    index: Records,
    events: Records,
    event_versions: Records,
    clocks: Records,
    placed: Records,
    by_class: Floats,
) -> None:
    state, call = book.state, book.call
    call.spare = state.tail + len(events)
    for i in range(len(events)):  # these loads overlap, and leave the slots in the cache for what follows
        call.event += index[slots.home_slot(events[i].key_high, len(index))]
    for i in range(len(clocks)):
        call.event = i
        number, end = 0, 0
        if clocks[i] > state.clock or i == len(events):
            arrivals.pass_time(state, call, max(state.clock, clocks[i]))
            _expire(book)
            end = len(book.progresses)
        if i < len(events):
            event = events[i]
            placed[i], call.changed_version = NOT_PLACED, NO_MODEL_VERSION
            state.received += 1
            if event.flags & REJECTED:
                state.rejected += 1
            elif not event.flags & HAS_ID:
                placed[i] = _take_without_id(book, event, int(event_versions[i]))
            elif (event.key_high & np.uint64(0xFFFFFFFF)) >= call.sample_rate * 2.0**32:
                state.sampled_out += 1
            else:
                placed[i] = _take_with_id(book, index, event, int(event_versions[i]))
            if end == 0 and call.changed_version != NO_MODEL_VERSION:
                number, end = call.changed_version, call.changed_version + 1
        while number < end:
            progress = book.progresses[number]
            settle.release(state, call, progress, number, book.rows, book.settled)
            if progress.blocked_by == BY_MISSING_LABEL and (progress.scan_credit >= 0 or i == len(events)):
                settle.find_cohort(state, call, progress, number, book.rows, book.weights, by_class)
                if progress.skip_before > progress.cursor:
                    continue
            progress.scan_credit = min(progress.scan_credit + 1, 0)
            number += 1


@compiled_step
def _expire(book: _Book) -> None:
    """Forget the rows that have reached the horizon, after settling any that the cursors had not passed."""
    state, call, first = book.state, book.call, book.state.head
    while state.head < state.tail and arrivals.age_of(state, book.rows[state.head]) >= call.horizon:
        row = book.rows[state.head]
        if not row.flags & (GONE | NEVER_LABELLED) and (
            row.model_version == NO_MODEL_VERSION or row.outcome == NO_OUTCOME
        ):
            state.pending -= 1
            if row.model_version != NO_MODEL_VERSION:
                book.progresses[row.model_version].waiting -= 1
            if row.model_version != NO_MODEL_VERSION and call.missing_means_negative:
                state.counted += 1
                row.outcome, row.outcome_lag = 0, _lag(row, min(row.time + call.horizon, state.clock))
                _count(book, state.head)
                if arrivals.labels_were_cut_off(state, call, row):
                    row.outcome = NO_OUTCOME
            else:
                state.expired += 1
                if row.model_version != NO_MODEL_VERSION:
                    book.progresses[row.model_version].lost += 1
        state.head += 1
    if state.head > first:
        for number in range(len(book.progresses)):
            settle.release(state, call, book.progresses[number], number, book.rows, book.settled)


@compiled_step
def _take_with_id(book: _Book, index: Records, event: Any, number: int) -> int:
    """An id has a row for each model version that scored it, and they share one outcome.

    Returns the place of the event's prediction, if that is new.
    """
    state, call = book.state, book.call
    seen = corrected = False
    labelled, counted_before = -1, call.n_counted
    tag, slot = slots.tag_of(state, event.key_low), slots.home_slot(event.key_high, len(index))
    while index[slot]:
        place = slots.row_at(state, np.int64(index[slot]), tag)
        slot = slot + 1 if slot + 1 < len(index) else 0
        if place < 0:
            continue
        row = book.rows[place]
        if row.key_high != event.key_high or row.key_low != event.key_low or row.flags & GONE:
            continue
        seen = seen or event.width == 0 or row.model_version == number
        if event.outcome != NO_OUTCOME and not _is_stale(row, event):
            if row.outcome != NO_OUTCOME and row.outcome != event.outcome and not corrected:
                dated_delay = _lag(row, event.time) if event.flags & TIME_STATED else 0
                arrivals.note_correction(
                    state, call, event.outcome, max(arrivals.age_of(state, row), dated_delay)
                )
                corrected = True
            _label(book, place, event)
        if row.outcome != NO_OUTCOME:
            labelled = place
    arrivals.note_arrival(state, call, event)
    if seen:
        state.counted += call.n_counted > counted_before
        state.duplicate += call.n_counted == counted_before
        return NOT_PLACED
    if state.tail - state.head >= call.max_ids:
        state.rejected += 1
        return NO_ROOM

    place = state.tail
    state.tail += 1
    index[slot] = slots.entry_for(state, place, tag)
    _start_row(book, place, event, number if event.width else NO_MODEL_VERSION)
    if event.width == 0:
        state.pending += 1
        return NOT_PLACED
    if labelled >= 0:
        _adopt_label(book, place, labelled)
    _account(book, place)
    _queue(book, place)
    return int(place)


@compiled_step
def _take_without_id(book: _Book, event: Any, number: int) -> int:
    """A pair settles at once unless earlier predictions still wait: it may have come early by its outcome."""
    state, call, progress = book.state, book.call, book.progresses[number]
    arrivals.note_arrival(state, call, event)
    queues = progress.unsettled > 0 and event.outcome != NO_OUTCOME and not call.labels_are_unbiased
    if queues and state.tail - state.head < call.max_ids:
        place = state.tail
        state.tail += 1
    else:
        call.spare -= 1
        place = call.spare
    _start_row(book, place, event, number)
    _account(book, place)
    if place < state.tail:
        _queue(book, place)
    elif event.outcome != NO_OUTCOME and not queues:
        settle.emit(call, progress, place, book.rows[place], book.settled)
    return int(place)


@compiled_step
def _start_row(book: _Book, place: int, event: Any, number: int) -> None:
    row = book.rows[place]
    row.key_high, row.key_low, row.time = event.key_high, event.key_low, event.time
    row.received, row.version = arrivals.uptime(book.state) & 0xFFFFFFFF, event.calibrator_version
    row.pair_lag, row.outcome_lag, row.position = 0, 0, 0
    row.outcome, row.model_version = event.outcome, number
    row.flags = event.flags | OUTCOMES_WEIGHT * (event.width == 0 and event.weight != 1)
    if len(book.weights):
        book.weights[place] = event.weight


@compiled_step
def _account(book: _Book, place: int) -> None:
    row = book.rows[place]
    if row.outcome != NO_OUTCOME:
        book.state.counted += 1
        _count(book, place)
    elif row.flags & NEVER_LABELLED:
        book.state.unlabelled += 1
    else:
        book.state.pending += 1
        book.progresses[row.model_version].waiting += 1


@compiled_step
def _queue(book: _Book, place: int) -> None:
    """Put a new prediction in the way of its model version's cursor."""
    row = book.rows[place]
    if not row.flags & NEVER_LABELLED:
        progress, book.call.changed_version = book.progresses[row.model_version], row.model_version
        if progress.unsettled == 0:
            progress.cursor = place
        progress.unsettled += 1


@compiled_step
def _label(book: _Book, place: int, event: Any) -> None:
    """Give a remembered row its first outcome, the same one again, or a correction."""
    state, call, row = book.state, book.call, book.rows[place]
    is_first, is_counted = row.outcome == NO_OUTCOME, row.model_version != NO_MODEL_VERSION
    is_correction = not is_first and row.outcome != event.outcome
    if is_correction and is_counted:
        _report(book, place, -1)
    row.outcome, row.outcome_lag = event.outcome, _lag(row, event.time)
    row.flags = (row.flags & ~TIME_STATED) | (event.flags & TIME_STATED) | (CORRECTED * is_correction)
    _touch(book, place)
    if is_correction and is_counted:
        _report(book, place, 1)
    elif is_first:
        if event.width == 0 and event.weight != 1:
            book.weights[place] = event.weight
            row.flags |= OUTCOMES_WEIGHT
        _count(book, place)
        state.longest_delay = max(state.longest_delay, arrivals.age_of(state, row))
        if not row.flags & NEVER_LABELLED:
            progress, call.changed_version = book.progresses[row.model_version], row.model_version
            state.pending -= 1
            state.counted += 1
            progress.waiting -= 1
            if call.labels_are_unbiased and place < progress.cursor:
                settle.emit(call, progress, place, row, book.settled)


@compiled_step
def _adopt_label(book: _Book, place: int, labelled: int) -> None:
    """A new prediction takes the outcome that came before it, alone or for another model version."""
    state, row, other = book.state, book.rows[place], book.rows[labelled]
    fits = other.outcome < max(state.width, 2)
    if other.model_version == NO_MODEL_VERSION:
        other.flags |= GONE
        _touch(book, labelled)
        state.pending -= 1
        state.counted += fits
        state.rejected += not fits
    if fits:
        row.outcome, row.outcome_lag = other.outcome, _lag(row, math.floor(other.time) + other.outcome_lag)
        row.flags = (row.flags & ~TIME_STATED) | (other.flags & (TIME_STATED | CORRECTED))
        if other.flags & OUTCOMES_WEIGHT:
            book.weights[place] = book.weights[labelled]
            row.flags |= OUTCOMES_WEIGHT


@compiled_step
def _count(book: _Book, place: int) -> None:
    """A row has its first label: it enters the windows at the later of its two timestamps."""
    state, row = book.state, book.rows[place]
    progress = book.progresses[row.model_version]
    row.pair_lag, row.position = max(row.outcome_lag, 0), progress.pairs & 0xFFFFFFFF
    progress.pairs += 1
    progress.labels_held += 1
    if place < state.tail:
        progress.last_labelled = max(progress.last_labelled, place)
    arrivals.note_label(state, row.outcome)
    _report(book, place, 1)


@compiled_step
def _report(book: _Book, place: int, sign: int) -> None:
    settle.describe(book.counted[book.call.n_counted], book.call, place, book.rows[place], sign)
    book.call.n_counted += 1


@compiled_step
def _touch(book: _Book, place: int) -> None:
    book.touched[book.call.n_touched] = place
    book.call.n_touched += 1


@compiled_step
def _is_stale(row: Any, event: Any) -> bool:
    """An outcome dated before the one in hand is a resend that has been overtaken.

    An undated first outcome has only its time of receipt, which says nothing against a dated correction.
    Nor does a whole pair that comes again undated.
    """
    if event.width and not event.flags & TIME_STATED:
        return bool(row.flags & CORRECTED and row.flags & TIME_STATED)
    comparable = (
        row.outcome != NO_OUTCOME and row.flags & (TIME_STATED | CORRECTED) and event.flags & TIME_STATED
    )
    return bool(comparable) and _lag(row, event.time) < row.outcome_lag


@compiled_step
def _lag(row: Any, time: float) -> int:
    return max(-(2**31), min(2**31 - 1, math.floor(time) - math.floor(row.time)))
