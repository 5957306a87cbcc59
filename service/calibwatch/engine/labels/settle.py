"""Decides when a label can be trusted for drift tests and refits.

How fast a label comes often depends on the outcome, so the labels in hand are a biased sample. Each model
version therefore has a cursor that releases rows strictly in the order in which their predictions came, and
stops at one whose label is missing or may yet be corrected. It gets past a missing label in three ways:

* the rows just ahead form a cohort whose missing labels are too few to matter, and it is left out;
* it is long overdue, and is released as missing, which the watch treats as the worst case;
* it reaches the horizon, and is released as missing, or as 0 where missing means negative.
"""

from calib_core.arrays import Floats
from calib_core.compiled import compiled_step
from calib_core.watch import ON_TIME, OVERTAKEN
from calibwatch.engine.clock import age_of, uptime
from calibwatch.engine.join.context import Context, Progress
from calibwatch.engine.join.layout import CAME_JOINED, GONE, LEFT_OUT, Row
from calibwatch.engine.labels import corrections
from calibwatch.engine.labels.cursors import BY_MATURITY, BY_MISSING_LABEL, BY_NOTHING, BY_ONE_CLASS, Cursor
from calibwatch.engine.labels.missing import NEGLIGIBLE
from calibwatch.engine.labels.speed import patience
from calibwatch.intake.batch import NEVER_LABELLED, NO_OUTCOME

# A longer search gets past a lost label where positives are rarer; searching less often costs less a row.
LONGEST_COHORT, ROWS_BETWEEN_SEARCHES = 1 << 19, 64


@compiled_step
def awaits_label(row: Row, number: int) -> bool:
    """Whether it is one of this model version's predictions that can have a label."""
    return row.model_version == number and not row.flags & (GONE | NEVER_LABELLED)


@compiled_step
def maturity(context: Context) -> int:
    state = context.state
    return corrections.maturity(
        state.corrections, context.rules, uptime(state.clock) - state.feed.labelled_since
    )


@compiled_step
def is_overdue(context: Context, progress: Progress, place: int, age: int) -> bool:
    rules, is_passed_over = context.rules, progress.pairing.last_labelled > place
    return is_passed_over and age > patience(context.state.speed, rules) and not rules.missing_means_negative


@compiled_step
def has_settled(cursor: Cursor, place: int) -> bool:
    return place < cursor.row or cursor.unsettled == 0


@compiled_step
def enqueue(cursor: Cursor, place: int) -> None:
    if cursor.unsettled == 0:
        cursor.row = place
    cursor.unsettled += 1


@compiled_step
def note_label(cursor: Cursor) -> None:
    cursor.labels_held += 1


@compiled_step
def emit(context: Context, place: int, is_left_out: bool) -> None:
    row, release = context.rows[place], context.settled[context.call.settled]
    cursor = context.progress[row.model_version].cursor
    context.call.settled += 1
    release.row, release.event = place, context.call.event
    release.outcome, release.model_version = row.outcome, row.model_version
    release.is_prompt = place == context.call.new_row and row.marks & CAME_JOINED > 0
    release.outcome_lag = row.outcome_lag if release.is_prompt else 0
    release.timing = OVERTAKEN if place < cursor.overtaken_before else ON_TIME
    if is_left_out:
        release.timing = LEFT_OUT
    else:
        cursor.labels_held = 0


@compiled_step
def advance(context: Context, number: int, by_class: Floats, is_tick: bool) -> None:
    """Release what can be. A search for a cohort is paid for in credit that events earn."""
    cursor = context.progress[number].cursor
    while True:
        release(context, number)
        if cursor.blocked_by != BY_MISSING_LABEL or (cursor.scan_credit < 0 and not is_tick):
            break
        _find_cohort(context, number, by_class)
        if cursor.skip_before <= cursor.row:
            break
    cursor.scan_credit = min(cursor.scan_credit + 1, 0)


@compiled_step
def release(context: Context, number: int) -> None:
    """Move a model version's cursor as far as it can go."""
    progress, rules, mature_at = context.progress[number], context.rules, maturity(context)
    cursor = progress.cursor
    cursor.blocked_by = BY_NOTHING
    while cursor.unsettled:
        row = context.rows[cursor.row]
        if awaits_label(row, number):
            age, is_labelled = age_of(context.state.clock, row.received), row.outcome != NO_OUTCOME
            is_left_out = not is_labelled and (rules.labels_are_unbiased or cursor.row < cursor.skip_before)
            if age < rules.horizon:
                if age < mature_at:
                    cursor.blocked_by = BY_MATURITY
                elif is_labelled:
                    if _may_be_placeholder(context, row, age):
                        cursor.blocked_by = BY_ONE_CLASS
                elif not is_left_out and not is_overdue(context, progress, cursor.row, age):
                    cursor.blocked_by = BY_MISSING_LABEL
                if cursor.blocked_by:
                    return
            if not (is_left_out and rules.labels_are_unbiased):
                emit(context, cursor.row, is_left_out)
            cursor.unsettled -= 1
        cursor.row += 1


@compiled_step
def _may_be_placeholder(context: Context, row: Row, age: int) -> bool:
    """Labels all of one class may be stand-ins that corrections will replace.

    Not so if they are positives among others that stay missing: then only positives are being reported.
    """
    if context.state.speed.varied:
        return False
    only_positives = row.outcome > 0 and context.state.speed.depends_on_outcome
    return not (only_positives and age > patience(context.state.speed, context.rules))


@compiled_step
def _find_cohort(context: Context, number: int, by_class: Floats) -> None:
    """Look for the shortest run of mature rows from the cursor whose missing labels do not matter."""
    cursor, mature_at = context.progress[number].cursor, maturity(context)
    labelled_to = context.progress[number].pairing.last_labelled + 1
    end = min(context.state.span.tail, labelled_to, cursor.row + LONGEST_COHORT)
    for each in range(len(by_class)):
        by_class[each] = 0.0
    missing, missing_rows, place = 0.0, 0, cursor.row
    while place < end and missing_rows <= NEGLIGIBLE * (end - cursor.row) / len(by_class):
        row = context.rows[place]
        if awaits_label(row, number):
            if age_of(context.state.clock, row.received) < mature_at:
                break
            weight = context.weights[place] if len(context.weights) else 1.0
            if row.outcome == NO_OUTCOME:
                missing += weight
                missing_rows += 1
            else:
                by_class[row.outcome] += weight
                lacking = 0
                while lacking < len(by_class) and missing <= NEGLIGIBLE * by_class[lacking]:
                    lacking += 1
                if lacking == len(by_class):
                    cursor.skip_before = place + 1
                    return
        place += 1
    cursor.scan_credit = -max(place - cursor.row, ROWS_BETWEEN_SEARCHES)
