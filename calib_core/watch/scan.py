"""The compiled loop: one block of rows after another, until there is something to decide."""

from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of
from calib_core.compiled import compiled_in_place
from calib_core.watch.blocks import BLOCK_ROWS, Clock, Rows
from calib_core.watch.detect import recent
from calib_core.watch.detect.budget import LEAD_SHARE, Budget, update_budget
from calib_core.watch.detect.detector import Group
from calib_core.watch.detect.directions import TERMS, UP, binary_terms, class_terms
from calib_core.watch.detect.dispersion import Clusters
from calib_core.watch.detect.drift import REST, DriftTest, judge_block
from calib_core.watch.detect.ranking import WANDERING_DISPERSION, Ranking, update_ranking
from calib_core.watch.detect.recent import Recent
from calib_core.watch.detect.segments import note_served, set_aside
from calib_core.watch.outcomes import CertainMisses, Runs, note_certain_misses, note_runs
from calib_core.watch.records import OVERTAKEN
from calib_core.watch.refit.candidates import MIXTURE, Scratch
from calib_core.watch.refit.gate import Permission
from calib_core.watch.refit.shadow import Conditions, Shadow, change_is_due, follow_block, note_deliveries
from calib_core.watch.refit.swings import Dispersions
from calib_core.watch.weights import TypicalWeight, Weights, effective_weights


class Sample:
    """Whether the latest block was learned from, and what can keep one from it."""

    was_learned: bool
    may_be_biased: bool
    predates_choice: bool


class Scanner(NamedTuple):
    """The loop's state. A single record is an array of length one, so that it can change in place."""

    clock: Records
    sample: Records
    runs: Records
    misses: Records
    typical_weights: Records
    ranking: Records
    test: DriftTest
    recent: Recent
    shadow: Shadow

    @classmethod
    def start(cls, width: int) -> Self:
        clock, sample, runs, misses = (
            np.zeros(1, dtype_of(each)) for each in (Clock, Sample, Runs, CertainMisses)
        )
        typical, ranking = np.zeros(max(width, 2), dtype_of(TypicalWeight)), np.zeros(1, dtype_of(Ranking))
        parts = DriftTest.start(width), Recent.start(), Shadow.start(width)
        return cls(clock, sample, runs, misses, typical, ranking, *parts)


class _Work(NamedTuple):
    """Room for one block, so that the steps allocate nothing."""

    by_row: Floats
    terms: Floats
    room: Floats
    points: Floats


@compiled_in_place
def change_after(state: Scanner, delivered_at: Floats) -> int:
    """If a change of map is due, the first of these rows after which it may be made. Otherwise -1."""
    sample: Sample = state.sample[0]
    permission: Permission = state.shadow.gate.permission[0]
    if sample.was_learned and change_is_due(state.shadow):
        for row in range(len(delivered_at)):
            if delivered_at[row] > -np.inf and delivered_at[row] >= permission.not_before:
                return row
    return -1


def scan(state: Scanner, rows: Rows, first: int, until: int, learned: Floats) -> tuple[int, bool]:
    """Judge whole blocks from ``first`` on. Returns the next row, and whether there is something to decide.

    There is at the stream's row ``until``. ``learned`` receives each row's weight for a batch fit.
    """
    width, directions = rows.logits.shape[1], len(state.test.overall.prior)
    work = _Work(
        np.empty((7, BLOCK_ROWS)),
        np.empty((BLOCK_ROWS, TERMS, directions)),
        np.empty((3, max(BLOCK_ROWS, width))),
        np.empty((3 + MIXTURE, 1 + width)),
    )
    return _scan(state, rows, first, until, learned, work)


