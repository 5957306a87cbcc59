"""Predictions meet their outcomes: a resend counts once, and the later outcome wins."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_core.arrays import Floats

NO_ID = 0
UNLABELLED = -1

Array = NDArray[Any]


def join(
    keys: Array, times: Floats, scored: Array, outcomes: Array, weights: Floats | None, models: Array
) -> tuple[Array, Array]:
    """Give every row of an id its latest outcome, and any weight that its first outcome has, in place.

    The file's order breaks ties in time. Returns which predictions are the first of their id and model
    version, and which rows are outcomes of no prediction. ``models`` has an entry for each prediction, the
    others for each row.
    """
    ordered = np.sort(keys[keys != NO_ID])
    if (ordered[1:] != ordered[:-1]).all():
        return np.ones(len(models), bool), ~scored
    del ordered
    rows = np.argsort(times, kind="stable").astype(np.int32)
    rows = rows[keys[rows] != NO_ID]
    rows = rows[np.argsort(keys[rows], kind="stable")]
    keys = keys[rows]
    starts = np.r_[True, keys[1:] != keys[:-1]]
    ids = np.cumsum(starts, dtype=np.int32) - 1
    del keys, times

    labelled = np.flatnonzero(outcomes[rows] != UNLABELLED)
    latest = labelled[np.diff(ids[labelled], append=-1) != 0]
    outcome_of_id = np.full(ids[-1] + 1, UNLABELLED, outcomes.dtype)
    outcome_of_id[ids[latest]] = outcomes[rows[latest]]
    outcomes[rows] = outcome_of_id[ids]
    if weights is not None:
        firsts = labelled[np.diff(ids[labelled], prepend=-1) != 0]
        weight_of_id = np.ones(ids[-1] + 1)
        weight_of_id[ids[firsts]] = np.where(scored[rows[firsts]], 1, weights[rows[firsts]])
        weights[rows] = np.where(weight_of_id[ids] == 1, weights[rows], weight_of_id[ids])

    predicted = scored[rows]
    orphans = np.zeros(len(scored), bool)
    orphans[rows] = ~np.logical_or.reduceat(predicted, np.flatnonzero(starts))[ids]
    places = (np.cumsum(scored, dtype=np.int32) - 1)[rows[predicted]]
    _, earliest = np.unique(ids[predicted].astype(np.int64) << 32 | models[places], return_index=True)
    first = np.ones(len(models), bool)
    first[places] = False
    first[places[earliest]] = True
    return first, orphans
