"""Calibrator versions and incidents."""

from calib_core.watch import Incident, Version
from calibwatch.engine.line import Line
from calibwatch.engine.model import Model
from calibwatch.views.plain import View, with_dates


def version_view(version: Version) -> View:
    facts = with_dates(version)
    return {"version": version.version, **facts.pop("calibrator").to_dict(), **facts}


def calibrator_view(line: Line) -> View:
    status = line.watch.status()
    verdict = "invalid" if status.alarm or status.retrain else "valid"
    return version_view(line.watch.current) | {"status": verdict, "pinned": status.pinned}


def incident_view(model: Model, incident: Incident) -> View:
    segment = model.segments.name(incident.segment) if incident.segment else None
    view: View = with_dates(incident)
    return view | {"segment": segment}
