"""Calibrator versions and incidents."""

from calib_core.watch import Incident, Version
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.views.plain import View, with_dates


def version_view(version: Version) -> View:
    facts = with_dates(version)
    return {"version": version.version, **facts.pop("calibrator").to_dict(), **facts}


def calibrator_view(model_version: ModelVersion) -> View:
    status = model_version.watch.status()
    verdict = "invalid" if status.is_invalid else "valid"
    return version_view(model_version.watch.current) | {"status": verdict, "pinned": status.pinned}


def incident_view(model: MonitoredModel, incident: Incident) -> View:
    segment = model.segments.name(incident.segment) if incident.segment else None
    view: View = with_dates(incident)
    return view | {"segment": segment}
