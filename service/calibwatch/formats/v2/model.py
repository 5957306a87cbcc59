"""The heads of a model and its model versions: all but the ids and the windows' buckets."""

from typing import Annotated, Literal

from calib_core.arrays import Floats, Records
from calibwatch.formats.schema import Array, Stored
from calibwatch.formats.v2.early_warning import EarlyWarning
from calibwatch.formats.v2.labels import LoadedHistory, QueueHead
from calibwatch.formats.v2.ledger import LedgerHead
from calibwatch.formats.v2.watch import ScoreWatch, Watch


class SegmentTable(Stored):
    dimensions: list[str]
    numbers: dict[str, int]
    overflowed: bool
    young: dict[str, tuple[int, int]]


class Flips(Stored):
    threshold: float
    up: int
    down: int
    predictions: int
    share: float


class Traffic(Stored):
    logits: Annotated[Records, Array("<f4", "rows", "width")]
    served: Annotated[Floats, Array("<f8", "rows")]
    weights: Annotated[Records, Array("<f4", "rows")]
    segments: Annotated[Records, Array("<u2", "rows", "dimensions")]
    flips: dict[int, list[Flips]]
    noted_version: int


class ModelVersionHead(Stored):
    number: int
    watch: Watch
    scores: ScoreWatch
    queue: QueueHead
    created_at: float
    shown: int
    last_prediction_at: int
    traffic: Traffic | None


class ModelHead(Stored):
    ledger: LedgerHead
    segments: SegmentTable
    model_versions: dict[str, ModelVersionHead | None]
    buckets: list[str]
    early: EarlyWarning
    warnings: dict[str, float]
    history: LoadedHistory
    thinned_by: Literal["max_ids", "scores", "id_memory_mb"] | None
