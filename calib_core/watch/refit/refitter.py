"""Turns what the shadow has earned into versions: refits, proposals, and going back."""

import math
from contextlib import suppress
from typing import Literal, Self

import msgspec
import numpy as np

from calib_core.arrays import Floats, first, record_at
from calib_core.calibrators import Calibrator, Isotonic
from calib_core.watch.blocks import Clock
from calib_core.watch.numbering import SegmentNumbers
from calib_core.watch.records import Candidate, Evidence, Version, WatchPolicy
from calib_core.watch.refit import proposals, shapes
from calib_core.watch.refit.batch import HELD_OUT_LEAD, REVERSES
from calib_core.watch.refit.candidates import MIXTURE, Candidates
from calib_core.watch.refit.gate import Permission, Verdict, unchanged
from calib_core.watch.refit.history import History
from calib_core.watch.refit.leads import BASE, CHALLENGER, CLEAR_LEAD, PREVIOUS, Lead, Rival
from calib_core.watch.refit.offsets import Round
from calib_core.watch.refit.registry import Registry
from calib_core.watch.refit.rivals import Rivals
from calib_core.watch.refit.segment_maps import SegmentMaps
from calib_core.watch.refit.shadow import Shadow
from calib_core.watch.refit.tracker import Progress

# About 10,000 rows. After that, a registered map that loses to its predecessor is refitted, not rolled back.
PROBATION_INFORMATION = 1500.0
# A proposal is held against the best map known this often, even if that has not moved. More often is slower.
COMPARISON_ROWS = 2048

Change = Literal["refit", "offsets", "rollback", "proposal"]


class Moment(msgspec.Struct, frozen=True):
    """``at`` is on the service's clock, ``known_at`` on the predictions'. The latest change began at
    ``changed_row``."""

    at: float
    known_at: float
    clock: Clock
    history: History
    changed_row: int
    dispersion: float
    seconds_a_row: float


