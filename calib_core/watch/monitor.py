"""Cuts rows into blocks for the compiled loop, and acts on what it finds."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from calib_core.arrays import Floats, first, record_at
from calib_core.calibrators import Beta, Isotonic
from calib_core.scores import LOGIT_LIMIT
from calib_core.watch.alarms import Alarms
from calib_core.watch.blocks import BLOCK_ROWS, Clock, Rows
from calib_core.watch.detect.budget import Budget, Limits
from calib_core.watch.detect.dispersion import Clusters
from calib_core.watch.numbering import SegmentNumbers
from calib_core.watch.outcomes import CertainMisses, Runs
from calib_core.watch.phases import ALARMED
from calib_core.watch.records import Candidate, Settled, WatchPolicy
from calib_core.watch.refit import batch, shapes
from calib_core.watch.refit.batch import RefusedError
from calib_core.watch.refit.gate import SAME_MAP, Permission
from calib_core.watch.refit.history import History, capacity_rows
from calib_core.watch.refit.leads import CHALLENGER, Lead, Rival
from calib_core.watch.refit.offsets import Round
from calib_core.watch.refit.refitter import Moment, Refitter
from calib_core.watch.scan import Sample, Scanner, change_after, scan

# Scores calibrated in one go. A change of map wastes the rest of them, so after one the chunks begin small.
FEWEST_CHUNK_ROWS, MOST_CHUNK_ROWS, CHUNK_SCORES = 256, 4096, 32_768
# How often the phase and the present error are looked at. More often is slower, and answers sooner.
REVIEW_ROWS, QUIET_REVIEW_ROWS = 512, 8192
_UNNAMED = SegmentNumbers()
_OCCASIONS = {"following": "a further change after a drift", "wandering": "the model wanders"}


class _Times(NamedTuple):
    predicted_until: Floats
    known_until: Floats
    delivered_at: Floats


class Monitor(msgspec.Struct, dict=True):
    """Rows are judged in blocks of a fixed size, so it cannot matter how they arrive.

    ``change_is_due`` says that a change waits for the end of a delivery. The next fit on kept rows is at
    ``fit_row``.
    """

    width: int
    state: Scanner
    alarms: Alarms
    refitter: Refitter
    history: History
    waiting: Settled
    judged: int = 0
    predicted_until: float = -math.inf
    known_until: float = -math.inf
    change_is_due: bool = False
    fit_row: int = 0

    def __post_init__(self) -> None:
        self._obeyed: WatchPolicy | None = None
        self._names = _UNNAMED
        self.news = self.alarms.incidents.news = self.refitter.registry.news
        """Every version, decision and change of an incident, until the caller empties it. Not stored."""

    def observe(
        self, rows: Settled, policy: WatchPolicy, names: SegmentNumbers = _UNNAMED
    ) -> list[tuple[int, int]]:
        """Returns, for each change of the map, the row after which it happened and the new version.

        Offsets need the ``names`` of all the segments that rows have.
        """
        self._names = names
        earlier, joined = len(self.waiting.outcomes), self.waiting.followed_by(rows)
        whole = len(joined.outcomes) // BLOCK_ROWS * BLOCK_ROWS
        changes = self._judge(joined, earlier, whole, policy) if whole or self.change_is_due else []
        self.waiting = joined.copy_from(whole) if whole else joined
        self.judged += int(np.count_nonzero(rows.outcomes >= 0))
        return [(row - earlier, version) for row, version in changes]

    def _judge(self, rows: Settled, earlier: int, whole: int, policy: WatchPolicy) -> list[tuple[int, int]]:
        if policy != self._obeyed:
            self._obey(policy)
        needed = int(rows.segments.max()) + 1 if rows.segments.size else 0
        if needed > len(self.state.test.segments.groups):
            test = self.state.test._replace(segments=self.state.test.segments.with_room(needed))
            self.state = self.state._replace(test=test)
        predicted = np.maximum.accumulate(np.maximum(rows.predicted_at, self.predicted_until))
        known = np.maximum.accumulate(np.maximum(np.maximum(rows.known_at, predicted), self.known_until))
        times = _Times(predicted, known, np.where(rows.ends_delivery, known, -np.inf))
        changes = self._change(rows, times, earlier, BLOCK_ROWS - 1, policy) if self.change_is_due else []
        most = max(min(MOST_CHUNK_ROWS, CHUNK_SCORES // self.width) // BLOCK_ROWS, 1) * BLOCK_ROWS
        start, size = 0, most
        while start < whole:
            chunk, maps = self._chunk(rows, times, slice(start, min(start + size, whole))), self._maps()
            done, learned = 0, np.empty(len(chunk.outcomes))
            while done < len(learned) and self._maps() == maps:
                low, (done, stopped) = done, scan(self.state, chunk, done, self._review_row(), learned)
                self.history.append(
                    chunk.logits[low:done],
                    chunk.outcomes[low:done],
                    learned[low:done] * chunk.thinning[low:done],
                    chunk.predicted_at[low:done],
                )
                self.refitter.segment_maps.follow(chunk, low, done, learned, self._names)
                last = start + done - 1
                if stopped:
                    self._decide(self._moment(rows.settled_at[last], known[last]), policy)
                    changes += self._change(rows, times, last, last + BLOCK_ROWS, policy)
            size = min(2 * size if done == len(learned) else FEWEST_CHUNK_ROWS, most)
            start += done
        if whole:
            self.predicted_until, self.known_until = float(predicted[whole - 1]), float(known[whole - 1])
            self.refitter.rivals.forget_before(self.predicted_until)
        is_quiet = self.alarms.course.phase == "steady" and not self.refitter.rivals.are_scored
        may_be_due = not is_quiet or self.refitter.segment_maps.is_due
        self.change_is_due = may_be_due and change_after(self.state, np.array([np.inf])) == 0
        return changes

    def _maps(self) -> tuple[object, ...]:
        """All that a chunk is computed from."""
        refitter, rivals = self.refitter, self.refitter.rivals
        return (
            refitter.registry.current,
            self.alarms.reference,
            refitter.shape,
            rivals.previous,
            rivals.challenger,
        )

    def _chunk(self, rows: Settled, times: _Times, part: slice) -> Rows:
        refitter, reference = self.refitter, self.alarms.reference
        own, names, current = rows.part(part), self._names, refitter.registry.current.calibrator
        logits = own.logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
        unshifted = current.apply_logits(logits)
        served = tested = names.shifted(unshifted, current.offsets, own.segments)
        if reference:
            before = reference.calibrator
            tested = names.shifted(before.apply_logits(logits), before.offsets, own.segments)
        shaped = np.ascontiguousarray(shapes.shaped(refitter.shape, logits))
        return Rows(
            logits=logits.reshape(-1, self.width),
            served=served.reshape(-1, self.width),
            unshifted=unshifted.reshape(-1, self.width),
            anchored=names.shifted(unshifted, refitter.shape.offsets, own.segments).reshape(-1, self.width),
            thinning=names.thinning(refitter.shape.offsets, own.segments, own.outcomes),
            tested=tested.reshape(-1, self.width),
            shaped=shaped.reshape(-1, self.width),
            outcomes=own.outcomes,
            weights=own.weights,
            predicted_at=own.predicted_at,
            predicted_until=times.predicted_until[part],
            known_until=times.known_until[part],
            delivered_at=times.delivered_at[part.start :],
            segments=own.segments,
            timing=own.timing,
            may_be_biased=own.may_be_biased,
            likelihoods=refitter.rivals.likelihoods(
                refitter.registry, own, names, times.predicted_until[part]
            ),
        )

    def _moment(self, at: float, known_at: float | None = None) -> Moment:
        return Moment(
            float(at),
            float(self.known_until if known_at is None else known_at),
            first(self.state.clock, Clock),
            self.history,
            self.alarms.changed_row,
            max(float(first(self.state.test.clusters, Clusters).dispersion), 1.0),
            float(first(self.state.test.budget, Budget).seconds_a_row),
        )

    def _review_row(self) -> int:
        is_quiet = self.alarms.course.phase == "steady" and not self.refitter.rivals.previous
        is_quiet &= not (
            self.refitter.registry.current.calibrator.offsets or (self._obeyed and self._obeyed.calibrate_by)
        )
        step = QUIET_REVIEW_ROWS if is_quiet else REVIEW_ROWS
        return (self.history.rows // step + 1) * step

    def _obey(self, policy: WatchPolicy) -> None:
        """Tell the compiled loop what is allowed now."""
        refitter, phase, self._obeyed = self.refitter, self.alarms.course.phase, policy
        limits = first(self.state.test.limits, Limits)
        allowed = first(self.state.shadow.gate.permission, Permission)
        limits.tolerance = allowed.tolerance = policy.tolerance
        limits.events_per_false_alarm = policy.events_per_false_alarm
        limits.seconds_per_false_alarm = policy.seconds_per_false_alarm
        may_scale, may_shift = allowed.may_scale, allowed.may_shift = refitter.corrections(policy)
        allowed.offsets_are_due = self._obey_for_segments(policy, may_shift)
        follows = (
            phase == "drifting"
            or (phase == "steady" and allowed.offsets_are_due)
            or (policy.refit == "auto" and phase not in ("steady", "on_trial"))
        )
        allowed.may_change = refitter.may_act(policy)
        allowed.may_follow = follows and not refitter.lost_to_base and (may_scale or may_shift)
        allowed.shape_is_base = refitter.shape == refitter.rivals.base.calibrator
        allowed.is_alarmed = phase in ALARMED and policy.refit == "auto"
        allowed.has_drifted = phase != "steady"
        allowed.version_cost = self.alarms.course.version_cost
        allowed.wanders = phase == "wandering"
        allowed.seconds_between_versions = policy.seconds_between_versions
        allowed.not_before = refitter.changed_at + policy.seconds_between_versions

    def _obey_for_segments(self, policy: WatchPolicy, may_shift: bool) -> bool:
        """Returns whether new offsets are due. Where they need approval, they are offered only for cause."""
        maps, registry = self.refitter.segment_maps, self.refitter.registry
        drifting = self.alarms.incidents.standing("segment")
        dimensions = set(policy.calibrate_by or maps.dimensions)
        if not policy.calibrate_by and self._names.numbers:
            dimensions |= {self._names.name(each.segment or 0).partition(":")[0] for each in drifting}
        maps.choose(sorted(dimensions), self.width)
        if maps.learner:
            own = first(maps.learner.round, Round)
            own.least_moved = SAME_MAP * policy.tolerance if may_shift else math.inf
            own.seconds_between_versions = policy.seconds_between_versions
            own.seconds_to_serve = first(self.state.shadow.gate.permission, Permission).seconds_to_serve
        has_cause = drifting or not (registry.current.calibrator.offsets and policy.calibrate_by)
        return maps.is_due and (
            policy.refit == "auto" or bool(has_cause and not (registry.awaiting or registry.declined))
        )

    def _decide(self, now: Moment, policy: WatchPolicy) -> None:
        refitter, state, alarms = self.refitter, self.state, self.alarms
        before, changed_row = alarms.course.phase, alarms.changed_row
        alarms.follow(
            state,
            now.at,
            refitter.registry.current.calibrator,
            may_refit=policy.refit == "auto" and refitter.may_act(policy),
        )
        if before in ALARMED and alarms.course.phase not in ALARMED:
            refitter.drop_proposal(state.shadow, now.at, "the drift that it answered has gone")
        refitter.review_proposal(state.shadow, now)
        refitter.review_offsets(state.shadow, now, self._names, policy)
        refitter.end_trial(state.shadow, now.clock.information)
        earned = first(state.shadow.lead, Lead).earned / first(state.test.clusters, Clusters).dispersion
        if earned >= batch.HELD_OUT_LEAD or alarms.course.phase in {"steady", "drifting"} - {before}:
            refitter.lost_to_base = False
        if (misses := first(state.misses, CertainMisses)).recur:
            refitter.bound_certain_scores(self.history, np.array(misses.logits), state.shadow, policy)
        allowed = first(state.shadow.gate.permission, Permission)
        allowed.seconds_to_serve = policy.seconds_to_serve(age=now.clock.row * now.seconds_a_row)
        self._obey(policy)
        if alarms.changed_row != changed_row:
            self.fit_row = 0
        if now.clock.row >= self.fit_row and refitter.may_act(policy):
            self._nominate(now, policy)

    def _change(
        self, rows: Settled, times: _Times, low: int, high: int, policy: WatchPolicy
    ) -> list[tuple[int, int]]:
        """Change the map, if that is due, at the first of these rows that ends a delivery."""
        if (found := change_after(self.state, times.delivered_at[low:high])) < 0:
            return []
        row, replaced = low + found, self.refitter.registry.current
        now = self._moment(rows.settled_at[row], times.known_until[row])
        occasion = _OCCASIONS.get(self.alarms.course.phase, "drift")
        match self.refitter.change(self.state.shadow, now, self._names, policy, occasion):
            case "offsets":
                self.alarms.note_offsets(self.state)
            case "refit":
                self.alarms.note_refit(self.state, replaced)
            case "rollback":
                self.alarms.note_choice(self.state)
        self._obey(policy)
        current = self.refitter.registry.current
        return [] if current is replaced else [(row, current.version)]

    def _nominate(self, now: Moment, policy: WatchPolicy) -> None:
        """Fit the shapes that no correction gives, each time that the rows since the change have doubled."""
        refitter, state, capacity = self.refitter, self.state, capacity_rows(self.width)
        phase, age = self.alarms.course.phase, int(now.clock.row) - self.alarms.changed_row
        is_sharpening = phase == "following" and age < 2 * capacity
        if first(state.sample, Sample).predates_choice or not (
            phase in ("drifting", "confirming") or is_sharpening
        ):
            return
        self.fit_row = int(now.clock.row) + min(age, 8 * capacity)
        standing, record = refitter.rivals.challenger, record_at(state.shadow.rivals, CHALLENGER, Rival)
        if refitter.lost_to_base or (
            standing and (record.nats > batch.HELD_OUT_LEAD or record.rows < REVIEW_ROWS)
        ):
            return
        methods = self._methods(policy)
        if any(refitter.corrections(policy)):
            methods = tuple(
                each for each in methods if each not in ("temperature", "platt", batch.CORRECTION)
            )
        try:
            self._require_fair_sample()
            if methods:
                refitter.nominate(self._best_fit(methods), state.shadow, now)
            elif self.alarms.is_unmended(state):
                raise RefusedError("no map of the allowed methods does clearly better than the current one")
        except RefusedError as refusal:
            if (
                phase in ALARMED
                and not (refitter.registry.awaiting or refitter.registry.declined)
                and (phase == "drifting" or self.alarms.is_unmended(state))
            ):
                refitter.registry.reject(now.at, str(refusal), refusal.evidence)

    def _methods(self, policy: WatchPolicy) -> tuple[str, ...]:
        """By default a map may keep its own method, and certain scores that miss get isotonic."""
        methods, current = policy.methods_for(self.width), self.refitter.registry.current.calibrator
        if "platt" in methods and isinstance(current, Beta | Isotonic):
            place = methods.index("platt") + 1
            methods = (*methods[:place], batch.CORRECTION, *methods[place:])
        if not policy.methods:
            methods += ("isotonic",) * bool(first(self.state.misses, CertainMisses).recur)
            methods += ("matrix",) * (current.method == "matrix")
        return methods

    def _require_fair_sample(self) -> None:
        if first(self.state.sample, Sample).may_be_biased:
            raise RefusedError("too many labels are missing for the labelled rows to be a fair sample")
        if first(self.state.runs, Runs).is_stuck:
            raise RefusedError(batch.ONE_OUTCOME)

    def _best_fit(self, methods: tuple[str, ...]) -> Candidate:
        """Reads the rows since the change, or all that are kept if there was none."""
        kept, current = self.history.since(self.alarms.changed_row), self.refitter.registry.current.calibrator
        dispersion = first(self.state.test.clusters, Clusters).dispersion
        recur = first(self.state.misses, CertainMisses).recur
        return batch.best_fit(kept, current, methods, float(dispersion), outliers_count=bool(recur))
