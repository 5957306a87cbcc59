"""What was served for one remembered id."""

import numpy as np

from calibwatch.engine.join.layout import GONE, NO_MODEL_VERSION
from calibwatch.engine.model import MonitoredModel
from calibwatch.errors import NotFoundError
from calibwatch.intake.batch import EVENT, IS_LOGIT
from calibwatch.intake.keys import set_keys
from calibwatch.views.plain import View, rfc3339


def prediction_view(name: str, model: MonitoredModel, model_version: str | None, asked: str) -> View:
    """An id has a prediction for each model version that scored it."""
    events = np.zeros(1, EVENT)
    keys = [*set_keys([asked], events).as_written, events[0]]
    places = {place for key in keys for place in model.ledger.find(key["key_high"], key["key_low"])}
    names = {each.number: version for version, each in model.model_versions.items()}
    predictions = []
    for place in sorted(places):
        own = model.ledger.columns.part(slice(place, place + 1))
        row = own.rows[0]
        if row["flags"] & GONE or row["model_version"] == NO_MODEL_VERSION:
            continue
        version, one = names[row["model_version"]], 0 if model.ledger.width == 1 else slice(None)
        if model_version in (None, version):
            served = model.model_versions[version].serve(own)
            field = ("logit" if row["flags"] & IS_LOGIT else "score") + "s" * (model.ledger.width > 1)
            predictions.append(
                {
                    "model_version": version or None,
                    "timestamp": rfc3339(float(row["time"])),
                    field: own.values[0, one],
                    "calibrator_version": row["version"] if row["version"] >= 0 else None,
                    "served": None if np.isnan(served).any() else served[0, one],
                    "outcome": row["outcome"] if row["outcome"] >= 0 else None,
                }
            )
    if not predictions:
        raise NotFoundError(
            f"model {name!r} remembers no prediction with the id {asked!r}: it never came, is past the "
            "horizon, or was left out by sample_rate or thinning"
        )
    return {"model": name, "id": asked, "predictions": predictions}
