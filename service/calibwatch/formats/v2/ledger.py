"""A model's remembered ids, and the running state of its join."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.engine.join import context, layout
from calibwatch.formats.schema import Array, Stored, numbers, require

# In the working order, so that no row is copied.
ROW = np.dtype(
    [
        ("key_high", "<u8"),
        ("key_low", "<u4"),
        ("received", "<u4"),
        ("time", "<f8"),
        ("pair_lag", "<i4"),
        ("outcome_lag", "<i4"),
        ("position", "<u4"),
        ("version", "<i4"),
        ("outcome", "<i2"),
        ("model_version", "u1"),
        ("flags", "u1"),
        ("marks", "u1"),
        ("level", "<i2"),
    ]
)
_DELAYS = [*numbers("<f8", "count log_sum log_squares longest"), ("bins", "<f8", (128,))]
BY_OUTCOME = [("zeros", _DELAYS), ("others", _DELAYS)]
RUNS = [
    ("seen", "<f8"),
    ("by_class", "<f8", (16,)),
    *numbers("<i8", "outcome length"),
    ("chance", "<f8"),
    ("runs_in_doubt", "<i8"),
    ("varied", "?"),
    ("impossible", "<f8"),
]
_COUNTS = [
    *numbers("<i8", "received counted pending expired duplicate rejected unlabelled sampled_out"),
    *numbers("<i8", "corrections unknown_versions"),
]
_FEED = [
    *numbers("<i8", "last_prediction_at last_outcome_at outcomes labelled_since"),
    ("is_silent", "?"),
    *numbers("<i8", "silent_from silent_to outage_from outage_to"),
    *numbers("<f8", "longest_gap usual_gap"),
]
_SPEED = [
    ("delays", BY_OUTCOME),
    ("runs", RUNS),
    *numbers("<i8", "labels longest_wait out_of_turn"),
    *numbers("?", "varied depends_on_outcome"),
]
_CORRECTIONS = [
    ("delays", _DELAYS),
    ("learned_maturity", "<i8"),
    *numbers("<f8", "zeros others net net_too_late"),
    *numbers("<i8", "too_late_since withdrawn_at"),
    ("calls_for_withdrawal", "?"),
]
_SAMPLING = [
    ("rates", "<f8", (8,)),
    ("since", "<f8", (8,)),
    ("first_rate", "<f8"),
    *numbers("<i8", "halvings changed_at"),
    ("covers_pairs", "?"),
    ("longest_lead", "<i8"),
]
STATE = np.dtype(
    [
        ("span", numbers("<i8", "head tail index_first index_bits width")),
        ("clock", numbers("<i8", "now downtime") + numbers("<f8", "received latest last_dated known_since")),
        ("counts", _COUNTS),
        ("feed", _FEED),
        ("speed", _SPEED),
        ("corrections", _CORRECTIONS),
        ("sampling", _SAMPLING),
        ("backlog", [*numbers("<f8", "newest noted noted_at start"), ("is_in_a_part", "?")]),
        ("faded_at", "<i8"),
        ("windows_wait", "?"),
    ]
)
PROGRESS = np.dtype(
    [
        ("pairing", numbers("<i8", "pairs waiting lost last_labelled")),
        (
            "cursor",
            numbers("<i8", "row unsettled skip_before overtaken_before scan_credit labels_held blocked_by"),
        ),
        ("windows", numbers("<i8", "row withheld")),
    ]
)


class Remembered(Stored):
    rows: Annotated[Records, Array(ROW, "rows", working=layout.ROW)]
    values: Annotated[Floats, Array("<f8", "rows", "width")]
    weights: Annotated[Floats, Array("<f8", "weights")]
    segments: Annotated[Records, Array("<u2", "rows", "dimensions")]
    amounts: Annotated[Floats, Array("<f8", "amounts")]

    def verify(self) -> None:
        require(len(self.weights) in (0, len(self.rows)), "only some rows have a weight")
        require(len(self.amounts) in (0, len(self.rows)), "only some rows have an amount")


class Block(Stored):
    serials: Annotated[Ints, Array("<i8", "rows")]
    columns: Remembered

    def verify(self) -> None:
        require(len(self.serials) == len(self.columns.rows), "the serial numbers do not fit the rows")


class LedgerHead(Stored):
    state: Annotated[Records, Array(STATE, 1, working=context.STATE)]
    progress: Annotated[Records, Array(PROGRESS, "model versions", working=context.PROGRESS)]
    first_serial: int
    blocks: Annotated[Ints, Array("<i8", "blocks", 2)]
    next_block: int

    def verify(self) -> None:
        span = self.state["span"][0]
        require(0 <= span["head"] <= span["tail"], "the ledger ends before it begins")
