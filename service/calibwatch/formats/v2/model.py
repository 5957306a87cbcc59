"""A model's head: all of it but its ids and its windows' buckets, whose keys it lists."""

from typing import Literal

from calibwatch.formats.schema import Stored, require
from calibwatch.formats.v2.early_warning import EarlyWarning
from calibwatch.formats.v2.labels import History, QueueHead
from calibwatch.formats.v2.ledger import LedgerHead
from calibwatch.formats.v2.watch import ScoreWatch, Watch


class SegmentTable(Stored):
    dimensions: list[str]
    numbers: dict[str, int]
    overflowed: bool
    young: dict[str, tuple[int, int]]


class ModelVersionHead(Stored):
    number: int
    watch: Watch
    scores: ScoreWatch
    queue: QueueHead
    created_at: float
    shown: int
    last_prediction_at: int


class ModelHead(Stored):
    ledger: LedgerHead
    segments: SegmentTable
    model_versions: dict[str, ModelVersionHead]
    buckets: list[str]
    early: EarlyWarning
    warnings: dict[str, float]
    history: History
    thinned_by: Literal["max_ids", "scores", "id_memory_mb"] | None

    def verify(self) -> None:
        for each in self.model_versions.values():
            require(0 <= each.number < len(self.ledger.progress), "the ledger lacks a model version")
