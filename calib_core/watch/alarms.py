"""Turns what the tests have found into a phase and incidents."""

import msgspec
import numpy as np

from calib_core.arrays import first
from calib_core.calibrators import Calibrator
from calib_core.watch.blocks import Clock
from calib_core.watch.detect import causes
from calib_core.watch.detect.budget import Limits
from calib_core.watch.detect.detector import CLEAR_RUN
from calib_core.watch.detect.dispersion import Clusters, pass_over_change
from calib_core.watch.detect.drift import REST
from calib_core.watch.detect.error import present_error
from calib_core.watch.detect.incidents import Incidents, size_of
from calib_core.watch.detect.ranking import Ranking
from calib_core.watch.detect.recent import keep_since
from calib_core.watch.outcomes import CertainMisses
from calib_core.watch.phases import ALARMED, WANDERING_VERSIONS, Course, Signs
from calib_core.watch.records import Incident, MapError, Version
from calib_core.watch.refit.gate import Permission, Verdict
from calib_core.watch.refit.leads import Lead
from calib_core.watch.refit.swings import Dispersions
from calib_core.watch.scan import Sample, Scanner

# About 4,000 rows: time enough for a change of 0.25 to raise its alarm, and too little for a fit's own error.
REFERENCE_INFORMATION = 600.0
# An alarm that stands at strength for this long is not being mended. Less pages during a slow repair.
INFORMATION_TO_HELP, STRONG_WEALTH = 600.0, 0.1


