"""Format 1: the log's records, the partition's head and the published calibrators."""

from typing import Annotated, Any, Literal

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.formats.schema import Array, Stored, numbers

EVENT = np.dtype(
    [
        *numbers("<u8", "key_high"),
        *numbers("<u4", "key_low"),
        *numbers("<f8", "time weight"),
        *numbers("<u4", "model model_version segments"),
        *numbers("<i4", "calibrator_version"),
        *numbers("<i2", "outcome"),
        *numbers("<u2", "width"),
        *numbers("u1", "flags"),
    ]
)


class Batch(Stored):
    events: Annotated[Records, Array(EVENT, "events")]
    values: Annotated[Floats, Array("<f8", "values")]
    names: dict[str, list[str]]


class DeadLetter(Stored):
    at: float
    model: str | None
    reason: str
    event: str


class Events(Stored, tag=True):
    at: float
    batch: Batch
    letters: list[tuple[int, DeadLetter]]
    key: bytes
    retryable: bytes
    origin: str
    positions: Annotated[Ints, Array("<i8", "positions")]


class Tick(Stored, tag=True):
    at: float


class Configure(Stored, tag=True):
    at: float
    policies: dict[str, Any]


class Command(Stored, tag=True):
    at: float
    key: bytes
    action: Literal["register", "refit", "rollback", "pin", "unpin", "approve", "delete"]
    model: str
    model_version: str | None
    version: int | None
    calibrator: dict[str, Any] | None
    reason: str


Record = Events | Tick | Configure | Command


class PartitionHead(Stored):
    policies: dict[str, Any]
    models: list[str]
    passed: dict[str, int]
    keys: dict[bytes, bytes]
    clock: float
    dead_letters: list[DeadLetter]


class Served(Stored):
    """``state`` is (version, alarm, retrain, pinned), and ``body`` the calibrator's JSON as it was served."""

    state: tuple[int, bool, bool, bool]
    width: int
    body: bytes
    etag: str


Published = dict[str, Served]
