"""Two of a model's versions, paired on the ids that it remembers."""

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.scores import to_probabilities
from calibwatch.comparison import comparison
from calibwatch.engine.commands import find_model_version
from calibwatch.engine.join.layout import GONE, WITHHELD
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion, logits_of
from calibwatch.errors import CalibwatchError
from calibwatch.intake.batch import HAS_ID, NEVER_LABELLED, NO_OUTCOME
from calibwatch.settings import ModelSettings
from calibwatch.views.early_warning import delay_curve
from calibwatch.views.plain import View, rfc3339

# More tell smaller differences and find sparser pairs, but the model takes no event meanwhile.
MOST_PAIRS, MOST_SEARCHED = 200_000, 2_000_000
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
    remembered = model.ledger.remembered()
    sides = [remembered.take(places) for places in _shared(model, remembered, versions, settings)]
    raw, served = zip(*map(_probabilities, versions, sides), strict=True)
    known = ~np.isnan(served[0] + served[1]).any(axis=tuple(range(1, served[0].ndim)))
    rows = sides[0].rows[known]
    views = {view: (a[known], b[known]) for view, (a, b) in (("raw", raw), ("served", served))}
    outcomes = np.where(rows["outcome"] == NO_OUTCOME, 0, rows["outcome"])
    times = (float(rows["time"][0]), float(rows["time"][-1])) if len(rows) else (None, None)
    result = comparison(names, outcomes, views, sides[0].all_weights()[known], _NO_SHARED_IDS)
    return {"model": name} | result | {"from": rfc3339(times[0]), "to": rfc3339(times[1])}


def _shared(
    model: MonitoredModel, remembered: Remembered, versions: list[ModelVersion], settings: ModelSettings
) -> tuple[Ints, Ints]:
    """The places of each version's rows, id by id, in the order of prediction."""
    rows = remembered.rows
    usable = rows["flags"] & (HAS_ID | GONE | NEVER_LABELLED) == HAS_ID
    if settings.missing_means_negative:
        clock = model.ledger.clock
        ages = (int(clock.now - clock.downtime) - rows["received"].astype(np.int64)) % 2**32
        usable &= ages >= _age_when_reported(model, versions)
    else:
        usable &= (rows["outcome"] != NO_OUTCOME) & (rows["marks"] & WITHHELD == 0)
    of_a, of_b = (np.flatnonzero(usable & (rows["model_version"] == each.number)) for each in versions)
    if not len(of_a) or not len(of_b):
        return of_a[:0], of_b[:0]
    end = min(of_a[-1], of_b[-1]) + MOST_SEARCHED // 2  # a retired version's rows are not the latest
    of_a, of_b = (each[each <= end][-MOST_SEARCHED:] for each in (of_a, of_b))
    _, in_a, in_b = np.intersect1d(rows["key_high"][of_a], rows["key_high"][of_b], return_indices=True)
    of_a, of_b = of_a[in_a], of_b[in_b]
    latest = np.lexsort((of_a, rows["time"][of_a]))[-MOST_PAIRS:]
    return of_a[latest], of_b[latest]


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
