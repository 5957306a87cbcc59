"""How a model's labels stand, and if drift cannot be judged yet, why not."""

from typing import Any, NamedTuple

from calibwatch.engine.join import layout
from calibwatch.engine.labels.settle import FULL_DEBT
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.settings import ModelSettings
from calibwatch.views.plain import View

LABELS_HELD_TO_SAY_SO = 1000
SHORTEST_STALL_SECONDS = 3600
_SAY_HOW_LABELS_GO_MISSING = (
    "If only positives are reported, set missing_means_negative; "
    "if whether and when a label comes does not depend on the outcome, set labels_are_unbiased."
)


class Waiting(NamedTuple):
    cause: str
    reason: str
    setting: str | None = None


NO_LABELS = Waiting("no_labels", "No prediction has its outcome yet.")
_LABELS_MISSING = Waiting(
    "labels_missing",
    f"Too many labels never came to refit safely. {_SAY_HOW_LABELS_GO_MISSING}",
    "missing_means_negative or labels_are_unbiased",
)
_BLOCKED = {
    layout.BY_MISSING_LABEL: _LABELS_MISSING._replace(
        cause="labels_pending",
        reason="Earlier predictions still lack labels, so those in hand may be biased. "
        + _SAY_HOW_LABELS_GO_MISSING,
    ),
    layout.BY_MATURITY: Waiting(
        "labels_maturing",
        "Labels may still be corrected; they are judged once they have matured.",
        "maturity",
    ),
    layout.BY_ONE_CLASS: Waiting(
        "one_class",
        "Every label so far is of one class. If only positives are reported, set missing_means_negative; "
        "if these are placeholders that get corrected, set maturity.",
        "missing_means_negative or maturity",
    ),
}
_AWAITING_HORIZON = Waiting(
    "labels_pending", "A prediction without a label counts as negative only at the horizon.", "horizon"
)
_FEED_WAS_DOWN = Waiting(
    "labels_missing", "Labels stopped for a while, so a missing one from that time is not taken as negative."
)
_BACKFILL = Waiting(
    "backfill",
    "The latest pairs are dated well before the model's other traffic; more recent ones are awaited.",
)
_OVERTAKEN = Waiting("overtaken", "The labels in hand are of predictions from before this map was chosen.")
_STALLED = Waiting("labels_stalled", "Predictions go on, but labels have stopped for far longer than usual.")


def waiting_for(
    model: MonitoredModel, model_version: ModelVersion, settings: ModelSettings, now: float
) -> Waiting | None:
    progress, status = model.ledger.head.progress[model_version.number], model_version.watch.status()
    if status.after_backfill or progress["old_debt"] == FULL_DEBT:
        return _BACKFILL
    if status.missing_labels_matter:
        return _FEED_WAS_DOWN if settings.missing_means_negative else _LABELS_MISSING
    if status.overtaken:
        return _OVERTAKEN
    if not progress["pairs"]:
        return no_labels(model)
    if labels_stalled(model, progress, now):
        return _STALLED
    if not progress["blocked_by"] or progress["labels_held"] < min(status.judged, LABELS_HELD_TO_SAY_SO):
        return _BLOCKED[layout.BY_ONE_CLASS] if status.one_class or not model.ledger.state["varied"] else None
    if settings.missing_means_negative and progress["blocked_by"] != layout.BY_MATURITY:
        return _AWAITING_HORIZON
    return _BLOCKED[progress["blocked_by"]]


def no_labels(model: MonitoredModel) -> Waiting:
    outcomes = int(model.ledger.state["outcomes"])
    if not outcomes or model.ledger.head.progress["pairs"].any():
        return NO_LABELS
    unmatched = f"{outcomes:,} outcome{'s' * (outcomes > 1)} found no prediction"
    return NO_LABELS._replace(
        reason=f"{NO_LABELS.reason} {unmatched}: check that both give the same model and ids."
    )


def label_coverage(progress: Any) -> float | None:
    expected = progress["pairs"] + progress["waiting"] + progress["lost"]
    return float(progress["pairs"] / expected) if expected else None


def labels_stalled(model: MonitoredModel, progress: Any, now: float) -> bool:
    """Predictions wait, and labels have been silent three times as long as they lately ever were."""
    state = model.ledger.state
    if not (state["outcomes"] and state["is_silent"] and progress["waiting"]):
        return False
    return bool(now - state["last_outcome_at"] > max(SHORTEST_STALL_SECONDS, 3 * state["longest_gap"]))


def label_view(model: MonitoredModel, model_version: ModelVersion) -> View:
    progress, status = model.ledger.head.progress[model_version.number], model_version.watch.status()
    provisional = bool(progress["unsettled"] or status.missing_labels_matter)
    return {"label_coverage": label_coverage(progress), "provisional": provisional}
