"""The join: one pass over a model's events that decides the fate of each.

It reports what was paired, what the windows are to show and what has settled, each with the event at which it
happened, so nothing depends on where a batch begins or ends.
"""

import math
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.compiled import compiled, compiled_step
from calibwatch.engine.clock import Arrival, age_of, uptime
from calibwatch.engine.join import index as slots
from calibwatch.engine.join import sampling
from calibwatch.engine.join.book import Book, Memory, Outputs, Scratch
from calibwatch.engine.join.layout import (
    BASE_SERVED,
    CAME_JOINED,
    CORRECTED,
    GONE,
    NO_MODEL_VERSION,
    NOT_PLACED,
    OUTCOMES_WEIGHT,
    PREDICTION_DATED,
    Row,
)
from calibwatch.engine.labels import corrections, feed, settle, speed, withhold
from calibwatch.engine.tables import Table
from calibwatch.intake.batch import (
    HAS_ID,
    NEVER_LABELLED,
    NO_OUTCOME,
    REJECTED,
    TIME_STATED,
    WITHOUT_OFFSETS,
    EventRecord,
)


class Inputs(NamedTuple):
    """``arrivals`` has one entry for each event, or one alone for a tick."""

    events: Table[EventRecord]
    model_versions: Ints
    arrivals: Table[Arrival]


@compiled
def join(memory: Memory, scratch: Table[Scratch], inputs: Inputs, outputs: Outputs) -> int:
    """Returns how many arrivals it took. ``memory.rows`` has room for them all.

    It stops early where the caller has to act between two events: at a withdrawal, at a full ledger, and
    around a switch of the windows. A prediction that need not be remembered is put in that room from the far
    end, for this call.
    """
    book = Book(
        state=memory.states[0],
        rules=scratch[0].rules,
        call=scratch[0].call,
        progress=memory.progress,
        rows=memory.rows,
        weights=memory.weights,
        counted=outputs.counted,
        shown=outputs.shown,
        settled=outputs.settled,
        touched=outputs.touched,
    )
    return _take_all(book, memory.slots, inputs, outputs.placed, np.empty(max(book.state.span.width, 2)))


@compiled_step
def _take_all(book: Book, index: Ints, inputs: Inputs, placed: Ints, by_class: Floats) -> int:
    state, call, events = book.state, book.call, inputs.events
    call.first_row, call.spare_row = state.span.head, state.span.tail + len(events)
    if withhold.must_wait(book) != state.windows_wait:
        withhold.switch(book)
        call.must_resume = True
        return 0
    for i in range(len(events)):  # these loads overlap, and leave the slots in the cache for what follows
        call.event += index[slots.home_slot(events[i].key_high, len(index))]
    for i in range(len(inputs.arrivals)):
        arrival, first, end = inputs.arrivals[i], 0, 0
        call.event, call.event_time, call.new_row = i, arrival.latest, NOT_PLACED
        call.marks = arrival.marks
        if math.floor(arrival.received) > state.clock.now or i == len(events):
            _pass_time(book, math.floor(arrival.received))
            end = len(book.progress)
        if i == 0:
            sampling.follow(state.sampling, state.clock, book.rules)
        if i < len(events):
            call.changed_version = NO_MODEL_VERSION
            placed[i] = _take(book, index, events[i], int(inputs.model_versions[i]))
            if end == 0 and call.changed_version != NO_MODEL_VERSION:
                first, end = call.changed_version, call.changed_version + 1
        for number in range(first, end):
            settle.advance(book, number, by_class, i == len(events))
            if state.windows_wait:
                withhold.advance(book, number)
        must_act = (
            state.corrections.calls_for_withdrawal or state.span.tail - state.span.head > book.rules.max_ids
        )
        if must_act or withhold.must_wait(book) != state.windows_wait:
            call.must_resume = True
            return i + 1
    return len(inputs.arrivals)


