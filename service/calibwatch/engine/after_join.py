"""What one model version does with its share of a join.

The watch goes first: its refits say which map served each new prediction, and the windows need that.
"""

import numpy as np

from calib_core.arrays import Ints, Records
from calibwatch.engine.early_warning import EarlyWarning
from calibwatch.engine.join.layout import BASE_SERVED, CHANGE, POSITION_UNKNOWN, UNKNOWN_VERSION
from calibwatch.engine.join.ledger import Joined, Ledger
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.labels.queue import Released
from calibwatch.engine.model_version import ModelVersion, logits_of, rows_at_once
from calibwatch.settings import ModelSettings


def judge_and_count(
    model_version: ModelVersion,
    joined: Joined,
    ledger: Ledger,
    early: EarlyWarning,
    settings: ModelSettings,
    versions: Ints,
) -> None:
    """Fills in ``versions`` for the events that are its new predictions."""
    rows, before = ledger.columns.rows, model_version.watch.current.version
    released = model_version.queue.release(joined, ledger)
    judged = released.columns(ledger) if len(released.queued) or len(released.ends) else None
    released.overtake_before(early.burst_to(model_version))
    settings = early.settings_for(model_version, settings)
    promotions = model_version.judge(released, judged, settings) if judged else []

    new = (joined.placed >= 0).nonzero()[0]
    if len(new) and len(ledger.head.progress) > 1:
        new = new[rows["model_version"][joined.placed[new]] == model_version.number]
    if len(new):
        places = joined.placed[new]
        stamps = model_version.stamp(rows["version"][places], new, before, promotions)
        rows["version"][places] = versions[new] = stamps
        if unknown := np.count_nonzero(stamps == UNKNOWN_VERSION):
            ledger.counts.unknown_versions += int(unknown)
    _watch_scores(model_version, joined, new, released, judged, ledger)
    if settings.thresholds:
        events, later = zip(*promotions, strict=True) if promotions else ((), ())
        by_version = np.split(new, new.searchsorted(events, "right"))
        for version, own in zip((before, *later), by_version, strict=True):
            model_version.note_flips(version, settings)
            model_version.note_traffic(ledger, joined.placed[own], version)
    else:
        model_version.head.traffic = None

    shown = _withhold(joined.shown, released.withheld, ledger) if len(released.withheld) else joined.shown
    _show(model_version, shown, released, ledger, settings)
    model_version.queue.keep(released, ledger)


def _watch_scores(
    model_version: ModelVersion,
    joined: Joined,
    new: Ints,
    released: Released,
    judged: Remembered | None,
    ledger: Ledger,
) -> None:
    """Pairs that came joined may have been sorted, so their scores are taken as they are released."""
    if len(new) and np.count_nonzero(is_prompt := joined.settled["is_prompt"]):
        is_alone = np.ones(len(joined.placed), bool)
        is_alone[joined.settled["event"][is_prompt]] = False
        new = new[is_alone[new]]
    parts = [ledger.columns.take(joined.placed[new])] if len(new) else []
    prompt = released.queued["is_prompt"].nonzero()[0]
    if judged and len(prompt):
        parts.append(judged if len(prompt) == len(judged.rows) else judged.take(prompt))
    if len(parts) == 2:
        order = np.argsort(np.append(new, released.timed["event"][prompt]), kind="stable")
        parts = [Remembered.joined(parts).take(order)]
    for rows in parts:
        logits = logits_of(rows.values, rows.rows["flags"])
        model_version.scores.observe(logits, rows.rows["time"], rows.weights if len(rows.weights) else 1.0)


def _withhold(shown: Records, withheld: Records, ledger: Ledger) -> Records:
    """These pairs enter the windows from the reorder buffer. A correction finds them by time alone."""
    rows, places = ledger.columns.rows, withheld["row"]
    rows["pair_lag"][places] = np.maximum(rows["pair_lag"][places], withheld["pair_lag"])
    rows["marks"][places] |= POSITION_UNKNOWN
    kept: Records = shown[~(shown["is_new"] & np.isin(shown["row"], places))]
    return kept


def _show(
    model_version: ModelVersion, shown: Records, released: Released, ledger: Ledger, settings: ModelSettings
) -> None:
    """Pairs take their positions by the events at which they enter, from the join or from the buffer."""
    due = released.queued["is_withheld"].nonzero()[0]
    if not len(shown) and not len(due):
        return
    new = shown["is_new"].nonzero()[0]
    first = model_version.head.shown
    model_version.head.shown += len(new) + len(due)
    positions = np.arange(first, model_version.head.shown).astype(np.uint32)
    if len(due):
        order = np.argsort(np.append(shown["event"][new], released.timed["event"][due]), kind="stable")
        positions[order] = positions.copy()
        copies, changes = released.columns(ledger).take(due), np.zeros(len(due), CHANGE)
        changes["outcome"], changes["sign"] = released.queued["outcome"][due], 1
        copies.rows["position"] = positions[len(new) :]
        copies.rows["marks"] &= BASE_SERVED
        _count(model_version, copies, changes, ledger, settings)
    ledger.columns.rows["position"][shown["row"][new]] = positions[: len(new)]
    step = rows_at_once(ledger.width)
    for changes in (shown[start : start + step] for start in range(0, len(shown), step)):
        _count(model_version, ledger.columns.take(changes["row"]), changes, ledger, settings)


def _count(
    model_version: ModelVersion, rows: Remembered, changes: Records, ledger: Ledger, settings: ModelSettings
) -> None:
    if unknown := model_version.count(rows, changes, int(ledger.clock.now), settings):
        ledger.counts.unknown_versions += unknown
