"""How a model's labels stand, and if drift cannot be judged yet, why not."""

from typing import NamedTuple

from calibwatch.engine.labels.status import LabelStatus
from calibwatch.engine.model import MonitoredModel
from calibwatch.settings import ModelSettings
from calibwatch.views.plain import View, rfc3339

LABELS_HELD_TO_SAY_SO = 1000  # fewer would call a model with a few slow labels waiting
PAIRS_BEFORE_ADVICE = 50  # fewer are somebody's first try, and show nothing about the feed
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
    "missing_label": _LABELS_MISSING._replace(
        cause="labels_pending",
        reason="Earlier predictions still lack labels, so those in hand may be biased. "
        + _SAY_HOW_LABELS_GO_MISSING,
    ),
    "maturity": Waiting(
        "labels_maturing",
        "Labels may still be corrected; they are judged once they have matured.",
        "maturity",
    ),
    "one_class": Waiting(
        "one_class",
        "Every label so far is of one class. If only positives are reported, set missing_means_negative; "
        "if these are placeholders that get corrected, set maturity.",
        "missing_means_negative or maturity",
    ),
}
_OUT_OF_TURN = Waiting(
    "labels_pending",
    "Predictions that were received earlier still lack labels, and those in hand wait for them. "
    "If whether and when a label comes does not depend on the outcome, set labels_are_unbiased.",
    "labels_are_unbiased",
)
_UNMATCHED = Waiting("labels_pending", "Earlier predictions still lack labels.")
_AWAITING_HORIZON = Waiting(
    "labels_pending", "A prediction without a label counts as negative only at the horizon.", "horizon"
)
_FEED_WAS_DOWN = Waiting(
    "labels_missing", "Labels stopped for a while, so a missing one from that time is not taken as negative."
)
_CHECKING = Waiting("labels_pending", "More labels must show whether those missing still are so at random.")
_BACKFILL = Waiting(
    "backfill",
    "The latest pairs are dated well before the model's other traffic; more recent ones are awaited.",
)
_OVERTAKEN = Waiting("overtaken", "The labels in hand are of predictions from before this map was chosen.")
_ONLY_EARLY = Waiting(
    "overtaken", f"{_OVERTAKEN.reason} Until later ones settle, the early warning watches it."
)
_STALLED = Waiting("labels_stalled", "Predictions go on, but labels have stopped for far longer than usual.")
_DELIVERY = Waiting("delivery", "A delivery of labels is still coming in; it is judged when it is whole.")
_LAG = Waiting("labels_pending", "Pairs of one outcome come later than the others, which wait for them.")


def waiting_for(
    model: MonitoredModel, labels: LabelStatus, judged: int, settings: ModelSettings
) -> Waiting | None:
    if labels.is_backfilling:
        return _BACKFILL
    if labels.missing_labels_matter:
        if settings.missing_means_negative:
            return _FEED_WAS_DOWN
        return _CHECKING if labels.missing_labels_may_be_random else _LABELS_MISSING
    if labels.is_overtaken:
        return _ONLY_EARLY if model.early.is_running() else _OVERTAKEN
    if not labels.pairs:
        return no_labels(model)
    if labels.is_one_class and labels.pairs + labels.waiting < PAIRS_BEFORE_ADVICE and not labels.is_stalled:
        return Waiting("one_class", "The few labels so far are all of one class; more are needed.")
    if labels.is_stalled:
        return _STALLED
    if labels.blocked_by and labels.labels_held >= min(judged, LABELS_HELD_TO_SAY_SO):
        if settings.missing_means_negative and labels.blocked_by != "maturity":
            return _AWAITING_HORIZON
        if labels.blocked_by == "missing_label" and unmatched_outcomes(model):
            return _UNMATCHED
        is_out_of_turn = labels.blocked_by == "missing_label" and labels.has_both_classes
        return _OUT_OF_TURN if is_out_of_turn else _BLOCKED[labels.blocked_by]
    if labels.is_one_class:
        return _BLOCKED["one_class"]
    if labels.delivery_is_open and labels.queued > min(judged, LABELS_HELD_TO_SAY_SO):
        return _DELIVERY
    return _LAG if labels.queued and not judged else None


def no_labels(model: MonitoredModel) -> Waiting:
    rejected, (last_prediction_at, _) = model.totals()["rejected"], model.last_events()
    if rejected and not last_prediction_at:
        return NO_LABELS._replace(
            reason=f"No prediction has been accepted, and {rejected:,} event{'s' * (rejected > 1)} rejected: "
            "calibwatch dead-letters says why."
        )
    return NO_LABELS


def unmatched_outcomes(model: MonitoredModel) -> str | None:
    """Said when they outnumber the pairs within the horizon. A few may just be ahead of their predictions."""
    count, totals = model.unmatched_outcomes(), model.totals()
    if count <= totals["remembered"] - totals["pending"]:
        return None
    unmatched = f"{count:,} outcome{'s' * (count > 1)} found no prediction"
    return f"{unmatched}: check that both give the same model and ids."


def label_view(labels: LabelStatus) -> View:
    provisional = bool(labels.unsettled or labels.withheld or labels.missing_labels_matter)
    return {"label_coverage": labels.coverage, "provisional": provisional, "withheld": labels.withheld}


def loaded_history(model: MonitoredModel) -> View | None:
    history = model.history
    return {"until": rfc3339(history.until), "is_live": not history.is_loading} if history.name else None
