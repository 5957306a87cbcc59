"""Watches a stream of scores and outcomes: flags drift, refits the map and keeps its versions.

Nothing here reads a clock or does I/O. Results depend only on the sequence of rows, never on how
it is cut into calls or on a save and load between them.

`monitor` cuts rows into blocks for the compiled loop in `scan`, which takes each through `detect` and
`refit`. When that has news, `alarms` moves between the `phases` and keeps the incidents, and `refit.refitter`
makes the versions. `watch` adds the status and the operators' commands.
"""

from calib_core.watch.detect.score_watch import ScoreWatch
from calib_core.watch.detect.words import shifted_percents
from calib_core.watch.numbering import SegmentNumbers
from calib_core.watch.records import (
    MISSING,
    ON_TIME,
    OVERTAKEN,
    Decision,
    Incident,
    IncidentChange,
    MapError,
    OffsetsGain,
    Settled,
    Version,
    WatchPolicy,
    WatchStatus,
)
from calib_core.watch.watch import Operator, Watch

__all__ = [
    "MISSING",
    "ON_TIME",
    "OVERTAKEN",
    "Decision",
    "Incident",
    "IncidentChange",
    "MapError",
    "OffsetsGain",
    "Operator",
    "ScoreWatch",
    "SegmentNumbers",
    "Settled",
    "Version",
    "Watch",
    "WatchPolicy",
    "WatchStatus",
    "shifted_percents",
]
