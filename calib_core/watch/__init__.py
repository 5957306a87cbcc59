"""Watches a stream of scores and outcomes: flags drift, refits the map and keeps its versions.

Nothing here reads a clock or does I/O. Results depend only on the sequence of rows, never on how
it is cut into calls or on a save and load between them.

`watch` cuts rows into blocks for the compiled loop in `scan`, which names every step of the test.
When that has news, `incidents` records it and `mender` decides what becomes of the map.
"""

from calib_core.watch.records import (
    LATE,
    MISSING,
    ON_TIME,
    OVERTAKEN,
    Decision,
    Incident,
    Settled,
    Version,
    WatchPolicy,
    WatchStatus,
)
from calib_core.watch.score_watch import ScoreWatch
from calib_core.watch.watch import Watch

__all__ = [
    "LATE",
    "MISSING",
    "ON_TIME",
    "OVERTAKEN",
    "Decision",
    "Incident",
    "ScoreWatch",
    "Settled",
    "Version",
    "Watch",
    "WatchPolicy",
    "WatchStatus",
]
