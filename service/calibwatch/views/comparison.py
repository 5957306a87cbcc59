"""Two of a model's versions, paired on the ids that it remembers."""

import numpy as np

from calib_core.arrays import Floats
from calib_core.scores import to_probabilities
from calibwatch.comparison import comparison
from calibwatch.engine.commands import find_model_version
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.lookup import on_shared_ids
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion, logits_of
from calibwatch.errors import CalibwatchError
from calibwatch.intake.batch import NO_OUTCOME
from calibwatch.settings import ModelSettings
from calibwatch.views.early_warning import delay_curve
from calibwatch.views.plain import View, rfc3339

# Where silence means negative: less tells sooner, and favours the version that scores lower.
SHARE_REPORTED = 0.95
_NO_SHARED_IDS = (
    "no id within the horizon has a settled label and a score from both. "
    "Have the new version also score, in shadow, ids that the old one serves."
)


def comparison_view(
    name: str, model: MonitoredModel, names: tuple[str, str], settings: ModelSettings
) -> View:
    if names[0] == names[1]:
        raise CalibwatchError("a and b must be two different model versions")
    versions = [find_model_version(name, model, each)[1] for each in names]
    negative_after = _age_when_reported(model, versions) if settings.missing_means_negative else None
    sides = on_shared_ids(model, versions, negative_after)
    raw, served = zip(*map(_probabilities, versions, sides), strict=True)
    known = ~np.isnan(served[0] + served[1]).any(axis=tuple(range(1, served[0].ndim)))
    rows = sides[0].rows[known]
    views = {view: (a[known], b[known]) for view, (a, b) in (("raw", raw), ("served", served))}
    outcomes = np.where(rows["outcome"] == NO_OUTCOME, 0, rows["outcome"])
    times = (float(rows["time"][0]), float(rows["time"][-1])) if len(rows) else (None, None)
    result = comparison(names, outcomes, views, sides[0].all_weights()[known], _NO_SHARED_IDS)
    return {"model": name} | result | {"from": rfc3339(times[0]), "to": rfc3339(times[1])}


def _age_when_reported(model: MonitoredModel, versions: list[ModelVersion]) -> float:
    """Negatives are known only as their ids are forgotten, so old enough silence must stand for them."""
    curves = [curve for each in versions if (curve := delay_curve(model, each)) and curve.complete]
    return max((float(curve.quantiles([SHARE_REPORTED])[0]) for curve in curves), default=np.inf)


def _probabilities(model_version: ModelVersion, own: Remembered) -> tuple[Floats, Floats]:
    """Raw and served."""
    if not len(own.rows):
        return np.empty(0), np.empty(0)
    raw = to_probabilities(logits_of(own.values, own.rows["flags"]))
    return raw, model_version.serve(own).reshape(raw.shape)
