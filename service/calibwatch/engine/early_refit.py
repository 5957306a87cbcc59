"""What one look of the early warning does to a model version: it warns, withdraws the warning, or refits."""

import math
from itertools import pairwise

import msgspec

from calib_core.nowcast import Criteria, Finding, Nowcast
from calib_core.watch import Incident, Version, Watch
from calibwatch.engine.join.ledger import Ledger
from calibwatch.engine.labels.status import label_status
from calibwatch.engine.model_version import ModelVersion, watch_policy
from calibwatch.settings import ModelSettings

# The tolerance allows for up to this share of positives lost to the horizon. More would hide a real drift.
MOST_PAST_HORIZON = 0.3
# With no more labels lacking than this, a prediction without a positive is taken to be a 0 so far. More lets
# lossier feeds be refitted early, with more bias if what they lose is positives.
UNLABELLED_SHARE = 0.05
# The drift test cannot know clusters from drift until it has had this share of a horizon, but the unsettled
# cohorts show them. Meanwhile it tolerates this many of their swings. More of either delays a first refit.
FIRST_SHARE, SWINGS_TOLERATED = 1 / 4, 2


class Outlook(msgspec.Struct):
    """One model version's. Predictions before ``since`` are settled, or a later map has overtaken them."""

    nowcast: Nowcast | None = None
    since: float = -math.inf
    settled_to: float = -math.inf
    version: int = 0
    has_proposed: bool = False
    swing: float = 0.0
    """From one cohort to the next, while the drift test is too young to know it and nothing looks wrong."""
    burst_to: float = -math.inf
    """The end of the latest burst of positives that later cohorts show to be over."""


def for_drift_test(outlook: Outlook | None, settings: ModelSettings) -> ModelSettings:
    """With a tolerance that covers what the cohorts show to be no fault of the map."""
    if not (outlook and outlook.nowcast and outlook.nowcast.cohorts.suits(settings.horizon)):
        return settings
    more = _lost_to_horizon(outlook.nowcast) + SWINGS_TOLERATED * outlook.swing
    return settings.model_copy(update={"tolerance": settings.tolerance + more}) if more else settings


def _lost_to_horizon(nowcast: Nowcast) -> float:
    return -math.log1p(-min(nowcast.past_horizon, MOST_PAST_HORIZON))


def _silence_is_negative(ledger: Ledger, model_version: ModelVersion, settings: ModelSettings) -> bool:
    labels = label_status(ledger, model_version.queue, model_version.number, ledger.clock.now)
    return settings.missing_means_negative or labels.waiting <= UNLABELLED_SHARE * labels.unsettled


def look(
    outlook: Outlook,
    nowcast: Nowcast,
    model_version: ModelVersion,
    ledger: Ledger,
    threshold: float,
    now: float,
    settings: ModelSettings,
) -> None:
    watch, side = model_version.watch, nowcast.side
    criteria = Criteria(
        settings.tolerance + _lost_to_horizon(nowcast),
        threshold,
        _silence_is_negative(ledger, model_version, settings),
        map_is_new=watch.current.at > nowcast.cohorts.first_at,
    )
    _prepare_drift_test(outlook, nowcast, model_version, settings)
    _follow_versions(outlook, model_version, settings)
    finding = nowcast.look(watch.current.calibrator, max(outlook.since, outlook.settled_to), criteria)
    if not side or nowcast.side != side:
        if side and finding and finding.verdict == "speed":
            watch.warn(_warning(finding, now))
        watch.end_warning(now)
        if side:
            watch.drop_early_proposal(now)
        outlook.has_proposed = False
    if finding and finding.verdict != "speed":
        _act_on(finding, outlook, model_version, ledger, now, settings)