class Refitter(msgspec.Struct):
    """The candidates correct ``shape``, and ``point`` is the correction that gives the current map.

    ``proposed_point`` is that of the map that waits for approval, if it is a correction too. Up to
    ``reviewed_row``, the current map has gained ``nats_against`` on that map.
    """

    registry: Registry
    rivals: Rivals
    shape: Calibrator
    point: Floats
    proposed_point: Floats
    segment_maps: SegmentMaps = msgspec.field(default_factory=SegmentMaps)
    changed_at: float = -math.inf
    trial_until: float = 0.0
    lost_to_base: bool = False
    fallbacks: int = 0
    reviewed_row: int = 0
    nats_against: float = 0.0

    @classmethod
    def start(cls, width: int, at: float) -> Self:
        registry = Registry.start(at)
        rivals = Rivals(registry.current, in_force=[(-math.inf, 0)])
        return cls(registry, rivals, registry.current.calibrator, unchanged(width), np.zeros(0))

    def may_act(self, policy: WatchPolicy) -> bool:
        return policy.refit != "off" and not self.registry.pinned

    def corrections(self, policy: WatchPolicy) -> tuple[bool, bool]:
        """Whether the policy allows the shape with another temperature, and with shifts too."""
        methods = policy.methods_for(len(self.point) - 1)
        if shapes.is_temperature(self.shape):
            return "temperature" in methods, "platt" in methods or "vector" in methods
        return False, shapes.can_correct(self.shape) and (self.shape.method in methods or not policy.methods)

    def change(
        self, shadow: Shadow, now: Moment, names: SegmentNumbers, policy: WatchPolicy, occasion: str
    ) -> Change | None:
        """Carry out what is due. Going back comes first: it makes fewer surprises than a new map."""
        rivals = self.rivals
        base, previous, challenger = (
            record_at(shadow.rivals, n, Rival) for n in (BASE, PREVIOUS, CHALLENGER)
        )
        lead = first(shadow.lead, Lead)
        does_as_well = previous.over_current >= max(HELD_OUT_LEAD, lead.earned)
        if rivals.previous and (previous.is_clear or does_as_well):
            if policy.refit != "auto":
                shadow.rivals[PREVIOUS] = 0
                return self.propose_return(rivals.previous, now, _did_worse(rivals.previous))
            self._go_back(rivals.previous, previous, shadow, now)
            return "rollback"
        if base.is_clear and policy.refit != "auto":
            shadow.rivals[BASE] = 0
            return self.propose_return(rivals.base, now, _did_worse(rivals.base))
        if base.is_clear:
            self._go_back(rivals.base, base, shadow, now)
            self.lost_to_base, self.fallbacks = True, self.fallbacks + 1
            return "refit"
        if rivals.challenger and challenger.is_clear:
            evidence = {"held_out_rows": int(challenger.rows), "lead_nats": round(float(challenger.nats), 3)}
            candidate = msgspec.structs.replace(
                rivals.challenger, evidence=rivals.challenger.evidence | evidence
            )
            self.nominate(None, shadow, now)
            return self.offer(candidate, None, shadow, now, policy, occasion)
        return self._correct(shadow, now, names, policy, occasion)

    def _correct(
        self, shadow: Shadow, now: Moment, names: SegmentNumbers, policy: WatchPolicy, occasion: str
    ) -> Change | None:
        """Serve the gate's target if that is due, and in any case the offsets that have been earned."""
        verdict, permission = first(shadow.gate.verdict, Verdict), first(shadow.gate.permission, Permission)
        base = self.rivals.base
        current = self.registry.current.calibrator
        for_offsets = permission.offsets_are_due
        point, calibrator = self.point, current
        if permission.may_follow and (verdict.is_due or verdict.is_forced):
            verdict.regret, verdict.is_due, verdict.is_forced = 0.0, False, False
            with suppress(ValueError):  # parameters past the limits of a map
                target, as_temperature = shadow.gate.target.copy(), self.corrections(policy)[0]
                found = (
                    base.calibrator
                    if verdict.is_base
                    else shapes.corrected(self.shape, target, as_temperature=as_temperature)
                )
                point, calibrator = (target, found) if found.keeps_ranking else (point, calibrator)
        calibrator = calibrator.with_offsets(self.segment_maps.wanted(self.shape.offsets, names, policy))
        self.segment_maps.note_version()
        if calibrator == current:
            shadow.gate.served[:] = self.point
            return None
        if calibrator == base.calibrator and policy.refit == "auto":
            reason = f"the map of version {base.version} is right again"
            if current.base == calibrator.base:
                reason = f"its offsets are no longer called for: back to the map of version {base.version}"
            self.follow(self.registry.restore(base, now.at, reason, _evidence(shadow)), point, shadow, now)
            return "refit"
        candidate = _candidate(
            calibrator, shadow, now, self.segment_maps.evidence() if policy.calibrate_by else {}
        )
        is_for_offsets = calibrator.base == current.base or (for_offsets and not permission.has_drifted)
        done = self.offer(
            candidate, point, shadow, now, policy, "segments differ" if is_for_offsets else occasion
        )
        return "offsets" if is_for_offsets and done == "refit" else done

    def review_offsets(self, shadow: Shadow, now: Moment, names: SegmentNumbers, policy: WatchPolicy) -> None:
        maps, current = self.segment_maps, self.registry.current.calibrator.offsets
        if not (maps.learner or current):
            return
        if maps.learner:
            first(maps.learner.round, Round).dispersion = now.dispersion
        if anchor := self.shape.offsets:  # a rollback's offsets go with their setting; registered ones stay
            registered = self.rivals.base.calibrator.offsets
            kept = anchor.within({*policy.calibrate_by, *(registered.by_dimension if registered else ())})
            self.shape = self.shape if kept == anchor else self.shape.with_offsets(kept)
        maps.review(current, self.shape.offsets, names, policy, float(now.clock.information))
        standing = self.registry.awaiting or self.registry.declined
        if (
            standing
            and "offsets_gain" in standing.candidate.evidence
            and not (policy.calibrate_by and maps.gain())
        ):
            self.drop_proposal(shadow, now.at, "its offsets are no longer called for")

    def offer(
        self,
        candidate: Candidate,
        point: Floats | None,
        shadow: Shadow,
        now: Moment,
        policy: WatchPolicy,
        occasion: str,
    ) -> Change:
        """Promote it, or have it wait for approval. ``point`` is None unless it is a correction."""
        if policy.refit == "auto":
            self.promote(candidate, point, shadow, now, occasion)
            return "refit"
        self._propose(candidate, point, now, occasion)
        shadow.gate.served[:] = shadow.candidates.points[MIXTURE] if point is None else point
        self.changed_at = now.known_at
        return "proposal"

    def propose_return(self, target: Version, now: Moment, occasion: str) -> Change:
        """Where maps need approval, so does going back to one."""
        if target.calibrator != self.registry.current.calibrator:
            self._propose(Candidate(target.calibrator, {}, {"restores": target.version}), None, now, occasion)
        return "proposal"

    def _propose(self, candidate: Candidate, point: Floats | None, now: Moment, occasion: str) -> None:
        """Reviews take days, so one that waits or was declined gives way only to a far better map."""
        registry = self.registry
        current, standing = registry.current, registry.awaiting or registry.declined
        if standing:
            is_due = proposals.is_outdone(
                standing, candidate, current.calibrator, now.history, now.dispersion
            )
        else:
            is_due = (
                self.reviewed_row <= now.changed_row
                or not registry.undecided
                or candidate.calibrator.offsets != current.calibrator.offsets
                or proposals.wins_since(
                    candidate, current.calibrator, now.history, self.reviewed_row, now.dispersion
                )
            )
        if is_due:
            registry.propose(
                proposals.propose(candidate, current, now.history, now.changed_row, now.at, occasion)
            )
            self.proposed_point = np.zeros(0) if point is None else point
            self.reviewed_row, self.nats_against = now.history.rows, 0.0

    def review_proposal(self, shadow: Shadow, now: Moment) -> None:
        """Withdraw it once the current map has clearly done better on later rows."""
        registry, rows = self.registry, now.history.rows
        if standing := registry.awaiting or registry.declined:
            current = registry.current
            self.nats_against = proposals.evidence_against(
                standing,
                current.calibrator,
                now.history,
                self.reviewed_row,
                self.nats_against,
                now.dispersion,
            )
            self.reviewed_row = rows
            if self.nats_against >= CLEAR_LEAD:
                self.drop_proposal(
                    shadow, now.at, f"version {current.version} has done better on later labels"
                )
        if (standing or registry.undecided) and rows % COMPARISON_ROWS == 0:
            shadow.gate.served[:] = self.point

    def promote(
        self, candidate: Candidate, point: Floats | None, shadow: Shadow, now: Moment, occasion: str
    ) -> Version:
        own, replaced = candidate.calibrator, self.registry.current.version
        what = "the base map" if own.base == self.rivals.base.calibrator.base else f"a {own.method} fit"
        reason = (
            f"{occasion}: {what}{' with offsets' * bool(own.offsets)} takes the place of version {replaced}"
        )
        version = self.registry.add(
            candidate.calibrator, now.at, "refit", reason, candidate.fitted_on, candidate.evidence
        )
        self.follow(version, point, shadow, now)
        return version

    def approve(self, asked: str | None, shadow: Shadow, now: Moment, occasion: str) -> None:
        proposal = self.registry.decide(asked)
        own = proposal.candidate
        evidence = own.evidence | {"proposal": proposal.id}
        if "restores" in evidence:
            reason = f"{occasion}: back to the map of version {evidence['restores']}"
            version = self.registry.add(own.calibrator, now.at, "rollback", reason, None, evidence)
            self.follow(version, None, shadow, now)
        else:
            point = self.proposed_point if len(self.proposed_point) else None
            self.promote(Candidate(own.calibrator, own.fitted_on, evidence), point, shadow, now, occasion)

    def drop_proposal(self, shadow: Shadow, at: float, reason: str) -> None:
        self.registry.withdraw_proposal(at, reason)
        shadow.gate.served[:] = self.point

    def follow(self, version: Version, point: Floats | None, shadow: Shadow, now: Moment) -> None:
        """Take note of a new version. One that is no correction becomes the shape."""
        rivals = self.rivals
        if point is None:
            point = unchanged(len(self.point) - 1)
            if version.calibrator.base != self.shape.base:
                forget(shadow.candidates)
            anchor = self.shape.offsets if version.source == "refit" else version.calibrator.offsets
            if version.source != "refit":
                self.segment_maps.restart(len(point) - 1, has_new_anchor=anchor != self.shape.offsets)
                rivals.base, rivals.base_since = self.registry.base(), math.inf
            self.shape = version.calibrator.with_offsets(anchor)
            self.nominate(None, shadow, now)
            shadow.lead[:] = shadow.gate.verdict[:] = 0
        rivals.note_version(version, now.known_at)
        if version.source == "registered":
            rivals.previous = self.registry.versions[-2]
        elif version.source == "rollback":
            rivals.previous = None
        if version.source != "refit":
            shadow.rivals[:] = 0
            self.trial_until = float(now.clock.information) + PROBATION_INFORMATION
        shadow.rivals["over_current"][BASE] = shadow.rivals["rows"][BASE] = 0
        lead = first(shadow.lead, Lead)
        lead.nats, lead.earned, lead.is_clear = 0.0 if lead.is_clear else lead.nats, 0.0, False
        self.point, shadow.gate.served[:] = point, point
        self.changed_at, self.lost_to_base = now.known_at, False

    def end_trial(self, shadow: Shadow, information: float) -> None:
        """Not while the map before it leads, and waits only for a delivery to end."""
        if information >= self.trial_until and not record_at(shadow.rivals, PREVIOUS, Rival).is_clear:
            self.rivals.previous, shadow.rivals[PREVIOUS] = None, 0

    def nominate(self, challenger: Candidate | None, shadow: Shadow, now: Moment) -> None:
        self.rivals.challenger, self.rivals.challenger_since = challenger, now.known_at
        shadow.rivals[CHALLENGER] = 0

    def bound_certain_scores(
        self, history: History, missed: Floats, shadow: Shadow, policy: WatchPolicy
    ) -> None:
        """No straight line on the logit suits both ordinary scores and certain ones that miss."""
        if not isinstance(self.shape, Isotonic) and "isotonic" in (policy.methods or ("isotonic",)):
            self.shape = shapes.bounded(self.shape, history.since(0).logits, missed)
            self.proposed_point = np.zeros(0)
            first(shadow.gate.verdict, Verdict).is_forced = True

    def _go_back(self, target: Version, rival: Rival, shadow: Shadow, now: Moment) -> None:
        evidence = {"lead_nats": round(float(max(rival.nats, rival.over_current)), 3)}
        self.follow(self.registry.restore(target, now.at, _did_worse(target), evidence), None, shadow, now)


def _did_worse(target: Version) -> str:
    return f"what was served did worse than version {target.version}"


def forget(candidates: Candidates) -> None:
    """They begin again with the next block."""
    candidates.snapshots.used[0] = candidates.spread[:] = candidates.swings.sums[:] = 0
    candidates.points[:] = unchanged(candidates.points.shape[1] - 1)


def _candidate(calibrator: Calibrator, shadow: Shadow, now: Moment, more: Evidence) -> Candidate:
    rows, since = shadow.candidates.remembered(now.clock, now.seconds_a_row)
    evidence = _evidence(shadow) | more
    if first(shadow.candidates.tracker.progress, Progress).is_reversed:
        evidence["refused"] = {calibrator.method: REVERSES}
    return Candidate(calibrator, {"n": rows, "from": since, "to": float(now.clock.at)}, evidence)


def _evidence(shadow: Shadow) -> Evidence:
    lead = first(shadow.lead, Lead)
    return {
        "held_out_rows": int(lead.earned_rows),
        "lead_nats": round(float(lead.earned), 3),
        "logit_change": round(float(first(shadow.gate.verdict, Verdict).gap), 3),
    }