@compiled_step
def _pass_time(book: Book, now: int) -> None:
    """What was seen of labels counts for half after each horizon. Rows that reach it are forgotten."""
    state, span, first = book.state, book.state.span, book.state.span.head
    state.clock.now = max(state.clock.now, now)
    if not state.feed.outcomes:
        state.faded_at = uptime(state.clock)
    elif uptime(state.clock) - state.faded_at >= book.rules.horizon:
        state.faded_at = uptime(state.clock)
        speed.fade(state.speed)
        corrections.fade(state.corrections)
    while span.head < span.tail and age_of(state.clock, book.rows[span.head].received) >= book.rules.horizon:
        _expire(book, span.head)
        span.head += 1
    if state.sampling.first_rate:
        sampling.relax(state.sampling, state.clock, book.rules, span.tail - span.head)
        sampling.follow(state.sampling, state.clock, book.rules)
    for number in range(len(book.progress) if span.head > first else 0):
        settle.release(book, number)


@compiled_step
def _expire(book: Book, place: int) -> None:
    state, row = book.state, book.rows[place]
    is_alone = row.model_version == NO_MODEL_VERSION
    if row.flags & (GONE | NEVER_LABELLED) or not (is_alone or row.outcome == NO_OUTCOME):
        return
    state.counts.pending -= 1
    if is_alone:
        is_left_out = sampling.may_have_left_out(state.sampling, row.key_high)
        state.counts.sampled_out += is_left_out
        state.counts.expired += not is_left_out
        return
    pairing = book.progress[row.model_version].pairing
    pairing.waiting -= 1
    if book.rules.missing_means_negative:
        state.counts.counted += 1
        row.outcome, row.outcome_lag = 0, _lag(row, min(row.time + book.rules.horizon, state.clock.now))
        _count(book, place, 0)
        if feed.was_cut_off(state.feed, state.clock, book.rules, state.speed.longest_wait, row.received):
            row.outcome = NO_OUTCOME
    else:
        state.counts.expired += 1
        pairing.lost += 1


@compiled_step
def _take(book: Book, index: Ints, event: EventRecord, number: int) -> int:
    """Returns the place of the event's prediction, if that is new."""
    state = book.state
    state.counts.received += 1
    if event.flags & REJECTED:
        state.counts.rejected += 1
        return NOT_PLACED
    if event.width:
        feed.note_prediction(state.feed, state.clock)
    if event.outcome != NO_OUTCOME:
        feed.note_outcome(state.feed, state.clock, book.rules, state.speed.longest_wait)
    if event.flags & HAS_ID:
        return _take_with_id(book, index, event, number)
    return _take_without_id(book, event, number)


@compiled_step
def _take_with_id(book: Book, index: Ints, event: EventRecord, number: int) -> int:
    """An id has a row for each model version that scored it, and they share one outcome."""
    span, counts, call = book.state.span, book.state.counts, book.call
    seen = corrected = False
    labelled, counted_before = -1, call.counted
    tag, slot = slots.tag_of(span, event.key_low), slots.home_slot(event.key_high, len(index))
    while index[slot]:
        place = slots.row_at(span, index[slot], tag)
        slot = slot + 1 if slot + 1 < len(index) else 0
        if place < 0:
            continue
        row = book.rows[place]
        if row.key_high != event.key_high or row.key_low != event.key_low or row.flags & GONE:
            continue
        seen = seen or event.width == 0 or row.model_version == number
        if event.outcome != NO_OUTCOME and not _is_stale(row, event):
            if row.outcome != NO_OUTCOME and row.outcome != event.outcome and not corrected:
                _note_correction(book, place, event)
                corrected = True
            _label(book, place, event)
        if row.outcome != NO_OUTCOME:
            labelled = place
    if seen:
        counts.counted += call.counted > counted_before
        counts.duplicate += call.counted == counted_before
        return NOT_PLACED
    rate = book.state.sampling.rates[0]
    if event.width:
        rate = sampling.rate_for(
            book.state.sampling, book.state.clock, event.time, event.outcome != NO_OUTCOME
        )
    if sampling.draw_of(event.key_high) >= rate:
        counts.counted += call.counted > counted_before
        counts.sampled_out += call.counted == counted_before
        return NOT_PLACED

    place = span.tail
    span.tail += 1
    index[slot] = slots.entry_for(span, place, tag)
    _start_row(book, place, event, number if event.width else NO_MODEL_VERSION)
    book.rows[place].level = sampling.level_of(book.state.sampling, rate)
    if event.width == 0:
        counts.pending += 1
        return NOT_PLACED
    if labelled >= 0:
        _adopt_label(book, place, labelled)
    _account(book, place)
    return place


