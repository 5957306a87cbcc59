"""Upgrades a model version's watch."""

import numpy as np

from calibwatch.formats.convert import carried
from calibwatch.formats.v1 import watch as v1
from calibwatch.formats.v2 import watch as v2


def upgrade_watch(old: v1.Watch) -> v2.Watch:
    rows = len(old.waiting.outcomes)
    waiting = carried(
        old.waiting,
        v2.Settled,
        known_at=old.waiting.settled_at,
        ends_delivery=np.ones(rows, bool),
        may_be_biased=np.zeros(rows, bool),
    )
    return carried(old, v2.Watch, waiting=waiting)


def upgrade_score_watch(old: v1.ScoreWatch) -> v2.ScoreWatch:
    return carried(old, v2.ScoreWatch)
