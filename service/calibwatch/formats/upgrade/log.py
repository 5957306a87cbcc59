"""Upgrades the log's records."""

import numpy as np

from calibwatch.formats.convert import carried, carried_records
from calibwatch.formats.v1 import log as v1
from calibwatch.formats.v2 import log as v2


def upgrade_record(old: v1.Record) -> v2.Record:
    match old:
        case v1.Events():
            return carried(old, v2.Events, batch=_batch(old.batch), warnings=[], history=None, requests=[])
        case v1.Tick():
            return carried(old, v2.Tick)
        case v1.Configure():
            return carried(old, v2.Configure)
        case v1.Command():
            return carried(old, v2.Command, actor="", proposal=None, settings=None, rows=0)


def _batch(old: v1.Batch) -> v2.Batch:
    return carried(
        old,
        v2.Batch,
        events=carried_records(old.events, v2.EVENT, outcome_lag=0),
        as_written=np.empty(0, v2.KEY),
        amounts=np.empty(0),
    )
