"""The fixed-width records that the compiled join works on. They are stored as they are."""

import numpy as np

# One remembered id. Rows stand in the order in which they were received.
ROW = np.dtype(
    [
        ("key_high", "<u8"),
        ("key_low", "<u4"),
        ("received", "<u4"),  # the model's uptime in whole seconds, modulo 2**32
        ("time", "<f8"),  # the prediction's timestamp, or the outcome's while it waits alone
        ("pair_lag", "<i4"),  # whole seconds from `time` to where the pair was counted
        ("outcome_lag", "<i4"),  # whole seconds from `time` to the latest outcome's timestamp
        ("position", "<u4"),  # the pair's place in its model version's count windows, modulo 2**32
        ("version", "<i4"),  # the calibrator that served it
        ("outcome", "<i2"),
        ("model_version", "u1"),
        ("flags", "u1"),
    ]
)
NO_MODEL_VERSION = 255  # an outcome that came before its prediction
UNKNOWN_VERSION = -2
OUTCOMES_WEIGHT, CORRECTED, GONE = 32, 64, 128  # flags, beside those that the row keeps from its event

FATES = ("counted", "pending", "expired", "duplicate", "rejected", "unlabelled", "sampled_out")
DELAY_BINS = 128  # four to a doubling, from one second up

# A model's running state. `head` and `tail` bound its remembered rows.
STATE = np.dtype(
    [
        (name, "<i8")
        for name in (
            *("head", "tail", "index_first", "index_bits", "clock", "downtime", "width"),
            *("received", *FATES, "corrections", "unknown_versions"),
            *("last_prediction_at", "last_outcome_at", "outcomes", "longest_delay"),
            *("first_class", "varied", "learned_maturity", "labelled_since", "faded_at"),
            *("is_silent", "silent_from", "silent_to", "outage_from", "outage_to"),
        )
    ]
    + [(name, "<f8") for name in ("longest_gap", "usual_gap")]
    + [(name, "<f8") for name in ("recent_zeros", "recent_others", "recent_corrections")]
    + [("correction_delays", "<f8", (DELAY_BINS,))]
)

# One model version's running state. Rows before `cursor` have been settled.
PROGRESS = np.dtype(
    [
        (name, "<i8")
        for name in (
            *("cursor", "skip_before", "overtaken_before", "last_labelled", "scan_credit"),
            *("pairs", "waiting", "lost", "unsettled", "labels_held", "blocked_by"),
            *("era_rows", "old_debt", "backfilled"),
        )
    ]
    + [("era", "<f8"), ("era_next", "<f8")]
)
BY_NOTHING, BY_MISSING_LABEL, BY_MATURITY, BY_ONE_CLASS = range(4)

# The settings of one call, and how much it has written to each output.
CALL = np.dtype(
    [
        (name, "<i8")
        for name in (
            *("horizon", "maturity", "max_ids", "missing_means_negative", "labels_are_unbiased"),
            *("event", "spare", "changed_version", "n_counted", "n_settled", "n_touched"),
        )
    ]
    + [("sample_rate", "<f8")]
)

# What the join reports. For the windows, the sign is 1 to add the row and -1 to take it out. For the watch,
# it is the row's timing, or 0 to leave it out.
CHANGE = np.dtype(
    [("row", "<i4"), ("event", "<i4"), ("outcome", "<i2"), ("sign", "i1"), ("model_version", "u1")]
)
NOT_PLACED, NO_ROOM = -1, -2
