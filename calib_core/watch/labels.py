"""Whether the labels can be learned from: they vary, none has been missing lately, and they are not stale."""

import math
from typing import Any

from calib_core.arrays import Floats, Ints
from calib_core.compiled import compiled_step
from calib_core.watch.records import LATE, OVERTAKEN

# A stretch with no label missing may be luck, and is then biased too, unless it is this long.
INFORMATION_AFTER_MISSING = 100.0
CERTAIN_LOGIT = 9.0
MISSES_MEMORY_ROWS = 8192
MISSES_THAT_RECUR, MISSES_FORGOTTEN = 2.5, 0.5


@compiled_step
def note_labels(step: Any, outcomes: Ints, timing: Ints) -> None:
    for i in range(len(outcomes)):
        if step.row + i > 0 and outcomes[i] != step.last_outcome:
            step.varied_row = step.row + i
        step.last_outcome = outcomes[i]
        if outcomes[i] < 0:
            step.missing_row = step.row + i + 1
            step.fair_at_information, step.missing_was_late = math.inf, timing[i] == LATE
    if step.missing_row <= step.row and step.fair_at_information == math.inf:
        step.fair_at_information = step.information + INFORMATION_AFTER_MISSING
    step.labels_are_fair = step.information >= step.fair_at_information


@compiled_step
def note_overtaken(step: Any, timing: Ints, alarmed: bool, weights: Floats, neutral: Floats) -> None:
    """An operator may know of a change that older rows cannot show. They may end an alarm, not raise one."""
    step.is_overtaken = False
    for i in range(len(timing)):
        if timing[i] == OVERTAKEN:
            step.is_overtaken = True
            if not alarmed:
                weights[i] = neutral[i] = 0.0


@compiled_step
def note_certain_misses(step: Any, logits: Floats, outcomes: Ints) -> None:
    """Votes and clipped or stated confidences pile up on one value far out on the logit, and can miss."""
    step.certain_misses *= 1 - len(outcomes) / MISSES_MEMORY_ROWS
    misses = certain = 0
    for i in range(len(outcomes)):
        if abs(logits[i, 0]) > CERTAIN_LOGIT:
            certain += 1
            if outcomes[i] == (logits[i, 0] < 0):
                misses += step.missed_logits[outcomes[i]] == logits[i, 0]
                step.missed_logits[outcomes[i]] = logits[i, 0]
    if certain < len(outcomes):  # a straight line does fit scores that are all 0 or 1
        step.certain_misses += misses
    step.certainty_fails = step.certain_misses > (
        MISSES_FORGOTTEN if step.certainty_fails else MISSES_THAT_RECUR
    )
