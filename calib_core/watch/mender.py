"""Decides when the map changes: promotions, probation and rollbacks."""

import math

import msgspec

from calib_core.calibrators import Identity, Platt, Temperature
from calib_core.watch.history import History, capacity_rows
from calib_core.watch.judge import Judge
from calib_core.watch.probation import PROBATION_INFORMATION
from calib_core.watch.records import Candidate, Evidence, Version, WatchPolicy
from calib_core.watch.refit import REVERSES, RefusedError, refit
from calib_core.watch.registry import Registry
from calib_core.watch.step import BLOCK_ROWS, NEVER

SHORTEST_WAIT_ROWS, LONGEST_WAIT_ROWS = 256, 32_768
FIT_ERRORS_EXCUSED = 1.5
CONVINCING_RUN = 3.0
INFORMATION_TO_HELP = 600.0
RESTLESS_INFORMATION = 10_000.0


class Mender(msgspec.Struct):
    width: int
    judge: Judge
    history: History
    registry: Registry
    # After an early refit, the drift test stays on the map before it, so the change still gets its incident.
    reference: Version | None = None
    changed_row: int = 0
    refusals_in_a_row: int = 0
    refusals_since_alarm: int = 0
    alarmed_at_information: float = 0.0
    promotions: int = 0
    rejections: int = 0
    rollbacks: int = 0

    def may_act(self, policy: WatchPolicy) -> bool:
        return policy.refit != "off" and not self.registry.pinned

    @property
    def not_helping(self) -> bool:
        """The alarm stands at full strength long after it was raised, and refits have been refused."""
        judge = self.judge
        return bool(
            self.refusals_since_alarm >= 2
            and self.registry.awaiting is None
            and judge.alarmed
            and judge.overall.groups[0]["wealth"] >= 0.1
            and judge.step["information"] - self.alarmed_at_information >= INFORMATION_TO_HELP
        )

    def on_change(self, row: int, policy: WatchPolicy) -> None:
        """An alarm has gone off, or one that stands has a new cause."""
        step = self.judge.step
        self.changed_row, self.refusals_in_a_row = row, 0
        self.refusals_since_alarm, self.alarmed_at_information = 0, float(step["information"])
        self.registry.awaiting = self.reference = None
        step["offer_row"] = 0
        step["review_row"] = step["row"] + (capacity_rows(1) if self._tracker_suffices(policy) else 0)

    def on_clear(self) -> None:
        step = self.judge.step
        if step["refitted_row"] > self.changed_row:
            step["mended_row"] = step["row"]
            step["restless_until_information"] = step["information"] + RESTLESS_INFORMATION
        else:
            self.registry.awaiting = None

    def wait_for_alarm(self) -> None:
        """No early refits: an operator's choice is overruled only on the evidence of an alarm."""
        self.judge.step["restless_until_information"] = 0.0

    def decide(self, at: float, policy: WatchPolicy) -> None:
        step, tracker = self.judge.step, self.judge.tracker
        ready, tracker["ready"] = tracker["ready"], False
        failed, step["probation_failed"] = step["probation_failed"], False
        # Going back makes fewer surprises than a new map that does no better.
        outdone = ready and step["probation_information"] > 0
        outdone = outdone and step["probation_run"] >= max(tracker["lead"], CONVINCING_RUN)
        if (failed or outdone) and self.may_act(policy):
            before = self.registry.versions[-2]
            evidence = {"lead_nats": round(float(step["probation_run"]), 3)}
            reason = f"version {self.registry.current.version} did worse than version {before.version}"
            self.restore(before, at, reason, evidence)
        elif failed:
            step["probation_information"] = 0.0
        elif ready:
            self._propose(self._offer(), at, policy, early=bool(tracker["early"]))
        if step["probation_information"] <= 0 and self.reference is not None:
            self.reference = None
            self.judge.overall.forget()
        if step["row"] >= step["review_row"]:
            self._review(at, policy)

    def refit_now(self, policy: WatchPolicy) -> Candidate:
        """Raises RefusedError. Reads the rows since the change, or all that are kept if there was none."""
        step = self.judge.step
        if not step["labels_are_fair"]:
            raise RefusedError("too many labels are missing for the labelled rows to be a fair sample")
        window = self.history.since(self.changed_row)
        current = self.registry.current.calibrator
        methods, outliers_count = policy.methods_for(self.width), bool(step["certainty_fails"])
        if not policy.methods:
            methods += ("isotonic",) * outliers_count + ("matrix",) * (current.method == "matrix")
        return refit(window, current, methods, float(step["dispersion"]), outliers_count=outliers_count)

    def promote(
        self, candidate: Candidate, at: float, occasion: str, reference: Version | None = None
    ) -> Version:
        evidence = candidate.evidence
        reason = (
            f"{occasion}: the {candidate.calibrator.method} fit beat version {self.registry.current.version} "
            f"on {evidence['held_out_rows']} rows that it had not learned from"
        )
        version = self.registry.add(candidate.calibrator, at, "refit", reason, candidate.fitted_on, evidence)
        self.promotions += 1
        self.on_new_map(on_probation=True, reference=reference)
        step = self.judge.step
        step["refitted_row"] = step["mended_row"] = step["row"]
        if candidate.from_kept_rows:
            # Kept rows are few, and what they leave uncertain must not come back as a new alarm.
            step["fit_error"] = FIT_ERRORS_EXCUSED / math.sqrt(candidate.fitted_on["n"])
        return version

    def restore(self, target: Version, at: float, reason: str, evidence: Evidence | None = None) -> Version:
        evidence = {"restores": target.version} | (evidence or {})
        version = self.registry.add(target.calibrator, at, "rollback", reason, target.fitted_on, evidence)
        self.rollbacks += 1
        self.on_new_map(on_probation=False)
        return version

    def on_new_map(self, *, on_probation: bool, reference: Version | None = None) -> None:
        """An open alarm keeps its evidence, which the new map has to work off."""
        judge, step = self.judge, self.judge.step
        self.reference = reference
        step["map_is_curved"] = not isinstance(
            self.registry.current.calibrator, Identity | Temperature | Platt
        )
        if reference is None:
            judge.overall.forget()
        judge.tracker["lead"] = step["probation_total"] = step["probation_run"] = step["fit_error"] = 0.0
        step["probation_information"] = PROBATION_INFORMATION if on_probation else 0.0
        step["refitted_row"] = step["mended_row"] = step["offer_row"] = self.refusals_in_a_row = 0

    def _tracker_suffices(self, policy: WatchPolicy) -> bool:
        step = self.judge.step
        if step["map_is_curved"] or step["certainty_fails"]:
            return False
        return self.width == 1 and set(policy.methods_for(1)) <= {"temperature", "platt"}

    def _offer(self) -> Candidate:
        step, tracker = self.judge.step, self.judge.tracker
        a, b = float(tracker["scored_a"]), float(tracker["scored_b"])
        regime = self.judge.guesses[int(tracker["leader"])]
        rows = max(int(step["row"] - regime["row"]) - BLOCK_ROWS, BLOCK_ROWS)
        evidence: Evidence = {
            "held_out_rows": int(tracker["lead_rows"]),
            "lead_nats": round(float(tracker["lead"]), 3),
            "logit_change": round(float(tracker["gap"]), 3),
        }
        if tracker["reversed"]:
            evidence["refused"] = {"platt": REVERSES}
        calibrator = Temperature(1 / a) if b == 0 and step["may_scale"] else Platt(a, b)
        return Candidate(
            calibrator, {"n": rows, "from": float(regime["at"]), "to": float(step["at"])}, evidence
        )

    def _propose(self, candidate: Candidate, at: float, policy: WatchPolicy, *, early: bool = False) -> None:
        step = self.judge.step
        if policy.refit == "auto":
            if early:
                occasion = "a new change on a line that drifted lately"
                self.promote(candidate, at, occasion, self.reference or self.registry.current)
            else:
                occasion = "drift" if self.judge.alarmed else "more data since the change"
                self.promote(candidate, at, occasion, self.reference)
            return
        if early:
            self.wait_for_alarm()
            return
        if self.registry.awaiting is None:
            reason = f"a {candidate.calibrator.method} map beats the current one and waits for approval"
            self.registry.log(at, "proposed", reason, candidate.evidence)
        self.registry.awaiting, self.refusals_in_a_row = candidate, 0
        step["offer_row"] = step["row"] + max((step["row"] - self.changed_row) // 4, SHORTEST_WAIT_ROWS)

    def _review(self, at: float, policy: WatchPolicy) -> None:
        """Refit from kept rows, each time that those since the change have doubled."""
        step, capacity = self.judge.step, capacity_rows(self.width)
        row, by_tracker = int(step["row"]), self._tracker_suffices(policy)
        sharpening = not by_tracker and step["refitted_row"] > self.changed_row > row - 2 * capacity
        if not (self.judge.alarmed or sharpening):
            step["review_row"] = NEVER
            return
        tracker_is_at_work = by_tracker and (row - step["refitted_row"] < capacity or self.registry.awaiting)
        if self.may_act(policy) and not tracker_is_at_work and not step["is_overtaken"]:
            try:
                self._propose(self.refit_now(policy), at, policy)
            except RefusedError as refusal:
                self._reject(at, refusal)
        longest = min(capacity * 2 ** min(self.refusals_in_a_row, 3), LONGEST_WAIT_ROWS)
        step["review_row"] = row + min(max(row - self.changed_row, SHORTEST_WAIT_ROWS), longest)

    def _reject(self, at: float, refusal: RefusedError) -> None:
        self.registry.log(at, "rejected", str(refusal), refusal.evidence)
        self.rejections += 1
        self.refusals_in_a_row += 1
        self.refusals_since_alarm += int(self.judge.step["labels_are_fair"])
