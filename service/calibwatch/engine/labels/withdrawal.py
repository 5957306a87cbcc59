"""Takes back the alarms and refits that rested on labels which turned out wrong or incomplete."""

from calib_core.calibrators import Calibrator
from calib_core.watch import ScoreWatch, Watch, WatchPolicy
from calibwatch.engine.join.ledger import Ledger
from calibwatch.engine.labels.deliveries import End


def withdraw_for_corrections(watch: Watch, scores: ScoreWatch, ledger: Ledger, policy: WatchPolicy) -> None:
    """Not a refit that went the way the corrections go: they only bear it out."""
    corrections, clock = ledger.corrections, ledger.clock
    since, net = float(corrections.too_late_since), float(corrections.net_too_late)
    earlier = [version for version in watch.versions if version.at < since] or watch.versions[:1]
    moved = _share_of_others(scores, watch.current.calibrator) - _share_of_others(
        scores, earlier[-1].calibrator
    )
    if moved * net <= 0 and (_acted_since(watch, since) or not watch.status().alarm):
        reason = (
            f"withdrawn: labels that it rested on are being corrected, {abs(round(net)):,} so far "
            f"{'from' if net > 0 else 'to'} class 0. Set maturity to the time that corrections take"
        )
        watch.withdraw(since, float(clock.now), reason, policy)


def withdraw_for_lag(watch: Watch, end: End, policy: WatchPolicy) -> None:
    since = float(end.at - end.wait)
    if _acted_since(watch, since):
        reason = "withdrawn: pairs of one outcome come later than the others, and it was made without them"
        watch.withdraw(since, float(int(end.at)), reason, policy)


def _acted_since(watch: Watch, since: float) -> bool:
    has_refitted = watch.current.source == "refit" and watch.current.at >= since
    return has_refitted or any(each.at >= since and each.cleared_at is None for each in watch.incidents)


def _share_of_others(scores: ScoreWatch, calibrator: Calibrator) -> float:
    """The mean probability that the latest predictions would be served for a class other than 0."""
    if not len(scores.recent):
        return 0.0
    served = calibrator.apply_logits(scores.recent)
    return float(served.mean() if served.ndim == 1 else 1 - served[:, 0].mean())
