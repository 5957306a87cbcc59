"""Keeps a biased sample of labels out of the windows.

Where a label's speed depends on its outcome, the windows wait: a second cursor lets pairs in by the order of
their predictions, once those before them have their labels too. Otherwise a pair is shown at once.
"""

import math

from calib_core.compiled import compiled_step
from calibwatch.engine.clock import age_of
from calibwatch.engine.join.context import Context
from calibwatch.engine.join.layout import PREDICTION_DATED, WITHHELD, Change, Row
from calibwatch.engine.labels import corrections, runs, settle
from calibwatch.engine.labels.delays import MARGIN
from calibwatch.intake.batch import NO_OUTCOME


@compiled_step
def must_wait(context: Context) -> bool:
    state, rules = context.state, context.rules
    if rules.missing_means_negative or rules.maturity > 0 or corrections.bias_first_labels(state.corrections):
        return True
    is_biased = state.speed.depends_on_outcome or runs.is_sorted_feed(state.speed.runs)
    return is_biased and not rules.labels_are_unbiased


@compiled_step
def switch(context: Context) -> None:
    """Begin to wait, and take the unsettled pairs back out of the windows; or stop, and let all in."""
    state = context.state
    state.windows_wait = not state.windows_wait
    for number in range(len(context.progress)):
        cursor, windows = context.progress[number].cursor, context.progress[number].windows
        if state.windows_wait:
            windows.row = cursor.row if cursor.unsettled else state.span.tail
        for place in range(max(windows.row, state.span.head), state.span.tail):
            row = context.rows[place]
            if not settle.awaits_label(row, number):
                continue
            if row.marks & WITHHELD:
                _let_in(context, place)
            elif state.windows_wait and row.outcome != NO_OUTCOME:
                _show(context, place, -1, False)
                _withhold(context, place)


@compiled_step
def note_pair(context: Context, place: int) -> None:
    row = context.rows[place]
    is_ahead = context.progress[row.model_version].windows.row <= place < context.state.span.tail
    if context.state.windows_wait and is_ahead and settle.awaits_label(row, row.model_version):
        _withhold(context, place)
    else:
        _show(context, place, 1, True)


@compiled_step
def note_correction(context: Context, place: int, sign: int) -> None:
    if not context.rows[place].marks & WITHHELD:
        _show(context, place, sign, False)


@compiled_step
def advance(context: Context, number: int) -> None:
    state, progress = context.state, context.progress[number]
    windows, mature_at = progress.windows, settle.maturity(context)
    windows.row = max(windows.row, context.call.first_row)
    while windows.row < state.span.tail:
        row = context.rows[windows.row]
        if settle.awaits_label(row, number):
            age = age_of(state.clock, row.received)
            if age < context.rules.horizon:
                is_awaited = row.outcome == NO_OUTCOME and not context.rules.labels_are_unbiased
                if is_awaited and windows.row >= progress.cursor.skip_before:
                    is_overdue = settle.is_overdue(context, progress, windows.row, age)
                    if not (is_overdue and _is_past_hope(context, age)):
                        return
                elif age < mature_at:
                    return
            if row.marks & WITHHELD:
                if windows.row != context.call.new_row:
                    row.pair_lag = max(row.pair_lag, _lag_until_now(context, row))
                _let_in(context, windows.row)
        windows.row += 1


@compiled_step
def describe(change: Change, context: Context, place: int, sign: int, is_new: bool) -> None:
    """A row that has no outcome is a 0 that the drift test does not trust."""
    row = context.rows[place]
    change.row, change.event, change.outcome = place, context.call.event, max(row.outcome, 0)
    change.sign, change.model_version, change.is_new = sign, row.model_version, is_new


@compiled_step
def _is_past_hope(context: Context, age: int) -> bool:
    """Windows cannot treat a label as missing, so they ask more than the drift test before they give up."""
    both = context.state.speed.delays
    return context.state.speed.varied and age > MARGIN * max(both.zeros.longest, both.others.longest)


@compiled_step
def _lag_until_now(context: Context, row: Row) -> int:
    """It must not depend on the outcome, or windows by time would be biased at their edges."""
    clock = context.state.clock
    is_old = row.marks & PREDICTION_DATED and row.time < clock.known_since
    now = context.call.event_time if is_old and not context.rules.missing_means_negative else clock.now
    return int(max(min(math.floor(now) - math.floor(row.time), context.rules.horizon), 0))


@compiled_step
def _withhold(context: Context, place: int) -> None:
    context.rows[place].marks |= WITHHELD
    context.progress[context.rows[place].model_version].windows.withheld += 1


@compiled_step
def _let_in(context: Context, place: int) -> None:
    context.rows[place].marks &= ~WITHHELD
    context.progress[context.rows[place].model_version].windows.withheld -= 1
    _show(context, place, 1, True)


@compiled_step
def _show(context: Context, place: int, sign: int, is_new: bool) -> None:
    describe(context.shown[context.call.shown], context, place, sign, is_new)
    context.call.shown += 1
