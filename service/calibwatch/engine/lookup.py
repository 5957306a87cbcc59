"""Finds remembered predictions: those of one id, and those that two model versions share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats
from calibwatch.engine.join.layout import GONE, NO_MODEL_VERSION, WITHHELD
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.intake.batch import EVENT, HAS_ID, IS_LOGIT, NEVER_LABELLED, NO_OUTCOME
from calibwatch.intake.keys import set_keys

# More tell smaller differences and find sparser pairs, but the model takes no event meanwhile.
MOST_PAIRS, MOST_SEARCHED = 200_000, 2_000_000


class Prediction(NamedTuple):
    """What is not known is None."""

    model_version: str
    at: float
    values: Floats
    are_logits: bool
    calibrator_version: int | None
    served: Floats | None
    outcome: int | None


def predictions_of(model: MonitoredModel, asked: str) -> Iterator[Prediction]:
    """An id has a prediction for each model version that scored it."""
    events = np.zeros(1, EVENT)
    keys = [*set_keys([asked], events).as_written, events[0]]
    places = {place for key in keys for place in model.ledger.find(key["key_high"], key["key_low"])}
    names = {each.number: version for version, each in model.model_versions.items()}
    for place in sorted(places):
        own = model.ledger.columns.part(slice(place, place + 1))
        row = own.rows[0]
        if row["flags"] & GONE or row["model_version"] == NO_MODEL_VERSION:
            continue
        name = names[row["model_version"]]
        served = model.model_versions[name].serve(own)[0]
        yield Prediction(
            name,
            float(row["time"]),
            own.values[0],
            bool(row["flags"] & IS_LOGIT),
            int(row["version"]) if row["version"] >= 0 else None,
            None if np.isnan(served).any() else served,
            int(row["outcome"]) if row["outcome"] >= 0 else None,
        )


def on_shared_ids(
    model: MonitoredModel, versions: list[ModelVersion], negative_after: float | None
) -> tuple[Remembered, Remembered]:
    """Each version's labelled rows, id by id, in the order of prediction.

    With ``negative_after``, they are the rows of that age, and one without a label is a negative.
    """
    remembered = model.ledger.remembered()
    rows = remembered.rows
    usable = rows["flags"] & (HAS_ID | GONE | NEVER_LABELLED) == HAS_ID
    if negative_after is not None:
        clock = model.ledger.clock
        ages = (int(clock.now - clock.downtime) - rows["received"].astype(np.int64)) % 2**32
        usable &= ages >= negative_after
    else:
        usable &= (rows["outcome"] != NO_OUTCOME) & (rows["marks"] & WITHHELD == 0)
    of_a, of_b = (np.flatnonzero(usable & (rows["model_version"] == each.number)) for each in versions)
    if not len(of_a) or not len(of_b):
        return remembered.take(of_a[:0]), remembered.take(of_b[:0])
    end = min(of_a[-1], of_b[-1]) + MOST_SEARCHED // 2  # a retired version's rows are not the latest
    of_a, of_b = (each[each <= end][-MOST_SEARCHED:] for each in (of_a, of_b))
    _, in_a, in_b = np.intersect1d(rows["key_high"][of_a], rows["key_high"][of_b], return_indices=True)
    of_a, of_b = of_a[in_a], of_b[in_b]
    latest = np.lexsort((of_a, rows["time"][of_a]))[-MOST_PAIRS:]
    return remembered.take(of_a[latest]), remembered.take(of_b[latest])
