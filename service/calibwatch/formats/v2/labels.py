"""What has been learned of a model's labels, and the rows on their way to its watches."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Records
from calibwatch.engine.labels import at_random, deliveries, missing, queue
from calibwatch.formats.schema import Array, Stored, numbers, require
from calibwatch.formats.v2.ledger import BY_OUTCOME, RUNS, Remembered

_DELIVERY = [
    *numbers("?", "is_open is_first is_old is_mixed"),
    *numbers("<f8", "opened_at last_row_at silence earliest newest last_known"),
    *numbers("<i8", "rows_known_together row_received"),
    ("lags", BY_OUTCOME),
    *numbers("<f8", "newest_at_zero newest_at_other lags_from"),
]
_WATERMARK = [
    ("lags", BY_OUTCOME),
    *numbers("?", "depends_on_outcome comes_out_of_order"),
    *numbers("<f8", "wait faded_at newest newest_label complete_to biased_to began"),
    ("class_before_it_began", "<i8"),
    *numbers("<f8", "present next_present"),
    ("present_rows", "<i8"),
]
INFLOW = np.dtype(
    [
        ("delivery", _DELIVERY),
        ("watermark", _WATERMARK),
        ("runs", RUNS),
        *numbers("<i8", "rows backfilled backfilled_in_a_row"),
        *numbers("?", "has_pairs has_missing"),
    ]
)
OUTFLOW = np.dtype(
    [
        *numbers("<f8", "known_at last_time regime_start"),
        ("overtaken_before", "<i8"),
        ("is_overtaken", "?"),
    ]
)
SCREENING = np.dtype(
    [
        *numbers("<i8", "changes_needed last_outcome rows_to_reading version"),
        *numbers("<f8", "tolerance accepted_bias usual_share grace"),
    ]
)
CLASS_SCORES = np.dtype(
    [
        *numbers(
            "<f8", "rows total squares own_rows own_total weight noise proven_shortfall high_information"
        ),
        *((name, "<f8", (4,)) for name in ("information", "missing", "excess", "shortfall")),
    ]
)
QUEUED = np.dtype(
    [
        ("time", "<f8"),
        ("draw", "<u8"),
        ("number", "<i8"),
        ("known_at", "<f8"),
        *numbers("<i4", "pair_lag row event end"),
        ("outcome", "<i2"),
        ("timing", "i1"),
        *numbers("?", "is_old is_undated_pair is_prompt is_withheld is_in_backlog"),
    ]
)


class HeldRows(Stored):
    queued: Annotated[Records, Array(QUEUED, "rows", working=deliveries.QUEUED)]
    columns: Remembered

    def verify(self) -> None:
        require(len(self.queued) == len(self.columns.rows), "the held rows do not fit their columns")


class BufferHead(Stored):
    left: dict[int, int]
    next_block: int


class MissingLabels(Stored):
    screening: Annotated[Records, Array(SCREENING, 1, working=missing.SCREENING)]
    classes: Annotated[Records, Array(CLASS_SCORES, "classes", working=at_random.CLASS_SCORES)]
    segments: Annotated[Floats, Array("<f8", "segments")]


class QueueHead(Stored):
    inflow: Annotated[Records, Array(INFLOW, 1, working=deliveries.INFLOW)]
    outflow: Annotated[Records, Array(OUTFLOW, 1, working=queue.OUTFLOW)]
    buffer: BufferHead
    missing: MissingLabels


class LoadedHistory(Stored):
    name: str
    position: int
    after: float
    until: float
    is_loading: bool
