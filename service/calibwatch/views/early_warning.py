"""What the positives of unsettled predictions show, and how long positives take to come."""

from calib_core.nowcast import DelayCurve
from calib_core.watch import Incident
from calibwatch.engine.labels.delays import ENOUGH
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.views.history import incident_view
from calibwatch.views.plain import View

SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def standing_warning(model_version: ModelVersion) -> Incident | None:
    return next(reversed(model_version.watch.alarms.incidents.standing("early_warning")), None)


def delay_curve(model: MonitoredModel, model_version: ModelVersion) -> DelayCurve | None:
    nowcast = model.early.nowcast_of(model_version)
    curve = nowcast and nowcast.cohorts.curve()
    return curve if curve and curve.positives >= ENOUGH else None


def early_view(model: MonitoredModel, model_version: ModelVersion) -> View:
    warning, curve = standing_warning(model_version), delay_curve(model, model_version)
    nowcast = model.early.nowcast_of(model_version)
    return {
        "early_warning": warning and incident_view(model, warning),
        "delay_curve": nowcast and curve and _curve_view(curve, nowcast.past_horizon),
    }


def _curve_view(curve: DelayCurve, past_horizon: float) -> View:
    ages = dict(zip(SHARES, curve.quantiles(SHARES).round(1).tolist(), strict=True))
    return {
        "median_seconds": ages[0.5],
        "p90_seconds": ages[0.9],
        "positives": round(curve.positives),
        "complete": curve.complete,
        "past_horizon": round(past_horizon, 3),
        "points": [{"share": share, "seconds": age} for share, age in ages.items()],
    }
