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
from calibwatch.engine.join.context import Context, Memory, Outputs, Scratch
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
    context = Context(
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
    by_class = np.empty(max(context.state.span.width, 2))
    return _take_all(context, memory.slots, inputs, outputs.placed, by_class)


@compiled_step
def _take_all(context: Context, index: Ints, inputs: Inputs, placed: Ints, by_class: Floats) -> int:
    state, call, events = context.state, context.call, inputs.events
    call.first_row, call.spare_row = state.span.head, state.span.tail + len(events)
    if withhold.must_wait(context) != state.windows_wait:
        withhold.switch(context)
        call.must_resume = True
        return 0
    for i in range(len(events)):  # these loads overlap, and leave the slots in the cache for what follows
        call.event += index[slots.home_slot(events[i].key_high, len(index))]
    for i in range(len(inputs.arrivals)):
        arrival, first, end = inputs.arrivals[i], 0, 0
        call.event, call.event_time, call.new_row = i, arrival.latest, NOT_PLACED
        call.marks = arrival.marks
        if math.floor(arrival.received) > state.clock.now or i == len(events):
            _pass_time(context, math.floor(arrival.received))
            end = len(context.progress)
        if i == 0:
            sampling.update_rate(state.sampling, state.clock, context.rules)
        if i < len(events):
            call.changed_version = NO_MODEL_VERSION
            placed[i] = _take(context, index, events[i], int(inputs.model_versions[i]))
            if end == 0 and call.changed_version != NO_MODEL_VERSION:
                first, end = call.changed_version, call.changed_version + 1
        for number in range(first, end):
            settle.advance(context, number, by_class, i == len(events))
            if state.windows_wait:
                withhold.advance(context, number)
        is_full = state.span.tail - state.span.head > context.rules.max_ids
        must_act = is_full or state.corrections.calls_for_withdrawal
        if must_act or withhold.must_wait(context) != state.windows_wait:
            call.must_resume = True
            return i + 1
    return len(inputs.arrivals)


@compiled_step
def _pass_time(context: Context, now: int) -> None:
    """What was seen of labels counts for half after each horizon. Rows that reach it are forgotten."""
    state, span, first = context.state, context.state.span, context.state.span.head
    horizon = context.rules.horizon
    state.clock.now = max(state.clock.now, now)
    if not state.feed.outcomes:
        state.faded_at = uptime(state.clock)
    elif uptime(state.clock) - state.faded_at >= horizon:
        state.faded_at = uptime(state.clock)
        speed.fade(state.speed)
        corrections.fade(state.corrections)
    while span.head < span.tail and age_of(state.clock, context.rows[span.head].received) >= horizon:
        _expire(context, span.head)
        span.head += 1
    if state.sampling.first_rate:
        sampling.relax(state.sampling, state.clock, context.rules, span.tail - span.head)
        sampling.update_rate(state.sampling, state.clock, context.rules)
    for number in range(len(context.progress) if span.head > first else 0):
        settle.release(context, number)


@compiled_step
def _expire(context: Context, place: int) -> None:
    state, row = context.state, context.rows[place]
    is_alone = row.model_version == NO_MODEL_VERSION
    if row.flags & (GONE | NEVER_LABELLED) or not (is_alone or row.outcome == NO_OUTCOME):
        return
    state.counts.pending -= 1
    if is_alone:
        is_left_out = sampling.may_have_left_out(state.sampling, row.key_high)
        state.counts.sampled_out += is_left_out
        state.counts.expired += not is_left_out
        return
    pairing = context.progress[row.model_version].pairing
    pairing.waiting -= 1
    if context.rules.missing_means_negative:
        state.counts.counted += 1
        row.outcome, row.outcome_lag = 0, _lag(row, min(row.time + context.rules.horizon, state.clock.now))
        _count(context, place, 0)
        if feed.was_cut_off(state.feed, state.clock, context.rules, state.speed.longest_wait, row.received):
            row.outcome = NO_OUTCOME
    else:
        state.counts.expired += 1
        pairing.lost += 1


@compiled_step
def _take(context: Context, index: Ints, event: EventRecord, number: int) -> int:
    """Returns the place of the event's prediction, if that is new."""
    state = context.state
    state.counts.received += 1
    if event.flags & REJECTED:
        state.counts.rejected += 1
        return NOT_PLACED
    if event.width:
        feed.note_prediction(state.feed, state.clock)
    if event.outcome != NO_OUTCOME:
        feed.note_outcome(state.feed, state.clock, context.rules, state.speed.longest_wait)
    if event.flags & HAS_ID:
        return _take_with_id(context, index, event, number)
    return _take_without_id(context, event, number)


@compiled_step
def _take_with_id(context: Context, index: Ints, event: EventRecord, number: int) -> int:
    state, span, counted_before = context.state, context.state.span, context.call.counted
    free_slot, is_seen, labelled = _match(context, index, event, number)
    rate = state.sampling.rates[0]
    if event.width and not is_seen:
        rate = sampling.rate_for(state.sampling, state.clock, event.time, event.outcome != NO_OUTCOME)
    if is_seen or sampling.draw_of(event.key_high) >= rate:
        if context.call.counted > counted_before:
            state.counts.counted += 1
        elif is_seen:
            state.counts.duplicate += 1
        else:
            state.counts.sampled_out += 1
        return NOT_PLACED

    place = span.tail
    span.tail += 1
    index[free_slot] = slots.entry_for(span, place, slots.tag_of(span, event.key_low))
    _start_row(context, place, event, number if event.width else NO_MODEL_VERSION)
    context.rows[place].level = sampling.level_of(state.sampling, rate)
    if event.width == 0:
        state.counts.pending += 1
        return NOT_PLACED
    if labelled >= 0:
        _adopt_label(context, place, labelled)
    _account(context, place)
    return place


@compiled_step
def _match(context: Context, index: Ints, event: EventRecord, number: int) -> tuple[int, bool, int]:
    """Gives the event's outcome to its id's rows: one for each model version that scored it.

    Returns the index's free slot, whether the event needs no row of its own, and a row with a label, or -1.
    """
    span, is_seen, is_corrected, labelled = context.state.span, False, False, -1
    tag, slot = slots.tag_of(span, event.key_low), slots.home_slot(event.key_high, len(index))
    while index[slot]:
        place = slots.row_at(span, index[slot], tag)
        slot = slots.next_slot(slot, len(index))
        if place < 0 or not slots.has_key(context.rows[place], event.key_high, event.key_low):
            continue
        row = context.rows[place]
        is_seen = is_seen or event.width == 0 or row.model_version == number
        if event.outcome != NO_OUTCOME and not _is_stale(row, event):
            if row.outcome != NO_OUTCOME and row.outcome != event.outcome and not is_corrected:
                _note_correction(context, place, event)
                is_corrected = True
            _label(context, place, event)
        if row.outcome != NO_OUTCOME:
            labelled = place
    return slot, is_seen, labelled


@compiled_step
def _take_without_id(context: Context, event: EventRecord, number: int) -> int:
    """A pair settles at once unless earlier predictions still wait: it may have come early by its outcome."""
    span, call, is_pair = context.state.span, context.call, event.outcome != NO_OUTCOME
    state, others_wait = context.state, context.progress[number].cursor.unsettled > 0
    queues = is_pair and others_wait and not context.rules.labels_are_unbiased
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
    _start_row(context, place, event, number)
    context.rows[place].level = round(-sampling.LEVELS_A_DOUBLING * math.log2(rate)) if rate < 1 else 0
    _account(context, place)
    if is_pair and not queues:
        settle.emit(context, place, False)
    return place


@compiled_step
def _start_row(context: Context, place: int, event: EventRecord, number: int) -> None:
    row, context.call.new_row = context.rows[place], place
    row.key_high, row.key_low, row.time = event.key_high, event.key_low, event.time
    row.received, row.version = uptime(context.state.clock) & 0xFFFFFFFF, event.calibrator_version
    row.pair_lag, row.outcome_lag, row.position = 0, event.outcome_lag, 0
    row.outcome, row.model_version = event.outcome, number
    row.flags = event.flags & ~WITHOUT_OFFSETS | OUTCOMES_WEIGHT * (event.width == 0 and event.weight != 1)
    row.marks = CAME_JOINED * (event.outcome != NO_OUTCOME)
    row.marks |= PREDICTION_DATED * (event.flags & TIME_STATED > 0)
    row.marks |= BASE_SERVED * (event.flags & WITHOUT_OFFSETS > 0) | context.call.marks
    if len(context.weights):
        context.weights[place] = event.weight


@compiled_step
def _account(context: Context, place: int) -> None:
    """Count a new prediction, and if it is remembered, put it in the way of its model version's cursor."""
    row, counts = context.rows[place], context.state.counts
    progress = context.progress[row.model_version]
    if row.outcome != NO_OUTCOME:
        counts.counted += 1
        _count(context, place, 0)
    elif row.flags & NEVER_LABELLED:
        counts.unlabelled += 1
    else:
        counts.pending += 1
        progress.pairing.waiting += 1
    if place < context.state.span.tail and not row.flags & NEVER_LABELLED:
        context.call.changed_version = row.model_version
        settle.enqueue(progress.cursor, place)


@compiled_step
def _note_correction(context: Context, place: int, event: EventRecord) -> None:
    state, row = context.state, context.rows[place]
    age = age_of(state.clock, row.received)
    delay = max(age, _outcome_lag(row, event) if event.flags & TIME_STATED else 0)
    state.counts.corrections += 1
    speed.note_correction(state.speed)
    corrections.note_correction(state.corrections, context.rules, row.outcome, event.outcome, delay)
    if row.model_version != NO_MODEL_VERSION and settle.has_settled(
        context.progress[row.model_version].cursor, place
    ):
        corrections.note_too_late(state.corrections, row.outcome, event.outcome, state.clock.now - age)


@compiled_step
def _label(context: Context, place: int, event: EventRecord) -> None:
    """Give a remembered row its first outcome, the same one again, or a correction."""
    counts, row = context.state.counts, context.rows[place]
    is_first, is_counted = row.outcome == NO_OUTCOME, row.model_version != NO_MODEL_VERSION
    is_correction = not is_first and row.outcome != event.outcome
    if is_correction and is_counted:
        _report_correction(context, place, -1)
    row.outcome, row.outcome_lag = event.outcome, _outcome_lag(row, event)
    row.flags = (row.flags & ~TIME_STATED) | (event.flags & TIME_STATED) | (CORRECTED * is_correction)
    _touch(context, place)
    if is_correction and is_counted:
        _report_correction(context, place, 1)
    elif is_first:
        if event.width == 0 and event.weight != 1:
            context.weights[place] = event.weight
            row.flags |= OUTCOMES_WEIGHT
        _count(context, place, age_of(context.state.clock, row.received))
        if not row.flags & NEVER_LABELLED:
            progress, context.call.changed_version = context.progress[row.model_version], row.model_version
            counts.pending -= 1
            counts.counted += 1
            progress.pairing.waiting -= 1
            if context.rules.labels_are_unbiased and place < progress.cursor.row:
                settle.emit(context, place, False)


@compiled_step
def _adopt_label(context: Context, place: int, labelled: int) -> None:
    """A new prediction takes the outcome that came before it, alone or for another model version."""
    counts, row, other = context.state.counts, context.rows[place], context.rows[labelled]
    fits = other.outcome < max(context.state.span.width, 2)
    if other.model_version == NO_MODEL_VERSION:
        other.flags |= GONE
        _touch(context, labelled)
        lead = age_of(context.state.clock, other.received) + 1
        context.state.sampling.longest_lead = max(context.state.sampling.longest_lead, lead)
        counts.pending -= 1
        counts.counted += fits
        counts.rejected += not fits
    if fits:
        row.outcome, row.outcome_lag = other.outcome, _lag(row, math.floor(other.time) + other.outcome_lag)
        row.flags = (row.flags & ~TIME_STATED) | (other.flags & (TIME_STATED | CORRECTED))
        if other.flags & OUTCOMES_WEIGHT:
            context.weights[place] = context.weights[labelled]
            row.flags |= OUTCOMES_WEIGHT


@compiled_step
def _count(context: Context, place: int, waited: int) -> None:
    """A row has its first label. Windows have it at the later of its two timestamps, unless they wait."""
    state, row = context.state, context.rows[place]
    progress, is_remembered = context.progress[row.model_version], place < state.span.tail
    row.pair_lag = max(row.outcome_lag, 0)
    progress.pairing.pairs += 1
    if is_remembered:
        progress.pairing.last_labelled = max(progress.pairing.last_labelled, place)
    before = context.rows[place - 1 if is_remembered and place > state.span.head else place]
    is_out_of_turn = before.outcome == NO_OUTCOME and not before.flags & (GONE | NEVER_LABELLED)
    dated_delay = row.outcome_lag if row.flags & TIME_STATED else 0
    speed.note_label(state.speed, row.outcome, waited, dated_delay, is_out_of_turn)
    corrections.note_label(state.corrections, row.outcome)
    settle.note_label(progress.cursor)
    _report(context, place, 1, True)
    withhold.note_pair(context, place)


@compiled_step
def _report_correction(context: Context, place: int, sign: int) -> None:
    _report(context, place, sign, False)
    withhold.note_correction(context, place, sign)


@compiled_step
def _report(context: Context, place: int, sign: int, is_new: bool) -> None:
    withhold.describe(context.counted[context.call.counted], context, place, sign, is_new)
    context.call.counted += 1


@compiled_step
def _touch(context: Context, place: int) -> None:
    context.touched[context.call.touched] = place
    context.call.touched += 1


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
