"""One model version: rows go in; incidents and versions come out; operators steer."""

from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from calib_core.arrays import cap, first
from calib_core.calibrators import Calibrator
from calib_core.calibrators.columns import for_width
from calib_core.watch.alarms import Alarms
from calib_core.watch.detect.ranking import Ranking
from calib_core.watch.monitor import Monitor
from calib_core.watch.outcomes import Runs
from calib_core.watch.phases import ALARMED, Course
from calib_core.watch.records import (
    Candidate,
    Decision,
    Evidence,
    Incident,
    MapError,
    Settled,
    Version,
    WatchPolicy,
    WatchStatus,
)
from calib_core.watch.refit import proposals, shapes
from calib_core.watch.refit.batch import RefusedError
from calib_core.watch.refit.gate import Permission
from calib_core.watch.refit.history import History
from calib_core.watch.refit.refitter import Refitter
from calib_core.watch.scan import Sample, Scanner


class Operator(NamedTuple):
    """Who gave a command, and why."""

    name: str = "an operator"
    reason: str = ""

    def explaining(self, deed: str) -> str:
        return f"{deed} ({self.reason})" if self.reason else deed


_SOMEONE = Operator()


class Watch(Monitor):
    @classmethod
    def start(cls, width: int, at: float) -> Self:
        """``width`` is 1 for a binary model, else the number of classes."""
        parts = Scanner.start(width), Alarms(width), Refitter.start(width, at), History.start(width)
        return cls(width, *parts, Settled.empty(width))

    def reshaped(self, width: int) -> "Watch":
        """For a watch that has seen no row: the same versions, for scores of this width."""
        watch = Watch.start(width, self.versions[0].at)
        versions = [replace(each, calibrator=for_width(each.calibrator, width)) for each in self.versions]
        watch.refitter.registry = replace(self.refitter.registry, versions=versions)
        watch.news = watch.alarms.incidents.news = watch.refitter.registry.news = self.news
        if len(versions) > 1:
            watch._chosen(watch.current)
        return watch

    @property
    def current(self) -> Version:
        return self.refitter.registry.versions[-1]

    @property
    def versions(self) -> list[Version]:
        return self.refitter.registry.versions

    @property
    def decisions(self) -> list[Decision]:
        return self.refitter.registry.decisions

    @property
    def incidents(self) -> list[Incident]:
        return self.alarms.incidents.all

    def version(self, number: int) -> Version | None:
        return self.refitter.registry.find(number)

    def status(self) -> WatchStatus:
        state, registry, phase = self.state, self.refitter.registry, self.alarms.course.phase
        may_refit = first(state.shadow.gate.permission, Permission).may_change and not registry.pinned
        return WatchStatus(
            phase=phase,
            retrain=bool(first(state.ranking, Ranking).is_lost),
            drifting_segments=state.test.segments.groups["is_alarmed"].nonzero()[0].tolist(),
            evidence=1.0 if phase in ALARMED else 0.0 if phase == "wandering" else float(state.test.evidence),
            error=self.alarms.error(state),
            judged=self.judged,
            overtaken=bool(first(state.sample, Sample).predates_choice),
            one_class=self.history.rows > 0 and not first(state.runs, Runs).has_varied,
            pinned=registry.pinned,
            awaiting_approval=registry.awaiting.to_dict() if registry.awaiting else None,
            refit_not_helping=bool(
                may_refit and not (registry.awaiting or registry.declined) and self.alarms.is_unmended(state)
            ),
            lost_to_base=self.refitter.lost_to_base,
            offsets_gain=self.refitter.segment_maps.gain(),
            alarms=self.alarms.incidents.opened,
            promotions=registry.promotions,
            rejections=registry.rejections,
            rollbacks=registry.rollbacks,
            fallbacks=self.refitter.fallbacks,
        )

    def in_words(self, error: MapError | None) -> str:
        """How the current map stands on recent rows, in probabilities."""
        return self.alarms.present_words(self.state, error)

    def register(self, calibrator: Calibrator, at: float, reason: str) -> Version:
        """Serve a map fitted elsewhere. It becomes the base, on probation against the map before it."""
        self._refuse_if_pinned()
        if calibrator.classes not in (None, self.width):
            takes, has = (
                "one score" if each == 1 else f"{each} classes" for each in (calibrator.classes, self.width)
            )
            raise ValueError(f"this {calibrator.method} map is for {takes}, but the model has {has}")
        if not calibrator.keeps_ranking:
            raise ValueError(
                f"this {calibrator.method} map would reverse or flatten the ranking of the scores"
            )
        return self._chosen(self.refitter.registry.add(calibrator, at, "registered", reason))

    def adopt(self, version: Version) -> None:
        """Serve, under its own number, a later version that was decided elsewhere. A pin does not stop it."""
        self._chosen(self.refitter.registry.append(version))

    def rollback(self, at: float, to: int | None = None, by: Operator = _SOMEONE) -> Version:
        """Serve an earlier map again, as a new version. A pin moves with it."""
        registry = self.refitter.registry
        target = registry.predecessor() if to is None else registry.require(to)
        if target is self.current:
            raise ValueError(f"version {to} is the current one")
        return self._chosen(
            registry.restore(target, at, by.explaining(f"{by.name} went back to version {target.version}"))
        )

    def pin(self, at: float, version: int | None = None, by: Operator = _SOMEONE) -> Version:
        """Keep this map until unpinned. Alarms go on as before."""
        if version not in (None, self.current.version):
            self.rollback(at, version, by)
        registry = self.refitter.registry
        registry.pinned, registry.undecided, self._obeyed = True, 0, None
        self.refitter.drop_proposal(self.state.shadow, at, "the current map was pinned")
        registry.log(at, "pinned", by.explaining(f"{by.name} pinned version {self.current.version}"))
        return self.current

    def unpin(self, at: float, by: Operator = _SOMEONE) -> Version:
        registry = self.refitter.registry
        if registry.pinned:
            registry.pinned, self._obeyed = False, None
            self.alarms.course.alarmed_at = float(self._moment(at).clock.information)
            registry.log(at, "unpinned", by.explaining(f"{by.name} unpinned version {self.current.version}"))
        return self.current

    def approve(self, at: float, proposal: str | None = None, by: Operator = _SOMEONE) -> Version:
        """Promote exactly the map with this id, or else the only one proposed since the last decision."""
        occasion = by.explaining(f"approved by {by.name}")
        self.refitter.approve(proposal, self.state.shadow, self._moment(at), occasion)
        return self._on_trial()

    def reject(self, at: float, proposal: str | None = None, by: Operator = _SOMEONE) -> Version:
        """No map like it is proposed again while the alarm and the current map stand."""
        registry = self.refitter.registry
        declined = registry.declined = registry.decide(proposal)
        registry.log(at, "declined", by.explaining(f"rejected by {by.name}"), {"proposal": declined.id})
        return self.current

    def refit(self, at: float, policy: WatchPolicy, by: Operator = _SOMEONE) -> Version:
        """Refit now, whether or not there is an alarm. The result must still win on held-out rows."""
        self._refuse_if_pinned()
        try:
            self._require_fair_sample()
            candidate = self._best_fit(self._methods(policy))
        except RefusedError as refusal:
            self.refitter.registry.log(at, "rejected", str(refusal), refusal.evidence)
            raise
        self.refitter.promote(
            candidate, None, self.state.shadow, self._moment(at), by.explaining(f"asked for by {by.name}")
        )
        return self._on_trial()

    def withdraw(self, since: float, at: float, reason: str, policy: WatchPolicy) -> None:
        """Labels that settled from ``since`` on were wrong: take back the alarms and refits made since."""
        place = len(self.versions) - 1
        while self.versions[place].at >= since and _is_learned(self.versions[place]):
            place -= 1
        self.state, self.history, self.fit_row = Scanner.start(self.width), History.start(self.width), 0
        self.refitter.reviewed_row = 0
        incidents = self.alarms.incidents
        for incident in incidents.all:
            if incident.cleared_at is None and incident.kind != "early_warning":
                incidents.end(incident, at)
        incidents.rows, self.alarms = {}, Alarms(self.width, Course(), incidents)
        self.refitter.registry.withdraw_proposal(at, reason)
        if self.versions[place].calibrator != self.current.calibrator and self.refitter.may_act(policy):
            if policy.refit == "auto":
                self.refitter.registry.restore(self.versions[place], at, reason)
            else:
                self.refitter.propose_return(self.versions[place], self._moment(at), reason)
        self._chosen(self.current)

    def rewind(self, to: float) -> None:
        """The clock was ahead: the times that later rows are compared with come back to this one."""
        state, refitter, rivals = self.state, self.refitter, self.refitter.rivals
        own = state.shadow.candidates

        def capped(at: float) -> float:
            return at if at == np.inf else min(at, to)

        self.predicted_until, self.known_until = capped(self.predicted_until), capped(self.known_until)
        refitter.changed_at, self._obeyed = capped(refitter.changed_at), None
        rivals.base_since = capped(rivals.base_since)
        rivals.challenger_since = capped(rivals.challenger_since)
        rivals.in_force = [(capped(since), version) for since, version in rivals.in_force]
        waiting = self.waiting = self.waiting.copy_from(0)
        for times in (waiting.predicted_at, waiting.settled_at, waiting.known_at, self.history.block_at):
            cap(times, to)
        cap(state.clock, to, "at", "latest_at")
        cap(state.ranking, to, "run_at")
        cap(state.recent.parts, to, "earliest", "latest")
        for detector in (state.test.overall, state.test.segments):
            cap(detector.groups, to, "seen_at")
            cap(detector.bets, to, "run_at")
        cap(state.shadow.deliveries, to, "last_at", "taken_at")
        cap(own.snapshots.times, to)
        cap(own.tracker.guesses, to, "at")
        cap(own.stack.periods, to, "ends_at")
        cap(own.swings.spans, to, "ends_at")
        if learner := refitter.segment_maps.learner:
            cap(learner.round, to, "saved_at")
            cap(learner.snapshots.times, to)
            cap(learner.stack.periods, to, "ends_at")

    def forget_segments(self, numbers: list[int]) -> None:
        """Their numbers may go to other segments. None may have had an incident."""
        self.waiting = self.waiting.copy_from(0)
        self.waiting.segments[np.isin(self.waiting.segments, numbers)] = 0
        self.refitter.segment_maps.forget(numbers)
        detector = self.state.test.segments
        for array in detector[1:]:
            array[[number for number in numbers if number < len(array)]] = 0

    def warn(self, warning: Incident) -> None:
        """Open an early warning, or bring the open one's words and size up to date."""
        for standing in self.alarms.incidents.standing("early_warning"):
            standing.reason, standing.size = warning.reason, warning.size
            return
        self.alarms.incidents.add(warning)

    def end_warning(self, at: float) -> None:
        for standing in self.alarms.incidents.standing("early_warning"):
            self.alarms.incidents.end(standing, at)

    def drop_early_proposal(self, at: float) -> None:
        standing = self.refitter.registry.awaiting or self.refitter.registry.declined
        if standing and proposals.is_early(standing.candidate):
            self.refitter.drop_proposal(self.state.shadow, at, "the early warning that it answered has ended")

    def shift_level(
        self,
        shift: float,
        at: float,
        reason: str,
        fitted_on: Evidence,
        evidence: Evidence,
        policy: WatchPolicy,
    ) -> None:
        """A refit from labels that have not settled: add ``shift`` to the logit of a binary model's map."""
        current = self.current.calibrator
        if not (self.refitter.may_act(policy) and shapes.can_correct(current)):
            return
        candidate = Candidate(
            shapes.corrected(current, np.array([1, shift]), as_temperature=False).with_offsets(
                current.offsets
            ),
            fitted_on,
            evidence,
        )
        if policy.methods and candidate.calibrator.method not in policy.methods:
            return
        if (
            self.refitter.offer(candidate, None, self.state.shadow, self._moment(at), policy, reason)
            == "refit"
        ):
            self.alarms.note_mended(shift, fitted_on.get("from", at), at, reason)
            self._on_trial()

    def _chosen(self, version: Version) -> Version:
        self.refitter.follow(version, None, self.state.shadow, self._moment(version.at))
        return self._on_trial()

    def _on_trial(self) -> Version:
        self.alarms.note_choice(self.state)
        self._obeyed, self.change_is_due = None, False
        return self.current

    def _refuse_if_pinned(self) -> None:
        if self.refitter.registry.pinned:
            raise ValueError(f"version {self.current.version} is pinned; unpin it first")


def _is_learned(version: Version) -> bool:
    """Whether labels, and no operator alone, led to it."""
    return version.source == "refit" or "lead_nats" in (version.evidence or {})
