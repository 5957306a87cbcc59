"""Whether a model's map can be trusted, and what became of its events."""

from msgspec.structs import asdict

from calib_core.watch import Incident, MapError
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.settings import ModelSettings
from calibwatch.views.early_warning import early_view
from calibwatch.views.history import incident_view
from calibwatch.views.labels import (
    Waiting,
    label_view,
    loaded_history,
    no_labels,
    unmatched_outcomes,
    waiting_for,
)
from calibwatch.views.plain import View, rfc3339, with_dates
from calibwatch.views.reports import gain_view
from calibwatch.views.stakes import proposal_flips, traffic_view
from calibwatch.views.verdict import segment_advice, verdict_of
from calibwatch.views.warnings import warnings_view


def status_views(name: str, model: MonitoredModel, settings: ModelSettings, now: float) -> list[View]:
    return [status_view(name, model, version, settings, now) for version in model.model_versions or [""]]


def status_view(name: str, model: MonitoredModel, version: str, settings: ModelSettings, now: float) -> View:
    """A model that has only outcomes or rejects so far is shown with a blank model version."""
    model_version = model.model_versions.get(version) or ModelVersion.start(0, 1, 0)
    last_prediction_at, last_outcome_at = (
        model_version.head.last_prediction_at or None,
        model.last_events()[1],
    )
    status, incident = model_version.watch.status(), _standing_incident(model_version)
    labels = {"label_coverage": None, "provisional": False, "withheld": 0}
    waiting: Waiting | None = no_labels(model)
    if model.model_versions:
        label_status = model.labels(model_version, now)
        labels, waiting = label_view(label_status), waiting_for(model, label_status, status.judged, settings)
    drifting_segments = [model.segments.name(number) for number in status.drifting_segments]
    verdict = verdict_of(model_version.watch, status, waiting, drifting_segments, settings.tolerance)
    advice = segment_advice(drifting_segments, status.offsets_gain, settings.calibrate_by)
    proposal = with_dates(status.awaiting_approval)
    return {
        "model": name,
        "model_version": version or None,
        "classes": max(model.width, 2),
        "state": verdict.state,
        "reason": " ".join(filter(None, [verdict.reason, advice, unmatched_outcomes(model)])),
        "phase": status.phase,
        "error": status.error and error_view(status.error),
        "gain_over_raw": gain_view(model_version, settings),
        "lost_to_base": status.lost_to_base,
        "offsets_gain": status.offsets_gain and asdict(status.offsets_gain),
        "warnings": warnings_view(model, model_version, settings, now),
        "setting": waiting and waiting.setting,
        "waiting_for": waiting and waiting.cause,
        "alarm": status.alarm,
        "retrain": status.retrain,
        "score_shift": model_version.scores.shifted_at is not None,
        **early_view(model, model_version),
        "calibrator_version": model_version.watch.current.version,
        "method": model_version.watch.current.calibrator.method,
        "refit": settings.refit,
        "pinned": status.pinned,
        "awaiting_approval": proposal and proposal | proposal_flips(model_version, settings),
        "thresholds": traffic_view(model_version, settings),
        **labels,
        "judged": status.judged,
        "sample_rate": model.sample_rate(settings),
        "thinned_by": model.thinned_by if model.sample_rate(settings) < settings.sample_rate else None,
        "windows": list(settings.windows),
        "segments": list(model.segments.numbers),
        "segments_overflowed": model.segments.overflowed,
        "drifting_segments": drifting_segments,
        "incident": incident and incident_view(model, incident),
        "last_prediction_at": rfc3339(last_prediction_at),
        "last_outcome_at": rfc3339(last_outcome_at),
        "history": loaded_history(model),
        "counts": model.totals(),
    }


def error_view(error: MapError) -> View:
    names = ("logit", "low", "high", "slope", "slope_low", "slope_high", "mean_served", "observed", "pairs")
    return {name: getattr(error, name) for name in names} | {
        "from": rfc3339(error.earliest),
        "to": rfc3339(error.latest),
    }


def _standing_incident(model_version: ModelVersion) -> Incident | None:
    standing = [incident for incident in model_version.watch.incidents if incident.cleared_at is None]
    return min(
        standing,
        key=lambda each: ("retrain", "drift", "segment", "early_warning").index(each.kind),
        default=None,
    )
