"""Whether the labels can be learned from: they vary, and none has been missing lately."""

import math
from typing import Any

from calib_core.arrays import Ints
from calib_core.compiled import compiled_step

# A stretch with no label missing may be luck, and is then biased too, unless it is this long.
INFORMATION_AFTER_MISSING = 100.0


@compiled_step
def note_labels(step: Any, outcomes: Ints) -> None:
    for i in range(len(outcomes)):
        if step.row + i > 0 and outcomes[i] != step.last_outcome:
            step.varied_row = step.row + i
        step.last_outcome = outcomes[i]
        if outcomes[i] < 0:
            step.missing_row = step.row + i + 1
            step.fair_at_information = math.inf
    if step.missing_row <= step.row and step.fair_at_information == math.inf:
        step.fair_at_information = step.information + INFORMATION_AFTER_MISSING
    step.labels_are_fair = step.information >= step.fair_at_information
