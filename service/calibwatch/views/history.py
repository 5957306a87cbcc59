"""Calibrator versions and incidents."""

from collections.abc import Sequence

import msgspec

from calib_core.watch import Incident, Version
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.engine.traffic import Flips
from calibwatch.views.plain import View, with_dates


def version_view(version: Version, flips: Sequence[Flips] = ()) -> View:
    facts = with_dates(version) | ({"flips": msgspec.to_builtins(flips)} if flips else {})
    return {"version": version.version, **facts.pop("calibrator").to_dict(), **facts}


def version_views(model_version: ModelVersion) -> list[View]:
    return [version_view(each, model_version.flips(each.version)) for each in model_version.watch.versions]


def calibrator_view(model_version: ModelVersion) -> View:
    status, current = model_version.watch.status(), model_version.watch.current
    verdict = "invalid" if status.is_invalid else "valid"
    return version_view(current, model_version.flips(current.version)) | {
        "status": verdict,
        "pinned": status.pinned,
    }


def incident_view(model: MonitoredModel, incident: Incident) -> View:
    segment = model.segments.name(incident.segment) if incident.segment else None
    view: View = with_dates(incident)
    return view | {"segment": segment}
