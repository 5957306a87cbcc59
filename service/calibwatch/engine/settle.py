"""Decides when a label can be trusted for drift tests and refits.

How fast a label comes often depends on the outcome, so the labels in hand are a biased sample. Each line
therefore has a cursor that releases rows strictly in the order of their predictions, and stops at one
whose label is missing or may yet be corrected. It gets past a missing label in three ways:

* the rows just ahead form a cohort whose missing labels are too few to matter, and it is left out;
* it is long overdue, and is released as missing, which the watch treats as the worst case;
* it reaches the horizon, and is released as missing, or as 0 where missing means negative.
"""

import math
from typing import Any

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.compiled import compiled_step
from calibwatch.engine import layout
from calibwatch.engine.layout import DELAY_BINS, GONE
from calibwatch.intake.batch import NEVER_LABELLED, NO_OUTCOME

NEGLIGIBLE = 0.01  # a share of the rarer class that can move the logit by a fifth of the default tolerance
LONGEST_COHORT = 1 << 19
CORRECTIONS_TO_LEARN_FROM = 20
RECENT_LABELS = 5000  # of the rarer class
ERA_ROWS = 256


@compiled_step
def age_of(state: Any, row: Any) -> int:
    return int((state.clock - np.int64(row.received)) & 0xFFFFFFFF)


@compiled_step
def report(change: Any, call: Any, place: int, row: Any, sign: int) -> None:
    change.row, change.event, change.outcome = place, call.event, row.outcome
    change.sign, change.line = sign, row.line


@compiled_step
def is_judged(line: Any, call: Any, row: Any) -> bool:
    """False for a backfill from long before the line's present, which says nothing about today's map.

    The present is the earliest timestamp among a run of rows, so that no single wild one can move it.
    """
    if row.time < line.era - max(call.horizon, 86400):
        return False
    line.era_next = min(line.era_next, row.time) if line.era_rows else row.time
    line.era_rows += 1
    if line.era_rows == ERA_ROWS:
        line.era, line.era_rows = max(line.era, line.era_next), 0
    return True


@compiled_step
def note_label(state: Any, outcome: int, delay: int) -> None:
    state.longest_delay = max(state.longest_delay, delay)
    if state.first_class == NO_OUTCOME:
        state.first_class = outcome
    elif outcome != state.first_class:
        state.varied = 1
    if outcome == 0:
        state.recent_zeros += 1
    else:
        state.recent_others += 1
    if min(state.recent_zeros, state.recent_others) > RECENT_LABELS:
        state.recent_zeros /= 2
        state.recent_others /= 2
        state.recent_corrections /= 2
        for place in range(DELAY_BINS):
            state.correction_delays[place] /= 2


@compiled_step
def note_correction(state: Any, call: Any, outcome: int, delay: int) -> None:
    """Learn to wait twice as long as 95% of corrections take.

    While slow corrections are still unseen, twice the delays seen is longer than the model has been
    watched, so nothing is released early.
    """
    note_label(state, outcome, 0)
    state.recent_corrections += 1
    state.correction_delays[min(int(4 * math.log2(delay + 1)), DELAY_BINS - 1)] += 1
    state.learned_maturity = call.horizon
    if state.recent_corrections >= CORRECTIONS_TO_LEARN_FROM:
        place, seen = 0, state.correction_delays[0]
        while seen < 0.95 * state.recent_corrections:
            place += 1
            seen += state.correction_delays[place]
        state.learned_maturity = min(call.horizon, math.ceil(2 * 2 ** ((place + 1) / 4)))


@compiled_step
def learned_maturity(state: Any) -> int:
    matter = state.recent_corrections > NEGLIGIBLE * min(state.recent_zeros, state.recent_others)
    return int(state.learned_maturity if matter else 0)


@compiled_step
def patience(state: Any, call: Any) -> int:
    return int(max(call.horizon // 30, 2 * state.longest_delay, 1))


@compiled_step
def may_be_placeholders(state: Any, call: Any, line: Any, age: int) -> bool:
    """Labels all of one class may be stand-ins that corrections will replace.

    Not so if they are positives among many that stay missing: then only positives are being reported.
    """
    if state.varied:
        return False
    return not (state.first_class > 0 and 4 * line.waiting > line.pairs and age > patience(state, call))


@compiled_step
def release(state: Any, call: Any, line: Any, number: int, rows: Records, settled: Records) -> None:
    """Move a line's cursor as far as it can go."""
    maturity = max(call.maturity, learned_maturity(state))
    while line.unsettled:
        row = rows[line.cursor]
        if row.line == number and not row.flags & (GONE | NEVER_LABELLED):
            age, labelled = age_of(state, row), row.outcome != NO_OUTCOME
            left_out = not labelled and (call.labels_are_unbiased or line.cursor < line.skip_before)
            if age < call.horizon:
                line.blocked_by = layout.BY_NOTHING
                if age < maturity:
                    line.blocked_by = layout.BY_MATURITY
                elif labelled:
                    if may_be_placeholders(state, call, line, age):
                        line.blocked_by = layout.BY_ONE_CLASS
                elif not left_out:
                    overdue = age > patience(state, call) and line.last_labelled > line.cursor
                    if call.missing_means_negative or not overdue:
                        line.blocked_by = layout.BY_MISSING_LABEL
                if line.blocked_by:
                    return
            if not left_out and is_judged(line, call, row):
                report(settled[call.n_settled], call, line.cursor, row, 1)
                call.n_settled += 1
            line.unsettled -= 1
            line.labels_held = 0
        line.cursor += 1
    line.blocked_by = layout.BY_NOTHING


@compiled_step
def find_cohort(
    state: Any, call: Any, line: Any, number: int, rows: Records, weights: Floats, by_class: Floats
) -> None:
    """Look for the shortest run of mature rows from the cursor whose missing labels do not matter.

    The search is paid for in credit that events earn, so a stuck cursor costs a constant per event.
    """
    maturity = max(call.maturity, learned_maturity(state))
    end = min(state.tail, line.last_labelled + 1, line.cursor + LONGEST_COHORT)
    for each in range(len(by_class)):
        by_class[each] = 0.0
    missing, missing_rows, place = 0.0, 0, line.cursor
    while place < end and missing_rows <= NEGLIGIBLE * (end - line.cursor) / len(by_class):
        row = rows[place]
        if row.line == number and not row.flags & (GONE | NEVER_LABELLED):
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
                    line.skip_before = place + 1
                    return
        place += 1
    line.scan_credit = -max(place - line.cursor, 64)
