"""Format 1: a model's head, its blocks of ids and its windows' buckets. A line is a model version."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.formats.schema import Array, Stored, numbers
from calibwatch.formats.v1.watch import ScoreWatch, Watch

ROW = np.dtype(
    [
        *numbers("<u8", "key_high"),
        *numbers("<u4", "key_low received"),
        *numbers("<f8", "time"),
        *numbers("<i4", "pair_lag outcome_lag"),
        *numbers("<u4", "position"),
        *numbers("<i4", "version"),
        *numbers("<i2", "outcome"),
        *numbers("u1", "line flags"),
    ]
)
STATE = np.dtype(
    [
        *numbers("<i8", "head tail index_first index_bits clock downtime width received counted pending"),
        *numbers("<i8", "expired duplicate rejected unlabelled sampled_out corrections unknown_versions"),
        *numbers("<i8", "last_prediction_at last_outcome_at outcomes longest_delay first_class varied"),
        *numbers("<i8", "learned_maturity labelled_since faded_at is_silent silent_from silent_to"),
        *numbers("<i8", "outage_from outage_to"),
        *numbers("<f8", "longest_gap usual_gap recent_zeros recent_others recent_corrections"),
        ("correction_delays", "<f8", (128,)),
    ]
)
LINE = np.dtype(
    [
        *numbers("<i8", "cursor skip_before overtaken_before last_labelled scan_credit pairs waiting lost"),
        *numbers("<i8", "unsettled labels_held blocked_by era_rows old_debt backfilled"),
        *numbers("<f8", "era era_next"),
    ]
)


class Columns(Stored):
    rows: Annotated[Records, Array(ROW, "rows")]
    values: Annotated[Floats, Array("<f8", "rows", "width")]
    weights: Annotated[Floats, Array("<f8", "weights")]
    segments: Annotated[Records, Array("<u2", "rows", "dimensions")]


class Block(Stored):
    serials: Annotated[Ints, Array("<i8", "rows")]
    columns: Columns


class LedgerHead(Stored):
    state: Annotated[Records, Array(STATE, 1)]
    lines: Annotated[Records, Array(LINE, "lines")]
    first_serial: int
    blocks: Annotated[Ints, Array("<i8", "blocks", 2)]
    next_block: int


class Bucket(Stored):
    start: int
    end: int
    earliest: float
    latest: float
    keys: Annotated[Ints, Array("<i4", "cells")]
    sums: Annotated[Floats, Array("<f8", "cells", 9)]


class SegmentTable(Stored):
    dimensions: list[str]
    numbers: dict[str, int]
    overflowed: bool


class LineHead(Stored):
    number: int
    watch: Watch
    scores: ScoreWatch
    segment_debts: Annotated[Floats, Array("<f8", "segments")]


class ModelHead(Stored):
    ledger: LedgerHead
    segments: SegmentTable
    lines: dict[str, LineHead]
    buckets: list[str]
