"""The records of a partition's log. ``at`` is when a worker received or wrote one, in epoch seconds."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, Literal

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from calib_core.arrays import Ints
from calibwatch.intake.batch import Batch

JsonObject = dict[str, Any]


class DeadLetter(msgspec.Struct):
    at: float
    model: str | None
    reason: str
    event: str


class HistoryPart(msgspec.Struct):
    """Marks events as part of a history. ``name`` is the same whenever that history is sent.

    ``ends_at`` is set on the part that has each model's last event: it is the latest timestamp of all.
    """

    name: str
    ends_at: float | None = None


class Events(msgspec.Struct, tag=True):
    """Events are taken once: by ``key`` if they came in a request, by position if from an ordered origin.

    ``letters`` pairs the first few rejected events with their places in the batch. ``retryable`` is a
    packed mask of those rejected for a reason that may have passed when the same request comes again.
    If several requests share the record, ``requests`` has each one's number of events, and its key if any.
    """

    at: float
    batch: Batch
    letters: list[tuple[int, DeadLetter]] = []
    key: bytes = b""
    retryable: bytes = b""
    origin: str = ""
    positions: Ints = msgspec.field(default_factory=lambda: np.empty(0, np.int64))
    warnings: list[str] = []
    history: HistoryPart | None = None
    requests: list[tuple[int, bytes]] = []

    def request_sizes(self) -> list[int]:
        return [size for size, _ in self.requests] or [len(self.batch)]

    def apart(self) -> Iterator["Events"]:
        """A record for each request that shares this one."""
        bounds = [0, *accumulate(self.request_sizes())]
        retryable = np.unpackbits(np.frombuffer(self.retryable.ljust(1, b"\0"), np.uint8), count=bounds[-1])
        parts = zip(self.requests, pairwise(bounds), self.batch.cut(bounds), strict=True)
        for (_, key), (low, high), batch in parts:
            letters = [(place - low, letter) for place, letter in self.letters if low <= place < high]
            mask = np.packbits(retryable[low:high]).tobytes().rstrip(b"\0")
            yield Events(self.at, batch, letters, key, mask, warnings=self.warnings)


class Tick(msgspec.Struct, tag=True):
    """Lets time pass for models that get no events."""

    at: float


class Configure(msgspec.Struct, tag=True):
    """The models' settings from here on, so that a replayed tail is decided as it first was."""

    at: float
    policies: JsonObject


Action = Literal[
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
"""``evict`` deletes a model only if it is still idle junk when its turn comes, and ``thin`` thins its ids
only if it still has about ``rows`` of them."""


class Command(msgspec.Struct, tag=True):
    at: float
    key: bytes
    action: Action
    model: str
    model_version: str | None = None
    version: int | None = None
    calibrator: JsonObject | None = None
    reason: str = ""
    actor: str = ""
    proposal: str | None = None
    settings: JsonObject | None = None
    rows: int = 0


Record = Events | Tick | Configure | Command


def partition_of(name: str, partitions: int) -> int:
    return xxh3_64_intdigest(name.encode()) % partitions