@compiled_step
def _take_without_id(book: Book, event: EventRecord, number: int) -> int:
    """A pair settles at once unless earlier predictions still wait: it may have come early by its outcome."""
    span, call, is_pair = book.state.span, book.call, event.outcome != NO_OUTCOME
    queues = is_pair and book.progress[number].cursor.unsettled > 0 and not book.rules.labels_are_unbiased
    state = book.state
    rate = sampling.ceiling(state.sampling) if queues else 1.0
    if is_pair and state.sampling.covers_pairs:
        rate = sampling.rate_for(state.sampling, state.clock, event.time, True)
    if rate < 1 and sampling.draw_of(sampling.scrambled(state.counts.received)) >= rate:
        state.counts.sampled_out += 1
        return NOT_PLACED
    if queues:
        place = span.tail
        span.tail += 1
    else:
        call.spare_row -= 1
        place = call.spare_row
    _start_row(book, place, event, number)
    book.rows[place].level = round(-sampling.LEVELS_A_DOUBLING * math.log2(rate)) if rate < 1 else 0
    _account(book, place)
    if is_pair and not queues:
        settle.emit(book, place, False)
    return place


@compiled_step
def _start_row(book: Book, place: int, event: EventRecord, number: int) -> None:
    row, book.call.new_row = book.rows[place], place
    row.key_high, row.key_low, row.time = event.key_high, event.key_low, event.time
    row.received, row.version = uptime(book.state.clock) & 0xFFFFFFFF, event.calibrator_version
    row.pair_lag, row.outcome_lag, row.position = 0, event.outcome_lag, 0
    row.outcome, row.model_version = event.outcome, number
    row.flags = event.flags & ~WITHOUT_OFFSETS | OUTCOMES_WEIGHT * (event.width == 0 and event.weight != 1)
    row.marks = CAME_JOINED * (event.outcome != NO_OUTCOME) | PREDICTION_DATED * (
        event.flags & TIME_STATED > 0
    )
    row.marks |= BASE_SERVED * (event.flags & WITHOUT_OFFSETS > 0) | book.call.marks
    if len(book.weights):
        book.weights[place] = event.weight


@compiled_step
def _account(book: Book, place: int) -> None:
    """Count a new prediction, and if it is remembered, put it in the way of its model version's cursor."""
    row, counts = book.rows[place], book.state.counts
    progress = book.progress[row.model_version]
    if row.outcome != NO_OUTCOME:
        counts.counted += 1
        _count(book, place, 0)
    elif row.flags & NEVER_LABELLED:
        counts.unlabelled += 1
    else:
        counts.pending += 1
        progress.pairing.waiting += 1
    if place < book.state.span.tail and not row.flags & NEVER_LABELLED:
        book.call.changed_version = row.model_version
        settle.enqueue(progress.cursor, place)


@compiled_step
def _note_correction(book: Book, place: int, event: EventRecord) -> None:
    state, row = book.state, book.rows[place]
    age = age_of(state.clock, row.received)
    delay = max(age, _outcome_lag(row, event) if event.flags & TIME_STATED else 0)
    state.counts.corrections += 1
    speed.note_correction(state.speed)
    corrections.note_correction(state.corrections, book.rules, row.outcome, event.outcome, delay)
    if row.model_version != NO_MODEL_VERSION and settle.has_settled(
        book.progress[row.model_version].cursor, place
    ):
        corrections.note_too_late(state.corrections, row.outcome, event.outcome, state.clock.now - age)