@compiled_in_place
def _scan(
    state: Scanner, rows: Rows, first: int, until: int, learned: Floats, work: _Work
) -> tuple[int, bool]:
    by_row, terms, room, points = work
    weights, rest = Weights(by_row[0], by_row[1], by_row[2]), by_row[3]
    scratch = Scratch(points[:3], points[3:], room[0, :MIXTURE], by_row[4], by_row[5], by_row[6])
    clock: Clock = state.clock[0]
    sample: Sample = state.sample[0]
    runs: Runs = state.runs[0]
    misses: CertainMisses = state.misses[0]
    budget: Budget = state.test.budget[0]
    clusters: Clusters = state.test.clusters[0]
    overall: Group = state.test.overall.groups[REST]
    permission: Permission = state.shadow.gate.permission[0]
    swings: Dispersions = state.shadow.candidates.swings.dispersions[0]
    test = state.test
    for start in range(first, len(rows.outcomes), BLOCK_ROWS):
        end, at = start + BLOCK_ROWS, rows.predicted_at[start]
        logits = rows.logits[start:end]
        outcomes = rows.outcomes[start:end]
        segments = rows.segments[start:end]
        served, tested = rows.served[start:end], rows.tested[start:end]
        update_budget(budget, test.limits[0], clock, at)
        clock.at, clock.latest_at = at, max(clock.latest_at, at) if clock.row else at
        effective_weights(state.typical_weights, tested, outcomes, rows.weights[start:end], weights)
        note_runs(runs, served, outcomes, weights.neutral)
        sample.may_be_biased = sample.predates_choice = False
        for i in range(BLOCK_ROWS):
            sample.may_be_biased |= rows.may_be_biased[start + i] or outcomes[i] < 0
            sample.predates_choice |= rows.timing[start + i] == OVERTAKEN
            # An operator may know of a change that older rows cannot show: they can end an alarm, not raise
            # one. And a feed that has shown one outcome only is leaving the others out.
            if (rows.timing[start + i] == OVERTAKEN and not overall.is_alarmed) or not runs.has_varied:
                weights.effective[i] = weights.neutral[i] = 0.0

        recurred = misses.recur
        if logits.shape[1] == 1:
            note_certain_misses(misses, logits, outcomes)
            binary_terms(test.spread[0], logits, tested, outcomes, weights, misses.recur, terms, room)
        else:
            class_terms(test.spread[0], tested, outcomes, weights, terms, room)
        set_aside(test.traffic[0], test.segments.groups, segments, weights.effective, rest)
        note_served(test.segments.groups, segments, served, weights.capped)
        news, information = judge_block(
            test, clock, terms, rest, segments, not sample.may_be_biased, swings.too_brief
        )
        news |= misses.recur and not recurred
        clock.information += information

        divisor = max(test.dispersion[UP, 0], swings.too_brief)
        is_delivered = note_deliveries(state.shadow, rows, start)
        is_fair = information > 0 and not (sample.may_be_biased or sample.predates_choice)
        if is_fair:
            predicted_at = rows.predicted_at[start:end]
            recent.add_block(state.recent, clock, served, outcomes, weights, rest, predicted_at, divisor)
        sample.was_learned = is_fair and not runs.is_stuck
        if sample.was_learned:
            may_raise = overall.is_alarmed or permission.has_drifted
            dispersion = max(test.dispersion[UP, 1], WANDERING_DISPERSION * permission.wanders)
            news |= update_ranking(state.ranking[0], clock, logits, outcomes, dispersion, may_raise)
            for_lead = budget.a_row * LEAD_SHARE * BLOCK_ROWS
            given = Conditions(
                weights.effective,
                weights.neutral,
                rest,
                clusters.dispersion,
                divisor,
                for_lead,
                budget.seconds_a_row,
                misses.recur,
                is_delivered,
            )
            news |= follow_block(state.shadow, clock, rows, start, given, scratch)
        for i in range(BLOCK_ROWS):
            learned[start + i] = weights.effective[i] if sample.was_learned else 0.0
        clock.row += BLOCK_ROWS
        if (
            news
            or clock.row >= until
            or change_after(state, rows.delivered_at[end - 1 : end + BLOCK_ROWS - 1]) >= 0
        ):
            return end, True
    return len(rows.outcomes), False
