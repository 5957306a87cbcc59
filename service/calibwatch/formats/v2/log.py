"""The records of a partition's log."""

from typing import Annotated, Any, Literal

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.formats.schema import Array, Stored, require
from calibwatch.formats.v2.settings import StoredPolicies
from calibwatch.intake import batch

# In the working order, so that no event is copied.
EVENT = np.dtype(
    [
        ("key_high", "<u8"),
        ("key_low", "<u4"),
        ("time", "<f8"),
        ("weight", "<f8"),
        ("model", "<u4"),
        ("model_version", "<u4"),
        ("segments", "<u4"),
        ("calibrator_version", "<i4"),
        ("outcome_lag", "<i4"),
        ("outcome", "<i2"),
        ("width", "<u2"),
        ("flags", "u1"),
    ]
)
KEY = np.dtype([("key_high", "<u8"), ("key_low", "<u4")])


class Batch(Stored):
    events: Annotated[Records, Array(EVENT, "events", working=batch.EVENT)]
    values: Annotated[Floats, Array("<f8", "values")]
    names: dict[str, list[str]]
    as_written: Annotated[Records, Array(KEY, "keys", working=batch.KEY)]
    amounts: Annotated[Floats, Array("<f8", "amounts")]

    def verify(self) -> None:
        require(self.names.keys() == {"model", "model_version", "segments"}, "a table of names is missing")
        require(np.add.reduce(self.events["width"]) == len(self.values), "the scores do not fit the events")
        require(len(self.as_written) in (0, len(self.events)), "the keys do not fit the events")
        require(len(self.amounts) in (0, len(self.events)), "the amounts do not fit the events")


class DeadLetter(Stored):
    at: float
    model: str | None
    reason: str
    event: str


class HistoryPart(Stored):
    name: str
    ends_at: float | None


class Events(Stored, tag=True):
    at: float
    batch: Batch
    letters: list[tuple[int, DeadLetter]]
    key: bytes
    retryable: bytes
    origin: str
    positions: Annotated[Ints, Array("<i8", "positions")]
    warnings: list[str]
    history: HistoryPart | None
    requests: list[tuple[int, bytes]]

    def verify(self) -> None:
        is_ordered = self.origin or self.history
        require(not is_ordered or len(self.positions) == len(self.batch.events), "positions are missing")
        shared = sum(size for size, _ in self.requests)
        require(shared in (0, len(self.batch.events)), "the requests do not fit the events")


class Tick(Stored, tag=True):
    at: float


class Configure(Stored, tag=True):
    at: float
    policies: StoredPolicies


class Command(Stored, tag=True):
    at: float
    key: bytes
    action: Literal[
        "register",
        "refit",
        "rollback",
        "pin",
        "unpin",
        "approve",
        "reject",
        "settings",
        "delete",
        "evict",
        "thin",
    ]
    model: str
    model_version: str | None
    version: int | None
    calibrator: dict[str, Any] | None
    reason: str
    actor: str
    proposal: str | None
    settings: dict[str, Any] | None
    rows: int


Record = Events | Tick | Configure | Command
