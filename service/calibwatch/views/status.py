"""Whether a model's map can be trusted, and if that cannot be judged yet, why not."""

from typing import Any, NamedTuple

from calib_core.watch import Incident, WatchStatus
from calibwatch.engine import layout
from calibwatch.engine.line import Line
from calibwatch.engine.model import Model
from calibwatch.settings import ModelSettings
from calibwatch.views.history import incident_view
from calibwatch.views.plain import View, rfc3339, with_dates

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


_NO_LABELS = Waiting("no_labels", "No prediction has its outcome yet.")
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


def waiting_for(progress: Any, status: WatchStatus, settings: ModelSettings) -> Waiting | None:
    """``progress`` is the line's record in the ledger."""
    if status.missing_labels_matter:
        return _LABELS_MISSING
    if not progress["pairs"]:
        return _NO_LABELS
    if not progress["blocked_by"] or progress["labels_held"] < min(status.judged, LABELS_HELD_TO_SAY_SO):
        return None
    if settings.missing_means_negative and progress["blocked_by"] != layout.BY_MATURITY:
        return _AWAITING_HORIZON
    return _BLOCKED[progress["blocked_by"]]


def label_coverage(progress: Any) -> float | None:
    expected = progress["pairs"] + progress["waiting"] + progress["lost"]
    return float(progress["pairs"] / expected) if expected else None


def labels_stalled(model: Model, progress: Any, now: float) -> bool:
    """Predictions wait, and labels have been silent three times as long as they lately ever were."""
    state = model.ledger.state
    if (
        not state["outcomes"]
        or not progress["waiting"]
        or state["last_prediction_at"] <= state["last_outcome_at"]
    ):
        return False
    return bool(now - state["last_outcome_at"] > max(SHORTEST_STALL_SECONDS, 3 * state["longest_gap"]))


def label_view(model: Model, line: Line) -> View:
    progress, status = model.ledger.head.lines[line.number], line.watch.status()
    provisional = bool(progress["unsettled"] or status.missing_labels_matter)
    return {"label_coverage": label_coverage(progress), "provisional": provisional}


def counts_view(model: Model) -> View:
    """Every event received has exactly one of the fates."""
    state = model.ledger.state
    counts = {
        name: int(state[name]) for name in ("received", *layout.FATES, "corrections", "unknown_versions")
    }
    return counts | {"pairs": int(model.ledger.head.lines["pairs"].sum()), "remembered": len(model.ledger)}


def status_views(name: str, model: Model, settings: ModelSettings) -> list[View]:
    return [status_view(name, model, version, settings) for version in model.lines or [""]]


def status_view(name: str, model: Model, version: str, settings: ModelSettings) -> View:
    """A model that has only outcomes or rejects so far is shown with a blank line."""
    line, state = model.lines.get(version) or Line.start(0, 1, 0), model.ledger.state
    status, incident = line.watch.status(), _standing_incident(line)
    labels = {"label_coverage": None, "provisional": False}
    waiting: Waiting | None = _NO_LABELS
    if model.lines:
        labels = label_view(model, line)
        waiting = waiting_for(model.ledger.head.lines[line.number], status, settings)
    if incident and (status.retrain or status.alarm):
        verdict, reason = "retrain" if status.retrain else "drifting", incident.reason
    elif waiting:
        verdict, reason = "waiting", waiting.reason
    else:
        verdict, reason = (
            "valid",
            f"Version {line.watch.current.version} shows no drift beyond the tolerance.",
        )
    drifting_segments = [model.segments.name(number) for number in status.drifting_segments]
    if verdict == "valid" and drifting_segments:
        reason = f"The map holds overall, but not in {', '.join(drifting_segments)}."
    return {
        "model": name,
        "model_version": version or None,
        "classes": max(model.ledger.width, 2),
        "state": verdict,
        "reason": reason,
        "setting": waiting and waiting.setting,
        "waiting_for": waiting and waiting.cause,
        "alarm": status.alarm,
        "retrain": status.retrain,
        "score_shift": line.scores.shifted_at is not None,
        "calibrator_version": line.watch.current.version,
        "method": line.watch.current.calibrator.method,
        "pinned": status.pinned,
        "awaiting_approval": with_dates(status.awaiting_approval),
        **labels,
        "judged": status.judged,
        "windows": list(settings.windows),
        "segments": list(model.segments.numbers),
        "segments_overflowed": model.segments.overflowed,
        "drifting_segments": drifting_segments,
        "incident": incident and incident_view(model, incident),
        "last_prediction_at": rfc3339(int(state["last_prediction_at"]) or None),
        "last_outcome_at": rfc3339(int(state["last_outcome_at"]) if state["outcomes"] else None),
        "counts": counts_view(model),
    }


def _standing_incident(line: Line) -> Incident | None:
    standing = [incident for incident in line.watch.incidents if incident.cleared_at is None]
    return min(standing, key=lambda each: ("retrain", "drift", "segment").index(each.kind), default=None)
