"""A model's remembered ids, and the running state of its join."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.engine.join import layout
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
    ]
)
STATE = np.dtype(
    [
        *numbers("<i8", "head tail index_first index_bits clock downtime width"),
        *numbers("<i8", "received counted pending expired duplicate rejected unlabelled sampled_out"),
        *numbers("<i8", "corrections unknown_versions"),
        *numbers("<i8", "last_prediction_at last_outcome_at outcomes longest_delay"),
        *numbers("<i8", "first_class varied learned_maturity labelled_since faded_at"),
        *numbers("<i8", "is_silent silent_from silent_to outage_from outage_to"),
        *numbers("<f8", "longest_gap usual_gap"),
        *numbers("<f8", "recent_zeros recent_others recent_corrections"),
        ("correction_delays", "<f8", (128,)),
    ]
)
PROGRESS = np.dtype(
    [
        *numbers("<i8", "cursor skip_before overtaken_before last_labelled scan_credit"),
        *numbers("<i8", "pairs waiting lost unsettled labels_held blocked_by"),
        *numbers("<i8", "era_rows old_debt backfilled"),
        *numbers("<f8", "era era_next"),
    ]
)


class Remembered(Stored):
    rows: Annotated[Records, Array(ROW, "rows", working=layout.ROW)]
    values: Annotated[Floats, Array("<f8", "rows", "width")]
    weights: Annotated[Floats, Array("<f8", "weights")]
    segments: Annotated[Records, Array("<u2", "rows", "dimensions")]

    def verify(self) -> None:
        require(len(self.weights) in (0, len(self.rows)), "only some rows have a weight")


class Block(Stored):
    serials: Annotated[Ints, Array("<i8", "rows")]
    columns: Remembered

    def verify(self) -> None:
        require(len(self.serials) == len(self.columns.rows), "the serial numbers do not fit the rows")


class LedgerHead(Stored):
    state: Annotated[Records, Array(STATE, 1, working=layout.STATE)]
    progress: Annotated[Records, Array(PROGRESS, "model versions", working=layout.PROGRESS)]
    first_serial: int
    blocks: Annotated[Ints, Array("<i8", "blocks", 2)]
    next_block: int

    def verify(self) -> None:
        require(0 <= self.state["head"][0] <= self.state["tail"][0], "the ledger ends before it begins")
