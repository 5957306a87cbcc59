"""A partition's head, and a model's published calibrators."""

from typing import Any

from calibwatch.formats.schema import Stored
from calibwatch.formats.v2.log import DeadLetter
from calibwatch.formats.v2.settings import StoredPolicies


class Timeline(Stored):
    clock: float
    last: float
    skew: float
    leap: float
    leapt_to: float


class Seen(Stored):
    passed: dict[str, int]
    keys: dict[bytes, bytes]


class PartitionHead(Stored):
    policies: StoredPolicies
    models: list[str]
    seen: Seen
    timeline: Timeline
    dead_letters: list[DeadLetter]
    deleted: dict[str, float]
    run_time_settings: dict[str, dict[str, Any]]


class SharedSettings(Stored):
    models: dict[str, dict[str, Any]]


class Served(Stored):
    state: tuple[int, bool, bool, bool]
    width: int
    body: bytes
    etag: str


Published = dict[str, Served]
