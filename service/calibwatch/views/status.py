"""Whether a model's map can be trusted, and what became of its events."""

from calib_core.watch import Incident
from calibwatch.engine.join import layout
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.settings import ModelSettings
from calibwatch.views.early_warning import early_view
from calibwatch.views.history import incident_view
from calibwatch.views.labels import Waiting, label_view, no_labels, waiting_for
from calibwatch.views.plain import View, rfc3339, with_dates
from calibwatch.views.warnings import warnings_view

FEW_PAIRS = 500


def counts_view(model: MonitoredModel) -> View:
    """Every event received has exactly one of the fates."""
    state = model.ledger.state
    counts = {
        name: int(state[name]) for name in ("received", *layout.FATES, "corrections", "unknown_versions")
    }
    counts |= {name: int(model.ledger.head.progress[name].sum()) for name in ("pairs", "backfilled")}
    return counts | {"remembered": len(model.ledger)}


def status_views(name: str, model: MonitoredModel, settings: ModelSettings, now: float) -> list[View]:
    return [status_view(name, model, version, settings, now) for version in model.model_versions or [""]]


def status_view(name: str, model: MonitoredModel, version: str, settings: ModelSettings, now: float) -> View:
    """A model that has only outcomes or rejects so far is shown with a blank model version."""
    model_version, state = (
        model.model_versions.get(version) or ModelVersion.start(0, 1, 0),
        model.ledger.state,
    )
    status, incident = model_version.watch.status(), _standing_incident(model_version)
    labels = {"label_coverage": None, "provisional": False}
    waiting: Waiting | None = no_labels(model)
    if model.model_versions:
        labels = label_view(model, model_version)
        waiting = waiting_for(model, model_version, settings, now)
    if incident and (status.retrain or status.alarm):
        verdict, reason = "retrain" if status.retrain else "drifting", incident.reason
    elif waiting:
        verdict, reason = "waiting", waiting.reason
    else:
        verdict, reason = (
            "valid",
            f"Version {model_version.watch.current.version} shows no drift past the tolerance",
        )
        if status.judged < FEW_PAIRS:
            reason += f", but {status.judged} judged pairs are too few to show much"
    drifting_segments = [model.segments.name(number) for number in status.drifting_segments]
    if verdict == "valid" and drifting_segments:
        reason = f"The map holds overall, but not in {', '.join(drifting_segments)}."
    return {
        "model": name,
        "model_version": version or None,
        "classes": max(model.ledger.width, 2),
        "state": verdict,
        "reason": reason[:1].upper() + reason[1:].removesuffix(".") + ".",
        "warnings": warnings_view(model, now),
        "setting": waiting and waiting.setting,
        "waiting_for": waiting and waiting.cause,
        "alarm": status.alarm,
        "retrain": status.retrain,
        "score_shift": model_version.scores.shifted_at is not None,
        **early_view(model, model_version),
        "calibrator_version": model_version.watch.current.version,
        "method": model_version.watch.current.calibrator.method,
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


def _standing_incident(model_version: ModelVersion) -> Incident | None:
    standing = [incident for incident in model_version.watch.incidents if incident.cleared_at is None]
    return min(
        standing,
        key=lambda each: ("retrain", "drift", "segment", "early_warning").index(each.kind),
        default=None,
    )
