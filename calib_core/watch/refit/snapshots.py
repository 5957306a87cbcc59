"""The candidates' points by time, as far back as the rows that are still to be scored."""

from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.compiled import compiled_stage, compiled_step

# Kept about this many to one label delay. Fewer save memory, and make the candidates look a little staler.
A_DELAY = 10
MOST = A_DELAY + 4


class Snapshots(NamedTuple):
    """``points`` is [snapshot, candidate, coordinate]. The first ``used`` are in use, oldest first."""

    times: Floats
    points: Floats
    used: Ints

    @classmethod
    def start(cls, points: int, size: int) -> Self:
        return cls(np.zeros(MOST), np.zeros((MOST, points, size)), np.zeros(1, np.int64))


@compiled_step
def _put(snapshots: Snapshots, place: int, points: Floats, at: float) -> None:
    snapshots.times[place] = at
    for each in range(points.shape[0]):
        for k in range(points.shape[1]):
            snapshots.points[place, each, k] = points[each, k]


@compiled_stage
def take(snapshots: Snapshots, points: Floats, at: float, delay: float) -> None:
    """The newest one is overwritten unless it is far enough from the one before it."""
    times, count = snapshots.times, snapshots.used[0]
    if count < 2 or (count < MOST and at > times[count - 1] >= times[count - 2] + delay / A_DELAY):
        snapshots.used[0] += 1
    _put(snapshots, snapshots.used[0] - 1, points, at)


@compiled_stage
def held_at(snapshots: Snapshots, predicted_at: float) -> float:
    """Make the first snapshot the one that was held then, and return until when it was."""
    passed = 0
    while passed + 1 < snapshots.used[0] and snapshots.times[passed + 1] <= predicted_at:
        passed += 1
    snapshots.used[0] -= passed
    for place in range(snapshots.used[0] if passed else 0):
        _put(snapshots, place, snapshots.points[place + passed], snapshots.times[place + passed])
    return float(snapshots.times[1]) if snapshots.used[0] > 1 else np.inf
