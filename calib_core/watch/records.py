"""What goes into a watch and what comes out of it. Times are epoch seconds."""

from typing import Any, Literal

import msgspec

from calib_core.arrays import Floats, Ints
from calib_core.calibrators import Calibrator

REFIT_METHODS = ("temperature", "platt", "vector")
MISSING = -1

Evidence = dict[str, Any]
Source = Literal["initial", "refit", "registered", "rollback"]


class WatchPolicy(msgspec.Struct, frozen=True):
    """How wrong a map may be, how rare false alarms must be, and who may change the map.

    ``tolerance`` is on the logit: at 0.05, odds that are off by up to about 5% raise no alarm.
    Of the two false-alarm budgets, the one that allows fewer alarms applies.
    """

    tolerance: float = 0.05
    events_per_false_alarm: float = 1e6
    seconds_per_false_alarm: float = 30 * 86400
    refit: Literal["auto", "approve", "off"] = "auto"
    methods: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for method in self.methods:
            if method not in REFIT_METHODS:
                raise ValueError(
                    f"a live refit can use {', '.join(REFIT_METHODS)}, got {method!r}; "
                    "fit any other map offline and register it"
                )


class Settled(msgspec.Struct, frozen=True):
    """Rows whose labels can be trusted, in prediction order.

    An outcome of ``MISSING`` says that labels are absent in numbers that cannot be ignored.
    ``segments`` has one column for each dimension, holding numbers from 1, or 0 for none.
    """

    logits: Floats
    outcomes: Ints
    weights: Floats
    predicted_at: Floats
    settled_at: Floats
    segments: Ints


class Version(msgspec.Struct, frozen=True):
    version: int
    at: float
    calibrator: Calibrator
    source: Source
    reason: str
    fitted_on: Evidence | None = None
    evidence: Evidence | None = None


class Incident(msgspec.Struct):
    kind: Literal["drift", "segment", "retrain"]
    at: float
    changed_at: float
    reason: str
    direction: str
    size: Evidence
    segment: int | None = None
    class_index: int | None = None
    cleared_at: float | None = None


class Decision(msgspec.Struct, frozen=True):
    at: float
    action: str
    reason: str
    evidence: Evidence | None = None


class WatchStatus(msgspec.Struct, frozen=True):
    alarm: bool
    retrain: bool
    drifting_segments: list[int]
    evidence: float
    judged: int
    missing_labels_matter: bool
    pinned: bool
    awaiting_approval: Evidence | None
    refit_not_helping: bool
    alarms: int
    promotions: int
    rejections: int
    rollbacks: int
