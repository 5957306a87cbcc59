"""A model version's watch, its versions and its incidents. What has not changed is format 1's."""

from typing import Annotated, Literal

from calib_core.arrays import Bools, Floats
from calib_core.calibrators import Calibrator
from calibwatch.formats.schema import Array, Stored, require
from calibwatch.formats.v1 import watch as v1
from calibwatch.formats.v2.scanner import Scanner
from calibwatch.formats.v2.segment_maps import SegmentMaps

ScoreWatch = v1.ScoreWatch


class Candidate(Stored):
    calibrator: Calibrator
    fitted_on: v1.Evidence
    evidence: v1.Evidence


class Proposal(Stored):
    id: str
    at: float
    row: int
    candidate: Candidate
    review: v1.Evidence


class Registry(Stored):
    versions: list[v1.Version]
    decisions: list[v1.Decision]
    pinned: bool
    awaiting: Proposal | None
    numbers_kept: int
    promotions: int
    rejections: int
    rollbacks: int
    declined: Proposal | None
    undecided: int

    def verify(self) -> None:
        require(self.versions, "a model version has no calibrator")


class Rivals(Stored):
    base: v1.Version
    base_since: float
    previous: v1.Version | None
    challenger: Candidate | None
    challenger_since: float
    in_force: list[tuple[float, int]]


class Refitter(Stored):
    registry: Registry
    rivals: Rivals
    shape: Calibrator
    point: Annotated[Floats, Array("<f8", "point")]
    proposed_point: Annotated[Floats, Array("<f8", "point or none")]
    segment_maps: SegmentMaps
    changed_at: float
    trial_until: float
    lost_to_base: bool
    fallbacks: int
    reviewed_row: int
    nats_against: float


class Incident(v1.Incident):
    kind: Literal["drift", "segment", "retrain", "early_warning"]  # type: ignore[assignment]


class Incidents(Stored):
    all: list[Incident]
    opened: int
    rows: dict[int, int]


class Course(Stored):
    phase: Literal["steady", "drifting", "confirming", "on_trial", "following", "wandering"]
    since: float
    alarmed_at: float
    refitted_at: float
    versions: float


class Alarms(Stored):
    width: int
    course: Course
    incidents: Incidents
    reference: v1.Version | None
    reference_until: float
    changed_row: int
    rows_predated_choice: bool


class Settled(v1.Settled):
    known_at: Annotated[Floats, Array("<f8", "rows")]
    ends_delivery: Annotated[Bools, Array("?", "rows")]
    may_be_biased: Annotated[Bools, Array("?", "rows")]


class Watch(Stored):
    width: int
    state: Scanner
    alarms: Alarms
    refitter: Refitter
    history: v1.History
    waiting: Settled
    judged: int
    predicted_until: float
    known_until: float
    change_is_due: bool
    fit_row: int

    def verify(self) -> None:
        """Compiled code checks no index."""
        own = self.state.shadow.candidates
        points = self.refitter.point, self.state.shadow.gate.target, own.points, own.tracker.beliefs
        widths = {each.shape[-1] - 1 for each in points}
        if learner := self.refitter.segment_maps.learner:
            widths.add(learner.sums.shape[1])
        require(widths == {self.width}, f"a watch of width {self.width} holds candidates of widths {widths}")