@compiled_step
def _label(book: Book, place: int, event: EventRecord) -> None:
    """Give a remembered row its first outcome, the same one again, or a correction."""
    counts, row = book.state.counts, book.rows[place]
    is_first, is_counted = row.outcome == NO_OUTCOME, row.model_version != NO_MODEL_VERSION
    is_correction = not is_first and row.outcome != event.outcome
    if is_correction and is_counted:
        _report_correction(book, place, -1)
    row.outcome, row.outcome_lag = event.outcome, _outcome_lag(row, event)
    row.flags = (row.flags & ~TIME_STATED) | (event.flags & TIME_STATED) | (CORRECTED * is_correction)
    _touch(book, place)
    if is_correction and is_counted:
        _report_correction(book, place, 1)
    elif is_first:
        if event.width == 0 and event.weight != 1:
            book.weights[place] = event.weight
            row.flags |= OUTCOMES_WEIGHT
        _count(book, place, age_of(book.state.clock, row.received))
        if not row.flags & NEVER_LABELLED:
            progress, book.call.changed_version = book.progress[row.model_version], row.model_version
            counts.pending -= 1
            counts.counted += 1
            progress.pairing.waiting -= 1
            if book.rules.labels_are_unbiased and place < progress.cursor.row:
                settle.emit(book, place, False)


@compiled_step
def _adopt_label(book: Book, place: int, labelled: int) -> None:
    """A new prediction takes the outcome that came before it, alone or for another model version."""
    counts, row, other = book.state.counts, book.rows[place], book.rows[labelled]
    fits = other.outcome < max(book.state.span.width, 2)
    if other.model_version == NO_MODEL_VERSION:
        other.flags |= GONE
        _touch(book, labelled)
        lead = age_of(book.state.clock, other.received) + 1
        book.state.sampling.longest_lead = max(book.state.sampling.longest_lead, lead)
        counts.pending -= 1
        counts.counted += fits
        counts.rejected += not fits
    if fits:
        row.outcome, row.outcome_lag = other.outcome, _lag(row, math.floor(other.time) + other.outcome_lag)
        row.flags = (row.flags & ~TIME_STATED) | (other.flags & (TIME_STATED | CORRECTED))
        if other.flags & OUTCOMES_WEIGHT:
            book.weights[place] = book.weights[labelled]
            row.flags |= OUTCOMES_WEIGHT


@compiled_step
def _count(book: Book, place: int, waited: int) -> None:
    """A row has its first label. Windows have it at the later of its two timestamps, unless they wait."""
    state, row = book.state, book.rows[place]
    progress, is_remembered = book.progress[row.model_version], place < state.span.tail
    row.pair_lag = max(row.outcome_lag, 0)
    progress.pairing.pairs += 1
    if is_remembered:
        progress.pairing.last_labelled = max(progress.pairing.last_labelled, place)
    before = book.rows[place - 1 if is_remembered and place > state.span.head else place]
    is_out_of_turn = before.outcome == NO_OUTCOME and not before.flags & (GONE | NEVER_LABELLED)
    dated_delay = row.outcome_lag if row.flags & TIME_STATED else 0
    speed.note_label(state.speed, row.outcome, waited, dated_delay, is_out_of_turn)
    corrections.note_label(state.corrections, row.outcome)
    settle.note_label(progress.cursor)
    _report(book, place, 1, True)
    withhold.note_pair(book, place)


@compiled_step
def _report_correction(book: Book, place: int, sign: int) -> None:
    _report(book, place, sign, False)
    withhold.note_correction(book, place, sign)


@compiled_step
def _report(book: Book, place: int, sign: int, is_new: bool) -> None:
    withhold.describe(book.counted[book.call.counted], book, place, sign, is_new)
    book.call.counted += 1


@compiled_step
def _touch(book: Book, place: int) -> None:
    book.touched[book.call.touched] = place
    book.call.touched += 1


@compiled_step
def _is_stale(row: Row, event: EventRecord) -> bool:
    """An outcome dated before the one in hand is a resend of what has since been corrected.

    An undated first outcome has only its time of receipt, which says nothing against a dated correction.
    Nor does a whole pair that comes again undated.
    """
    if event.width and not event.flags & TIME_STATED:
        return bool(row.flags & CORRECTED and row.flags & TIME_STATED)
    comparable = (
        row.outcome != NO_OUTCOME and row.flags & (TIME_STATED | CORRECTED) and event.flags & TIME_STATED
    )
    return bool(comparable) and _outcome_lag(row, event) < row.outcome_lag


@compiled_step
def _outcome_lag(row: Row, event: EventRecord) -> int:
    return _lag(row, event.time + event.outcome_lag)


@compiled_step
def _lag(row: Row, time: float) -> int:
    return max(-(2**31), min(2**31 - 1, math.floor(time) - math.floor(row.time)))