class Alarms(msgspec.Struct, dict=True):
    """After a refit that no alarm caused, the drift test stays on ``reference``, the map before it, so that
    the change still gets its incident. ``changed_row`` is where the latest change began."""

    width: int
    course: Course = msgspec.field(default_factory=Course)
    incidents: Incidents = msgspec.field(default_factory=Incidents)
    reference: Version | None = None
    reference_until: float = 0.0
    changed_row: int = 0
    rows_predated_choice: bool = False

    def __post_init__(self) -> None:
        self._error: tuple[tuple[float, ...], MapError | None] = (), None

    def error(self, state: Scanner) -> MapError | None:
        tolerance = float(first(state.test.limits, Limits).tolerance)
        if (key := (first(state.clock, Clock).row, state.recent.used[0], tolerance)) != self._error[0]:
            dispersion = float(first(state.test.clusters, Clusters).dispersion)
            self._error = key, present_error(state.recent, dispersion, tolerance)
        return self._error[1]

    def follow(self, state: Scanner, at: float, current: Calibrator, *, may_refit: bool) -> None:
        clock, group, lead = first(state.clock, Clock), state.test.group, first(state.shadow.lead, Lead)
        before = self.course.phase
        now = float(clock.information)
        predates = first(state.sample, Sample).predates_choice
        if self.rows_predated_choice and not predates:
            _drop_evidence(state)
        self.rows_predated_choice = bool(predates)
        error = self.error(state)
        is_off, is_far_off = bool(error and error.is_off), bool(error and error.is_far_off)
        missed = (
            None if predates else causes.of_certain_misses(first(state.misses, CertainMisses), current, clock)
        )
        is_wrong = group.is_alarmed or lead.is_clear or missed is not None or is_far_off
        is_news = (group.wealth >= 1 or lead.is_clear or missed is not None or is_far_off) and not predates
        swings = first(state.shadow.candidates.swings.dispersions, Dispersions)
        dispersion = max(first(state.test.clusters, Clusters).dispersion, swings.of_any)
        self.course.advance(Signs(is_wrong, is_news, is_off, is_far_off, may_refit, dispersion), now)
        standing = self.incidents.standing("drift")
        if self.course.phase not in ALARMED:
            for incident in standing:
                self.incidents.clear(incident, int(clock.row), at)
                if before == "drifting":
                    keep_since(state.recent, group.calm_row if group.calm_information else clock.row)
        elif missed and not (standing or group.is_alarmed):
            self.incidents.raise_(missed, 0, int(clock.row), at)
        elif not standing:
            self._raise(state, at, by_test=bool(group.is_alarmed) and before != "wandering")
        elif not predates:
            self._update(standing[0], state, at)
        if self.reference and now >= self.reference_until:
            self.reference = None
            state.test.overall.forget()
        self._follow_segments(state, int(clock.row), at)
        self.incidents.follow_ranking(first(state.ranking, Ranking), at)

    def note_refit(self, state: Scanner, replaced: Version) -> None:
        """An open alarm keeps its evidence, which the new map has to work off."""
        clock, phase = first(state.clock, Clock), self.course.phase
        if phase == "drifting":
            pass_over_change(state.test.stretches)
            keep_since(state.recent, clock.row)
        elif phase == "following" and self.reference is None and self._is_new_change(state):
            self.reference, self.reference_until = replaced, float(clock.information) + REFERENCE_INFORMATION
        self.course.note_refit(float(clock.information))

    def note_offsets(self, state: Scanner) -> None:
        """Segments that move take the whole model's level with them, so the base follows for a while."""
        if self.course.phase == "steady":
            self.course.enter("following", float(first(state.clock, Clock).information))

    def note_choice(self, state: Scanner) -> None:
        clock = first(state.clock, Clock)
        pass_over_change(state.test.stretches)
        self.reference = None
        _drop_evidence(state)
        keep_since(state.recent, clock.row)
        self.course.note_choice(float(clock.information))

    def note_mended(self, logit_error: float, changed_at: float, at: float, reason: str) -> None:
        """A drift that was found and refitted in one step, on rows that the drift test has yet to see."""
        direction = "too_low" if logit_error > 0 else "too_high"
        self.incidents.add(
            Incident("drift", at, changed_at, reason, direction, size_of(logit_error), cleared_at=at)
        )

    def is_unmended(self, state: Scanner) -> bool:
        """The alarm stands at strength long after it was raised, and the map is not on the move."""
        course, now = self.course, first(state.clock, Clock).information
        if course.phase not in ("drifting", "confirming") or first(state.sample, Sample).may_be_biased:
            return False
        enough = INFORMATION_TO_HELP * first(state.test.clusters, Clusters).dispersion
        # A change that waits for a delivery to end may yet help, and so may one that waits for its labels.
        is_due = (
            first(state.shadow.gate.verdict, Verdict).is_due
            and first(state.shadow.gate.permission, Permission).may_follow
        )
        is_moving = (
            is_due or not course.map_has_stood(now) or course.recent_versions(now) > WANDERING_VERSIONS / 2
        )
        return bool(
            state.test.group.wealth >= STRONG_WEALTH and now - course.alarmed_at >= enough and not is_moving
        )

    def present_words(self, state: Scanner, error: MapError | None) -> str:
        standing = self.incidents.standing("drift")
        if standing and standing[0].class_index is not None and state.test.group.wealth >= STRONG_WEALTH:
            return causes.of_finding(state.test.overall.finding(REST), self.width, error).words
        if error:
            return causes.of_recent_rows(state.recent, self.width, error).words
        return standing[0].reason if standing else "no rows have been judged with this map"

    def _is_new_change(self, state: Scanner) -> bool:
        """Or else the refit sharpens the last one, whose incident has been had, or takes back a guess."""
        regime, clock = state.shadow.candidates.tracker.regime, first(state.clock, Clock)
        is_later = regime.row > (self.changed_row + self.incidents.rows.get(0, 0)) / 2
        return is_later and self.course.map_has_stood(clock.information)

    def _raise(self, state: Scanner, at: float, *, by_test: bool) -> None:
        row, finding = int(first(state.clock, Clock).row), state.test.overall.finding(REST)
        if by_test:
            keep_since(state.recent, finding.row)
        error = self.error(state)
        cause = causes.of_finding(finding, self.width, error)
        if error and not (by_test and (self.reference or cause.class_index is not None)):
            seen = causes.of_recent_rows(state.recent, self.width, error)
            cause = cause._replace(words=seen.words) if by_test else seen
            cause = seen if causes.contradicts(error, cause.direction, self.width) else cause
        self.incidents.raise_(cause, 0, row, at)
        self.changed_row, self.course.alarmed_at = cause.row, float(first(state.clock, Clock).information)
        state.test.segments.forget()
        if self.reference:
            self.note_refit(state, self.reference)
            self.reference = None

    def _update(self, incident: Incident, state: Scanner, at: float) -> None:
        """A new direction is a new incident. Otherwise its words follow the error."""
        finding, error = state.test.overall.finding(REST), self.error(state)
        by_test = finding.is_clear and self.incidents.turns(
            incident, causes.of_finding(finding, self.width, error)
        )
        by_error = error is not None and causes.contradicts(error, incident.direction, self.width)
        if by_test or by_error:
            self.incidents.clear(incident, int(first(state.clock, Clock).row), at)
            self._raise(state, at, by_test=by_test)
        elif error and error.is_off and self.course.phase == "drifting":
            incident.reason = self.present_words(state, error)

    def _follow_segments(self, state: Scanner, row: int, at: float) -> None:
        detector, incidents = state.test.segments, self.incidents
        standing = {each.segment: each for each in incidents.standing("segment")}
        flagged = np.flatnonzero(detector.groups["is_alarmed"])
        bets = detector.bets[flagged]
        newest_runs = np.where(bets["run"] >= CLEAR_RUN, bets["run_row"], -1).max(axis=(1, 2))
        for number, newest_run in zip(flagged.tolist(), newest_runs.tolist(), strict=True):
            incident = standing.pop(number, None)
            if incident and newest_run < incidents.rows.get(number, 0):
                continue
            cause = causes.of_segment(detector, number, self.width)
            if incident and incidents.turns(incident, cause):
                incidents.clear(incident, row, at)
            if incident is None or incident.cleared_at is not None:
                incidents.raise_(cause, number, row, at)
        for incident in standing.values():
            incidents.clear(incident, row, at)


def _drop_evidence(state: Scanner) -> None:
    """An alarm stays until the test has been calm for a while."""
    groups = state.test.overall.groups
    state.test.overall.bets[:] = groups["wealth"] = groups["calm_information"] = 0
