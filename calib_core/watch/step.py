"""The numbers that the compiled loop shares with its parts and with the decisions made in Python."""

import numpy as np

BLOCK_ROWS = 32
NEVER = 2**62

STEP = np.dtype(
    [
        # Set from Python.
        ("tolerance", "f8"),
        ("events_per_false_alarm", "f8"),
        ("seconds_per_false_alarm", "f8"),
        ("may_scale", "?"),  # the tracker may offer a temperature
        ("may_shift", "?"),  # the tracker may offer a Platt map
        ("may_offer", "?"),
        ("offer_row", "i8"),  # no offer before this row
        ("refitted_row", "i8"),  # where the current map was promoted; 0 if it is no refit
        ("review_row", "i8"),  # return to Python at this row
        ("fit_error", "f8"),  # how far off, at one row, a map fitted on few rows is expected to be
        # Where the stream stands.
        ("row", "i8"),
        ("at", "f8"),
        ("latest_at", "f8"),
        ("seconds_a_row", "f8"),
        ("information", "f8"),  # the sum of p(1 - p): rows, counted by how much they can tell
        ("budget_a_row", "f8"),
        ("dispersion", "f8"),
        ("flagged_share", "f8"),  # of recent rows, those in a drifting segment
        # The labels.
        ("last_outcome", "i8"),
        ("varied_row", "i8"),  # the last row whose outcome differed from the one before; 0 if none has
        ("missing_row", "i8"),
        ("fair_at_information", "f8"),
        ("labels_are_fair", "?"),
        # The current map against the one before it.
        ("probation_information", "f8"),
        ("probation_total", "f8"),
        ("probation_run", "f8"),
        ("probation_failed", "?"),
    ],
    align=True,
)
