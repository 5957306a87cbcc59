"""One line of one model: rows go in; incidents and versions come out."""

from typing import Self

import msgspec
import numpy as np

from calib_core.calibrators import Calibrator, Platt
from calib_core.scores import LOGIT_LIMIT
from calib_core.watch.history import History
from calib_core.watch.incidents import Incidents
from calib_core.watch.judge import Chunk, Judge
from calib_core.watch.mender import Mender
from calib_core.watch.records import (
    LATE,
    MISSING,
    Candidate,
    Decision,
    Evidence,
    Incident,
    Settled,
    Version,
    WatchPolicy,
    WatchStatus,
)
from calib_core.watch.refit import RefusedError, row_gains
from calib_core.watch.registry import Registry
from calib_core.watch.step import BLOCK_ROWS

# Scores calibrated in one go. A change of map wastes the rest of them.
CHUNK_ROWS, CHUNK_SCORES = 4096, 32_768


class Watch(msgspec.Struct):
    """Rows are judged in blocks of a fixed size, so it cannot matter how they arrive."""

    width: int
    mender: Mender
    log: Incidents
    waiting: Settled
    judged: int = 0

    @classmethod
    def start(cls, width: int, at: float) -> Self:
        """``width`` is 1 for a binary model, else the number of classes."""
        mender = Mender(width, Judge.start(width), History.start(width), Registry.start(at))
        return cls(width, mender, Incidents(width), Settled.empty(width))

    @property
    def current(self) -> Version:
        return self.mender.registry.versions[-1]

    @property
    def versions(self) -> list[Version]:
        return self.mender.registry.versions

    @property
    def decisions(self) -> list[Decision]:
        return self.mender.registry.decisions

    @property
    def incidents(self) -> list[Incident]:
        return self.log.all

    def version(self, number: int) -> Version | None:
        return self.mender.registry.find(number)

    def observe(self, rows: Settled, policy: WatchPolicy) -> list[tuple[int, int]]:
        """Returns, for each change of the map, the row after which it happened and the new version."""
        earlier = len(self.waiting.outcomes)
        joined = self.waiting.followed_by(rows)
        whole = len(joined.outcomes) // BLOCK_ROWS * BLOCK_ROWS
        changes = self._judge(joined, whole, policy) if whole else []
        self.waiting = joined.copy_from(whole) if whole else joined
        self.judged += int(np.count_nonzero(rows.outcomes >= 0))
        return [(row - earlier, version) for row, version in changes]

    def status(self) -> WatchStatus:
        mender, judge = self.mender, self.mender.judge
        awaiting = mender.registry.awaiting
        return WatchStatus(
            alarm=judge.alarmed,
            retrain=bool(judge.ranking["lost"]),
            drifting_segments=judge.segments.groups["alarmed"].nonzero()[0].tolist(),
            evidence=judge.evidence,
            judged=self.judged,
            missing_labels_matter=not judge.step["labels_are_fair"],
            after_backfill=bool(judge.step["missing_was_late"] and not judge.step["labels_are_fair"]),
            overtaken=bool(judge.step["is_overtaken"]),
            one_class=bool(judge.step["row"] and not judge.step["varied_row"]),
            pinned=mender.registry.pinned,
            awaiting_approval=awaiting.to_dict() if awaiting else None,
            refit_not_helping=mender.not_helping,
            alarms=self.log.opened,
            promotions=mender.promotions,
            rejections=mender.rejections,
            rollbacks=mender.rollbacks,
        )

    def register(self, calibrator: Calibrator, at: float, reason: str) -> Version:
        """Serve a map fitted elsewhere. It is put on probation like any other."""
        self._refuse_if_pinned()
        if calibrator.classes not in (None, self.width):
            shapes = [
                "one score" if each == 1 else f"{each} classes" for each in (calibrator.classes, self.width)
            ]
            raise ValueError(
                f"this {calibrator.method} map is for {shapes[0]}, but the model has {shapes[1]}"
            )
        if not calibrator.keeps_ranking:
            raise ValueError(
                f"this {calibrator.method} map would reverse or flatten the ranking of the scores"
            )
        version = self.mender.registry.add(calibrator, at, "registered", reason)
        self.mender.wait_for_alarm()
        self.mender.on_new_map(on_probation=True)
        return version

    def adopt(self, version: Version) -> None:
        """Serve, under its own number, a later version that was decided elsewhere. A pin does not stop it."""
        self.mender.registry.append(version)
        self.mender.promotions += version.source == "refit"
        self.mender.rollbacks += version.source == "rollback"
        self.mender.wait_for_alarm()
        self.mender.on_new_map(on_probation=False)

    def rollback(self, at: float, to: int | None = None) -> Version:
        """Serve an earlier map again, as a new version. A pin moves with it."""
        registry = self.mender.registry
        target = registry.predecessor() if to is None else registry.require(to)
        if target is self.current:
            raise ValueError(f"version {to} is the current one")
        self.mender.wait_for_alarm()
        return self.mender.restore(target, at, f"an operator went back to version {target.version}")

    def pin(self, at: float, version: int | None = None) -> Version:
        """Keep this map until unpinned. Alarms go on as before."""
        if version not in (None, self.current.version):
            self.rollback(at, version)
        registry = self.mender.registry
        registry.pinned, registry.awaiting = True, None
        registry.log(at, "pinned", f"an operator pinned version {self.current.version}")
        return self.current

    def unpin(self, at: float) -> Version:
        registry = self.mender.registry
        if registry.pinned:
            registry.pinned = False
            registry.log(at, "unpinned", f"an operator unpinned version {self.current.version}")
        return self.current

    def approve(self, at: float) -> Version:
        candidate = self.mender.registry.awaiting
        if candidate is None:
            raise ValueError("no map is waiting for approval")
        return self.mender.promote(candidate, at, "approved by an operator")

    def refit(self, at: float, policy: WatchPolicy) -> Version:
        """Refit now, whether or not there is an alarm. The result must still win on held-out rows."""
        self._refuse_if_pinned()
        try:
            candidate = self.mender.refit_now(policy)
        except RefusedError as refusal:
            self.mender.registry.log(at, "rejected", str(refusal), refusal.evidence)
            raise
        return self.mender.promote(candidate, at, "asked for by an operator")

    def withdraw(self, since: float, at: float, reason: str, policy: WatchPolicy) -> None:
        """Labels that settled from ``since`` on were wrong: take back the alarms and refits made since."""
        mender, place = self.mender, len(self.versions) - 1
        while self.versions[place].source == "refit" and self.versions[place].at >= since:
            place -= 1
        mender.judge, mender.history = Judge.start(self.width), History.start(self.width)
        mender.changed_row, mender.reference, mender.registry.awaiting = 0, None, None
        for incident in self.log.all:
            if incident.cleared_at is None and incident.kind != "early_warning":
                incident.cleared_at, self.log.cleared_rows[incident.segment or 0] = at, -(2**40)
        if self.versions[place] is not self.current and mender.may_act(policy):
            mender.restore(self.versions[place], at, reason)

    def warn(self, warning: Incident) -> None:
        """Open an early warning, or bring the open one's words and size up to date."""
        for standing in self.log.open("early_warning"):
            standing.reason, standing.size = warning.reason, warning.size
            return
        self.log.all.append(warning)

    def end_warning(self, at: float) -> None:
        for standing in self.log.open("early_warning"):
            standing.cleared_at = at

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
        current = self.current.calibrator.params
        slope = current.get("a", 1 / current.get("temperature", 1))
        candidate = Candidate(Platt(slope, current.get("b", 0) + shift), fitted_on, evidence)
        if self.mender.may_act(policy):
            self.mender.registry.add(candidate.calibrator, at, "refit", reason, fitted_on, evidence)
            self.mender.on_new_map(on_probation=False)

    def _refuse_if_pinned(self) -> None:
        if self.mender.registry.pinned:
            raise ValueError(f"version {self.current.version} is pinned; unpin it first")

    def _judge(self, rows: Settled, count: int, policy: WatchPolicy) -> list[tuple[int, int]]:
        mender, judge = self.mender, self.mender.judge
        judge.obey(policy, self.width, may_act=mender.may_act(policy))
        if rows.segments.size:
            judge.segments.make_room(int(rows.segments[:count].max()) + 1)
        chunk_rows = max(min(CHUNK_ROWS, CHUNK_SCORES // self.width) // BLOCK_ROWS, 1) * BLOCK_ROWS
        changes, start = [], 0
        while start < count:
            chunk = self._chunk(rows, slice(start, min(start + chunk_rows, count)))
            done, version, reference = 0, self.current, mender.reference
            while done < len(chunk.outcomes) and self.current is version and mender.reference is reference:
                first, (done, news) = done, judge.run(done, chunk)
                seen = slice(first, done)
                mender.history.append(
                    chunk.logits[seen], chunk.outcomes[seen], chunk.weights[seen], chunk.predicted_at[seen]
                )
                if news:
                    self._decide(float(rows.settled_at[start + done - 1]), policy)
            start += done
            if self.current is not version:
                changes.append((start - 1, self.current.version))
        return changes

    def _chunk(self, rows: Settled, part: slice) -> Chunk:
        logits, outcomes = rows.logits[part].clip(-LOGIT_LIMIT, LOGIT_LIMIT), rows.outcomes[part]
        # Late rows from before this map may be of a past regime, or be the slow outcomes of this one.
        is_doubtful = (rows.timing[part] == LATE) & (rows.predicted_at[part] < self.current.at)
        outcomes = np.where(is_doubtful, MISSING, outcomes)
        served = self.current.calibrator.apply_logits(logits)
        reference = self.mender.reference
        judged = served if reference is None else reference.calibrator.apply_logits(logits)
        gains = weights = np.empty(len(outcomes))
        if self.mender.judge.step["probation_information"] > 0:
            gains = row_gains(served, self.versions[-2].calibrator.apply_logits(logits), outcomes)
        return Chunk(
            logits.reshape(-1, self.width),
            served.reshape(-1, self.width),
            judged.reshape(-1, self.width),
            gains,
            outcomes,
            rows.weights[part],
            rows.predicted_at[part],
            rows.segments[part],
            rows.timing[part],
            weights,
        )

    def _decide(self, at: float, policy: WatchPolicy) -> None:
        mender, judge = self.mender, self.mender.judge
        if self.log.follow_drift(judge, at):
            if judge.alarmed:
                judge.segments.forget()
                mender.on_change(judge.overall.finding(0).row, policy)
            else:
                mender.on_clear()
        self.log.follow_segments(judge, at)
        if self.log.follow_ranking(judge, at) and judge.alarmed:
            mender.on_change(int(judge.ranking["run_row"]), policy)
        mender.decide(at, policy)
