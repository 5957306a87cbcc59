"""Decides when a label can be trusted for drift tests and refits.

How fast a label comes often depends on the outcome, so the labels in hand are a biased sample. Each model
version therefore has a cursor that releases rows strictly in the order of their predictions, and stops at one
whose label is missing or may yet be corrected. It gets past a missing label in three ways:

* the rows just ahead form a cohort whose missing labels are too few to matter, and it is left out;
* it is long overdue, and is released as missing, which the watch treats as the worst case;
* it reaches the horizon, and is released as missing, or as 0 where missing means negative.
"""

import math
from typing import Any

from calib_core.arrays import Floats, Records
from calib_core.compiled import compiled_step
from calib_core.watch import LATE, ON_TIME, OVERTAKEN
from calibwatch.engine.join import layout
from calibwatch.engine.join.layout import GONE
from calibwatch.engine.labels import arrivals
from calibwatch.engine.labels.arrivals import NEGLIGIBLE, age_of, patience
from calibwatch.intake.batch import NEVER_LABELLED, NO_OUTCOME

LONGEST_COHORT = 1 << 19
FIRST_ERA_ROWS, ERA_ROWS = 16, 256
BACKFILL_SECONDS = 86400
# One old row in this many is a straggler, and so are the first 16 of a run.
ROWS_A_STRAGGLER = 32
LATE_DEBT, FULL_DEBT = 16 * ROWS_A_STRAGGLER, 32 * ROWS_A_STRAGGLER


@compiled_step
def describe(change: Any, call: Any, place: int, row: Any, sign: int) -> None:
    change.row, change.event, change.outcome = place, call.event, row.outcome
    change.sign, change.model_version = sign, row.model_version


@compiled_step
def emit(call: Any, progress: Any, place: int, row: Any, settled: Records) -> None:
    """Pass a row on to be judged, with its timing.

    A row is late if it is from before the model version's present, and is more than a straggler.
    It is left out only where its outcome cannot be why it is late.
    """
    progress.labels_held = 0
    is_old = row.time < progress.era - BACKFILL_SECONDS
    progress.old_debt = (
        min(progress.old_debt + ROWS_A_STRAGGLER, FULL_DEBT) if is_old else max(progress.old_debt - 1, 0)
    )
    is_history = row.time < progress.era - max(call.horizon, BACKFILL_SECONDS)
    is_late = is_history or (is_old and progress.old_debt > LATE_DEBT)
    progress.backfilled += is_late
    if is_history or (is_late and call.labels_are_unbiased):
        return
    if not is_late:
        _follow_present(progress, row.time)
    timing = OVERTAKEN if place < progress.overtaken_before else LATE if is_late else ON_TIME
    describe(settled[call.n_settled], call, place, row, timing)
    call.n_settled += 1


@compiled_step
def _follow_present(progress: Any, time: float) -> None:
    """The present is the earliest timestamp among recent rows, so that no single wild one can move it."""
    progress.era_next = min(progress.era_next, time) if progress.era_rows else time
    progress.era_rows += 1
    if progress.era_rows == (ERA_ROWS if progress.era > -math.inf else FIRST_ERA_ROWS):
        progress.era, progress.era_rows = max(progress.era, progress.era_next), 0


@compiled_step
def may_be_placeholders(state: Any, call: Any, progress: Any, age: int) -> bool:
    """Labels all of one class may be stand-ins that corrections will replace.

    Not so if they are positives among many that stay missing: then only positives are being reported.
    """
    if state.varied:
        return False
    return not (
        state.first_class > 0 and 4 * progress.waiting > progress.pairs and age > patience(state, call)
    )


@compiled_step
def release(state: Any, call: Any, progress: Any, number: int, rows: Records, settled: Records) -> None:
    """Move a model version's cursor as far as it can go."""
    maturity = arrivals.maturity(state, call)
    while progress.unsettled:
        row = rows[progress.cursor]
        if row.model_version == number and not row.flags & (GONE | NEVER_LABELLED):
            age, labelled = age_of(state, row), row.outcome != NO_OUTCOME
            left_out = not labelled and (call.labels_are_unbiased or progress.cursor < progress.skip_before)
            if age < call.horizon:
                progress.blocked_by = layout.BY_NOTHING
                if age < maturity:
                    progress.blocked_by = layout.BY_MATURITY
                elif labelled:
                    if may_be_placeholders(state, call, progress, age):
                        progress.blocked_by = layout.BY_ONE_CLASS
                elif not left_out:
                    overdue = age > patience(state, call) and progress.last_labelled > progress.cursor
                    if call.missing_means_negative or not overdue:
                        progress.blocked_by = layout.BY_MISSING_LABEL
                if progress.blocked_by:
                    return
            if not left_out:
                emit(call, progress, progress.cursor, row, settled)
            elif not call.labels_are_unbiased:
                describe(settled[call.n_settled], call, progress.cursor, row, 0)
                call.n_settled += 1
            progress.unsettled -= 1
        progress.cursor += 1
    progress.blocked_by = layout.BY_NOTHING


@compiled_step
def find_cohort(
    state: Any, call: Any, progress: Any, number: int, rows: Records, weights: Floats, by_class: Floats
) -> None:
    """Look for the shortest run of mature rows from the cursor whose missing labels do not matter.

    The search is paid for in credit that events earn, so a stuck cursor costs a constant per event.
    """
    maturity = arrivals.maturity(state, call)
    end = min(state.tail, progress.last_labelled + 1, progress.cursor + LONGEST_COHORT)
    for each in range(len(by_class)):
        by_class[each] = 0.0
    missing, missing_rows, place = 0.0, 0, progress.cursor
    while place < end and missing_rows <= NEGLIGIBLE * (end - progress.cursor) / len(by_class):
        row = rows[place]
        if row.model_version == number and not row.flags & (GONE | NEVER_LABELLED):
            if age_of(state, row) < maturity:
                break
            weight = weights[place] if len(weights) else 1.0
            if row.outcome == NO_OUTCOME:
                missing += weight
                missing_rows += 1
            else:
                by_class[row.outcome] += weight
                lacking = 0
                while lacking < len(by_class) and missing <= NEGLIGIBLE * by_class[lacking]:
                    lacking += 1
                if lacking == len(by_class):
                    progress.skip_before = place + 1
                    return
        place += 1
    progress.scan_credit = -max(place - progress.cursor, 64)
