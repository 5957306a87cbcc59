"""Keeps a biased sample of labels out of the windows.

Where a label's speed depends on its outcome, the windows wait: a second cursor lets pairs in by the order of
their predictions, once those before them have their labels too. Otherwise a pair is shown at once.
"""

import math

from calib_core.compiled import compiled_step
from calibwatch.engine.clock import age_of
from calibwatch.engine.join.book import Book
from calibwatch.engine.join.layout import PREDICTION_DATED, WITHHELD, Change, Row
from calibwatch.engine.labels import corrections, runs, settle
from calibwatch.engine.labels.delays import MARGIN
from calibwatch.intake.batch import NO_OUTCOME


@compiled_step
def must_wait(book: Book) -> bool:
    state, rules = book.state, book.rules
    if rules.missing_means_negative or rules.maturity > 0 or corrections.bias_first_labels(state.corrections):
        return True
    is_biased = state.speed.depends_on_outcome or runs.is_sorted_feed(state.speed.runs)
    return is_biased and not rules.labels_are_unbiased


@compiled_step
def switch(book: Book) -> None:
    """Begin to wait, and take the unsettled pairs back out of the windows; or stop, and let all in."""
    state = book.state
    state.windows_wait = not state.windows_wait
    for number in range(len(book.progress)):
        cursor, windows = book.progress[number].cursor, book.progress[number].windows
        if state.windows_wait:
            windows.row = cursor.row if cursor.unsettled else state.span.tail
        for place in range(max(windows.row, state.span.head), state.span.tail):
            row = book.rows[place]
            if not settle.awaits_label(row, number):
                continue
            if row.marks & WITHHELD:
                _let_in(book, place)
            elif state.windows_wait and row.outcome != NO_OUTCOME:
                _show(book, place, -1, False)
                _withhold(book, place)


@compiled_step
def note_pair(book: Book, place: int) -> None:
    row = book.rows[place]
    is_ahead = book.progress[row.model_version].windows.row <= place < book.state.span.tail
    if book.state.windows_wait and is_ahead and settle.awaits_label(row, row.model_version):
        _withhold(book, place)
    else:
        _show(book, place, 1, True)


@compiled_step
def note_correction(book: Book, place: int, sign: int) -> None:
    if not book.rows[place].marks & WITHHELD:
        _show(book, place, sign, False)


@compiled_step
def advance(book: Book, number: int) -> None:
    state, progress = book.state, book.progress[number]
    windows, mature_at = progress.windows, settle.maturity(book)
    windows.row = max(windows.row, book.call.first_row)
    while windows.row < state.span.tail:
        row = book.rows[windows.row]
        if settle.awaits_label(row, number):
            age = age_of(state.clock, row.received)
            if age < book.rules.horizon:
                is_awaited = row.outcome == NO_OUTCOME and not book.rules.labels_are_unbiased
                if is_awaited and windows.row >= progress.cursor.skip_before:
                    if not (_is_past_hope(book, age) and settle.is_overdue(book, progress, windows.row, age)):
                        return
                elif age < mature_at:
                    return
            if row.marks & WITHHELD:
                if windows.row != book.call.new_row:
                    row.pair_lag = max(row.pair_lag, _lag_until_now(book, row))
                _let_in(book, windows.row)
        windows.row += 1


@compiled_step
def describe(change: Change, book: Book, place: int, sign: int, is_new: bool) -> None:
    """A row that has no outcome is a 0 that the drift test does not trust."""
    row = book.rows[place]
    change.row, change.event, change.outcome = place, book.call.event, max(row.outcome, 0)
    change.sign, change.model_version, change.is_new = sign, row.model_version, is_new


@compiled_step
def _is_past_hope(book: Book, age: int) -> bool:
    """Windows cannot treat a label as missing, so they ask more than the drift test before they give up."""
    both = book.state.speed.delays
    return book.state.speed.varied and age > MARGIN * max(both.zeros.longest, both.others.longest)


@compiled_step
def _lag_until_now(book: Book, row: Row) -> int:
    """It must not depend on the outcome, or windows by time would be biased at their edges."""
    is_old = row.marks & PREDICTION_DATED and row.time < book.state.clock.known_since
    now = book.call.event_time if is_old and not book.rules.missing_means_negative else book.state.clock.now
    return int(max(min(math.floor(now) - math.floor(row.time), book.rules.horizon), 0))


@compiled_step
def _withhold(book: Book, place: int) -> None:
    book.rows[place].marks |= WITHHELD
    book.progress[book.rows[place].model_version].windows.withheld += 1


@compiled_step
def _let_in(book: Book, place: int) -> None:
    book.rows[place].marks &= ~WITHHELD
    book.progress[book.rows[place].model_version].windows.withheld -= 1
    _show(book, place, 1, True)


@compiled_step
def _show(book: Book, place: int, sign: int, is_new: bool) -> None:
    describe(book.shown[book.call.shown], book, place, sign, is_new)
    book.call.shown += 1
