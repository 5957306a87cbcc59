"""What goes into a watch and what comes out of it. Times are epoch seconds."""

from typing import Any, Literal, get_args

import msgspec
import numpy as np

from calib_core.arrays import Bools, Floats, Ints
from calib_core.calibrators import Calibrator
from calib_core.refit_methods import BinaryMethod, ClassMethod, RefitMethod
from calib_core.watch.phases import ALARMED, Phase

MISSING = -1
ON_TIME, OVERTAKEN = 1, 3
# Reviews take days. Less proposes maps that are stale once approved; more is slow to see a new level.
APPROVAL_SECONDS = 3 * 86400.0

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
    seconds_between_versions: float = 0.0
    calibrate_by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        known = get_args(RefitMethod)
        for method in self.methods:
            if method not in known:
                raise ValueError(f"a refit method must be one of {', '.join(known)}, not {method!r}")

    def seconds_to_serve(self, age: float) -> float:
        """How long a map is taken to wait for approval. A young stream cannot show what outlasts days."""
        return min(APPROVAL_SECONDS, age / 4) if self.refit == "approve" else 0.0

    def methods_for(self, width: int) -> tuple[str, ...]:
        """The allowed methods that fit this shape, simplest first."""
        fitting = get_args(BinaryMethod if width == 1 else ClassMethod)
        return tuple(each for each in fitting if each in self.methods) if self.methods else fitting[:2]


class Settled(msgspec.Struct, frozen=True):
    """Rows whose labels can be trusted, in prediction order.

    An outcome of ``MISSING`` says that labels are absent in numbers that cannot be ignored.
    ``segments`` has one column for each dimension, holding numbers from 1, or 0 for none.

    ``timing`` is ``OVERTAKEN`` for a row that was predicted before an operator chose the current map.

    ``settled_at`` is on the service's clock, and dates decisions. ``known_at`` is on the clock of
    ``predicted_at``: no prediction made before it could have gained from this row's label. The map changes
    only after a row that ``ends_delivery``. A row that ``may_be_biased`` is among too many missing labels: it
    can show a drift that holds however they fall, but nothing is learned from it and no incident clears.
    """

    logits: Floats
    outcomes: Ints
    weights: Floats
    predicted_at: Floats
    settled_at: Floats
    segments: Ints
    timing: Ints
    known_at: Floats
    ends_delivery: Bools
    may_be_biased: Bools

    @classmethod
    def empty(cls, width: int) -> "Settled":
        logits = np.zeros(0 if width == 1 else (0, width))
        none, flags = np.zeros(0), np.zeros(0, bool)
        segments, timing = np.zeros((0, 0), "u2"), np.zeros(0, "i1")
        return cls(logits, np.zeros(0, "i2"), none, none, none, segments, timing, none, flags, flags)

    def followed_by(self, later: "Settled") -> "Settled":
        """Both in fresh C-ordered arrays of fixed types, so that the loop is compiled once."""
        count, total = len(self.outcomes), len(self.outcomes) + len(later.outcomes)
        segments = np.zeros((total, max(self.segments.shape[1], later.segments.shape[1])), "u2")
        if segments.size:
            segments[:count, : self.segments.shape[1]] = self.segments
            segments[count:, : later.segments.shape[1]] = later.segments
        return Settled(
            np.ascontiguousarray(np.concatenate((self.logits, later.logits))),
            np.concatenate((self.outcomes, later.outcomes), dtype="i2"),
            np.concatenate((self.weights, later.weights)),
            np.concatenate((self.predicted_at, later.predicted_at)),
            np.concatenate((self.settled_at, later.settled_at)),
            segments,
            np.concatenate((self.timing, later.timing), dtype="i1"),
            np.concatenate((self.known_at, later.known_at)),
            np.concatenate((self.ends_delivery, later.ends_delivery)),
            np.concatenate((self.may_be_biased, later.may_be_biased)),
        )

    def part(self, rows: slice) -> "Settled":
        return Settled(*(column[rows] for column in msgspec.structs.astuple(self)))

    def copy_from(self, row: int) -> "Settled":
        return Settled(*(column[row:].copy() for column in msgspec.structs.astuple(self)))


class Version(msgspec.Struct, frozen=True):
    version: int
    at: float
    calibrator: Calibrator
    source: Source
    reason: str
    fitted_on: Evidence | None = None
    evidence: Evidence | None = None


class Candidate(msgspec.Struct, frozen=True):
    """A map that has earned a version."""

    calibrator: Calibrator
    fitted_on: Evidence
    evidence: Evidence


class Proposal(msgspec.Struct, frozen=True):
    """A map that waits for approval, made after ``row`` rows. ``review`` is what its reviewer is shown."""

    id: str
    at: float
    row: int
    candidate: Candidate
    review: Evidence

    def to_dict(self) -> Evidence:
        own = self.candidate
        facts = {"fitted_on": own.fitted_on, "evidence": own.evidence}
        return {"id": self.id, "at": self.at} | own.calibrator.to_dict() | self.review | facts


class Incident(msgspec.Struct):
    kind: Literal["drift", "segment", "retrain", "early_warning"]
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


class IncidentChange(msgspec.Struct, frozen=True):
    """``incident`` is a copy of it as it then stood."""

    at: float
    action: Literal["opened", "reopened", "cleared"]
    incident: Incident


News = Version | Decision | IncidentChange


class MapError(msgspec.Struct, frozen=True):
    """How wrong the current map is on recent rows. A positive ``logit`` means that it serves too low.

    The right slope is 1. One is off if its whole interval lies outside the tolerance. The map
    ``is_far_off`` if that is so by a margin, on enough rows to raise an alarm.
    """

    logit: float
    low: float
    high: float
    slope: float | None
    slope_low: float | None
    slope_high: float | None
    mean_served: float
    observed: float
    pairs: int
    earliest: float
    latest: float
    level_is_off: bool
    slope_is_off: bool
    is_far_off: bool

    @property
    def is_off(self) -> bool:
        return self.level_is_off or self.slope_is_off


class OffsetsGain(msgspec.Struct, frozen=True):
    """How far offsets for these dimensions have lowered log loss, or would have, on recent pairs."""

    dimensions: list[str]
    log_loss: float
    pairs: int


class WatchStatus(msgspec.Struct, frozen=True):
    phase: Phase
    retrain: bool
    drifting_segments: list[int]
    evidence: float
    error: MapError | None
    judged: int
    overtaken: bool
    one_class: bool
    pinned: bool
    awaiting_approval: Evidence | None
    refit_not_helping: bool
    lost_to_base: bool
    offsets_gain: OffsetsGain | None
    alarms: int
    promotions: int
    rejections: int
    rollbacks: int
    fallbacks: int

    @property
    def alarm(self) -> bool:
        return self.phase in ALARMED

    @property
    def is_invalid(self) -> bool:
        return self.alarm or self.retrain or bool(self.error and self.error.is_off)
