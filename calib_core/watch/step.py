"""The numbers that the compiled loop shares with its parts and with the decisions made in Python."""

from typing import Any

import numpy as np

BLOCK_ROWS = 32
NEVER = 2**62


def record(fields: str) -> np.dtype[Any]:
    """A structure of floats, which compiled code reads and writes by name."""
    return np.dtype([(name, "f8") for name in fields.split()])


STEP = np.dtype(
    [
        # The policy.
        ("tolerance", "f8"),
        ("events_per_false_alarm", "f8"),
        ("seconds_per_false_alarm", "f8"),
        ("may_scale", "i8"),  # the tracker may offer a temperature
        ("may_shift", "i8"),  # the tracker may offer a Platt map
        ("may_offer", "i8"),
        # What has been decided.
        ("map_is_curved", "i8"),  # the current map has a shape that the tracker's cannot take
        ("offer_row", "i8"),  # no offer before this row
        ("review_row", "i8"),  # return to Python at this row
        ("refitted_row", "i8"),  # where the current map was promoted; 0 if it is no refit
        ("mended_row", "i8"),  # a regime that began before this row has been refitted already
        ("restless_until_information", "f8"),  # until then, a refit need not wait for the next alarm
        ("fit_error", "f8"),  # the error excused in a map fitted on few rows, in standard errors of one row
        # Where the stream stands.
        ("row", "i8"),
        ("at", "f8"),
        ("latest_at", "f8"),
        ("seconds_a_row", "f8"),
        ("budget_a_row", "f8"),
        ("information", "f8"),  # about the sum of p(1 - p): rows, counted by how much they can tell
        ("dispersion", "f8"),
        ("fit_dispersion", "f8"),  # what the tracker goes by
        ("has_segments", "i8"),
        ("flagged_share", "f8"),  # of recent rows, those in a drifting segment
        # The labels.
        ("last_outcome", "i8"),
        ("varied_row", "i8"),  # the last row whose outcome differed from the one before; 0 if none has
        ("missing_row", "i8"),
        ("missing_was_late", "i8"),  # that row had a label, but came too late to be trusted
        ("fair_at_information", "f8"),
        ("labels_are_fair", "i8"),
        ("missed_logits", "f8", (2,)),  # by outcome, the last that was all but certain of the other
        ("certain_misses", "f8"),  # of late, how often the very same logit missed again
        ("certainty_fails", "i8"),  # they recur, so no straight line on the logit will fit
        ("is_overtaken", "i8"),  # the latest block had rows from before an operator's choice of map
        # The current map against the one before it.
        ("probation_information", "f8"),  # how much of the probation is left
        ("probation_total", "f8"),
        ("probation_run", "f8"),
        ("probation_failed", "i8"),
    ]
)
