"""Loads the compiled loops, or compiles them on a first run, before any real event has to wait for that."""

import numpy as np

from calib_core.nowcast import ENTRY, Cohorts
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.records import Events, Record
from calibwatch.formats.codec import decode, encode
from calibwatch.intake.decode import columns_of
from calibwatch.intake.validate import Rules, validate
from calibwatch.settings import Policies

_EVENTS = 4000


def warm_up() -> None:
    policies, model = Policies(), MonitoredModel()
    scores = np.linspace(0.01, 0.99, _EVENTS)[np.arange(_EVENTS) * 617 % _EVENTS]
    columns = {
        "id": [*range(_EVENTS - 1), "A" * 32],
        "score": scores.tolist(),
        "outcome": [0, 1] * (_EVENTS // 2),
    }
    batch, _ = validate(columns_of(columns), Rules(policies, 1, 0, {}), 1)
    model.take(decode(encode(Events(1, batch)), Record).batch, np.ones(_EVENTS), policies.default)
    Cohorts.start(1, 0).add(np.zeros(0, ENTRY))
    for model_version in model.model_versions.values():
        model_version.watch.status()
        windows = model_version.windows
        windows.bins(windows.by_time.buckets, windows.bins_for(policies.default))