def _prepare_drift_test(
    outlook: Outlook, nowcast: Nowcast, model_version: ModelVersion, settings: ModelSettings
) -> None:
    """It reads the oldest cohorts next, and knows nothing of the later ones."""
    calibrator, incidents = model_version.watch.current.calibrator, model_version.watch.incidents
    is_young = outlook.settled_to - model_version.head.created_at < FIRST_SHARE * settings.horizon
    is_suspect = nowcast.side or any(each.kind == "drift" for each in incidents)
    outlook.swing = nowcast.swing(calibrator) if is_young and not is_suspect else 0.0
    outlook.burst_to = max(outlook.burst_to, nowcast.end_of_burst(calibrator, outlook.settled_to))


def _act_on(
    finding: Finding,
    outlook: Outlook,
    model_version: ModelVersion,
    ledger: Ledger,
    now: float,
    settings: ModelSettings,
) -> None:
    watch, warning = model_version.watch, _warning(finding, now)
    if _is_settled_drift(watch, warning):
        end_warning(outlook, model_version, now)
        return
    watch.warn(warning)
    if finding.verdict == "refit" and not outlook.has_proposed:
        before = watch.current
        _refit(watch, finding, now, settings)
        outlook.has_proposed = watch.status().awaiting_approval is not None
        if watch.current is not before:
            model_version.note_chosen_map(ledger)
            end_warning(outlook, model_version, now)


def _refit(watch: Watch, finding: Finding, now: float, settings: ModelSettings) -> None:
    change = finding.change
    fitted_on = {"from": finding.since, "to": now, "positives": round(change.seen), "unsettled": True}
    evidence = {"expected_positives": round(change.expected, 1), "speed": round(finding.speed, 2)}
    evidence |= {"logit_error": round(finding.shift, 3), "nats": round(finding.evidence, 1)}
    reason = f"{_count(finding)}, which no change in the speed of reports explains"
    watch.shift_level(finding.shift, now, reason, fitted_on, evidence, watch_policy(settings))


def is_early_refit(version: Version) -> bool:
    return bool(version.fitted_on and version.fitted_on.get("unsettled"))


def _is_settled_drift(watch: Watch, warning: Incident) -> bool:
    """Whether the drift test already says the same, and so answers for the map."""
    standing = watch.alarms.incidents.standing("drift")
    return not is_early_refit(watch.current) and any(each.direction == warning.direction for each in standing)


def end_warning(outlook: Outlook, model_version: ModelVersion, now: float) -> None:
    model_version.watch.end_warning(now)
    outlook.has_proposed = False
    if outlook.nowcast:
        outlook.nowcast.side = 0


def _follow_versions(outlook: Outlook, model_version: ModelVersion, settings: ModelSettings) -> None:
    """An early refit answers for the cohorts it rests on; any other large move, only for those after it.

    An operator may know of a later change, and the drift test is quicker to take back its own mistakes.
    """
    watch = model_version.watch
    for old, new in pairwise(watch.versions[-1 - (watch.current.version - outlook.version) :]):
        if new.fitted_on and is_early_refit(new):
            outlook.since = float(new.fitted_on["from"])
        elif model_version.scores.logit_gap(old.calibrator, new.calibrator) > 2 * settings.tolerance:
            outlook.since = float(new.at)
    outlook.version = watch.current.version


def _count(finding: Finding) -> str:
    ratio = finding.change.seen / finding.change.expected
    return f"recent predictions have {ratio:.0%} of the positives due by their age"


def _warning(finding: Finding, now: float) -> Incident:
    change = finding.change
    word, pace = ("low", "sooner") if change.side > 0 else ("high", "later")
    reason = f"{_count(finding)}; either the map is too {word}, or reports now come {pace}"
    size = {"logit_error": round(change.shift, 3), "ratio": round(change.seen / change.expected, 3)}
    if finding.verdict == "speed":
        reason = f"{_count(finding)}; withdrawn, since reports now take {1 / finding.speed:.1f} times as long"
        size = {"ratio": size["ratio"], "speed": round(finding.speed, 2)}
    return Incident("early_warning", now, finding.since, reason, f"too_{word}", size)
