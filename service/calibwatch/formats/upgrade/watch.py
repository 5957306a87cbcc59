"""Upgrades a model version's watch.

Versions, decisions, incidents, kept rows and the drift test's evidence carry over. The candidate maps and the
present error begin afresh from the current map, as they do when an operator registers one.
"""

import numpy as np

from calib_core.arrays import Records, first
from calib_core.watch import Incident, Settled, Watch
from calib_core.watch.blocks import Clock
from calib_core.watch.detect.budget import Budget
from calib_core.watch.detect.detector import Detector
from calib_core.watch.detect.dispersion import Clusters
from calib_core.watch.detect.incidents import Incidents
from calib_core.watch.detect.segments import Traffic
from calib_core.watch.outcomes import CertainMisses, Runs
from calib_core.watch.records import Candidate
from calib_core.watch.refit.history import History
from calib_core.watch.refit.proposals import propose
from calib_core.watch.refit.registry import Registry
from calib_core.watch.scan import Scanner
from calibwatch.formats.convert import carried, carried_records, converter
from calibwatch.formats.v1 import watch as v1
from calibwatch.formats.v2 import watch as v2


def upgrade_watch(old: v1.Watch) -> v2.Watch:
    mender, step, rows = old.mender, old.mender.judge.steps[0], len(old.waiting.outcomes)
    watch = Watch.start(old.width, 0.0)
    watch.state, watch.judged = _scanner(mender.judge, watch.state), old.judged
    watch.history = converter(v1.History, History)(mender.history)
    flags = {"ends_delivery": np.ones(rows, bool), "may_be_biased": np.zeros(rows, bool)}
    waiting = carried(old.waiting, v2.Settled, known_at=old.waiting.predicted_at, **flags)
    watch.waiting = converter(v2.Settled, Settled)(waiting)

    refitter, counts = (
        watch.refitter,
        {name: getattr(mender, name) for name in ("promotions", "rejections", "rollbacks")},
    )
    registry = refitter.registry = converter(v2.Registry, Registry)(
        carried(mender.registry, v2.Registry, awaiting=None, declined=None, undecided=0, **counts)
    )
    if waits := mender.registry.awaiting:
        candidate = Candidate(waits.calibrator, waits.fitted_on, waits.evidence)
        at = max(each.at for each in (registry.current, *registry.decisions))
        registry.awaiting = propose(
            candidate, registry.current, watch.history, mender.changed_row, at, "drift"
        )
        registry.undecided, refitter.reviewed_row = 1, watch.history.rows
    refitter.shape, refitter.rivals.base = registry.current.calibrator, registry.base()
    refitter.rivals.note_version(registry.current, -np.inf)
    if registry.current.source == "registered" and step["probation_information"] > 0:
        refitter.rivals.previous = registry.versions[-2]
        refitter.trial_until = float(step["information"] + step["probation_information"])

    alarms, incidents = watch.alarms, [converter(v1.Incident, Incident)(each) for each in old.log.all]
    alarms.incidents, alarms.changed_row = (
        Incidents(incidents, old.log.opened, old.log.cleared_rows),
        mender.changed_row,
    )
    if mender.judge.overall.groups[0]["alarmed"]:
        was_refitted = step["refitted_row"] > mender.changed_row
        alarms.course.enter("confirming" if was_refitted else "drifting", float(step["information"]))
        alarms.course.alarmed_at = mender.alarmed_at_information
    stored: v2.Watch = converter(Watch, v2.Watch)(watch)
    return stored


def upgrade_score_watch(old: v1.ScoreWatch) -> v2.ScoreWatch:
    return carried(old, v2.ScoreWatch)


def _scanner(old: v1.Judge, new: Scanner) -> Scanner:
    step, test = old.steps[0], new.test
    clock, budget, traffic = first(new.clock, Clock), first(test.budget, Budget), first(test.traffic, Traffic)
    clock.row, clock.at, clock.latest_at, clock.information = step[
        ["row", "at", "latest_at", "information"]
    ].item()
    budget.seconds_a_row, budget.a_row = step["seconds_a_row"], step["budget_a_row"]
    traffic.has_segments, traffic.flagged_share = step["has_segments"], step["flagged_share"]
    first(test.clusters, Clusters).dispersion = step["dispersion"]
    runs, misses = first(new.runs, Runs), first(new.misses, CertainMisses)
    runs.outcome, runs.has_varied = step["last_outcome"], step["varied_row"] > 0
    misses.logits[:], misses.repeats, misses.recur = (
        step["missed_logits"],
        step["certain_misses"],
        step["certainty_fails"],
    )
    test = test._replace(
        spread=_like(old.spreads, test.spread),
        stretches=_like(old.stretches, test.stretches, skipped=0),
        overall=_detector(old.overall, test.overall),
        segments=_detector(old.segments, test.segments),
    )
    ranking = _like(old.rankings, new.ranking, is_lost=old.rankings["lost"])
    return new._replace(
        typical_weights=_like(old.typical_weights, new.typical_weights), ranking=ranking, test=test
    )


def _detector(old: v1.Detector, new: Detector) -> Detector:
    fresh = dict.fromkeys(("calm_row", "stepped_row", "mean_served", "mass"), 0)
    groups = _like(old.groups, new.groups, is_alarmed=old.groups["alarmed"], **fresh)
    return Detector(old.prior, groups, old.sums, _like(old.bets, new.bets))


def _like(old: Records, new: Records, **fields: object) -> Records:
    return carried_records(old, new.dtype, **fields)
