"""The candidate maps that run beside the served one. A point has a slope and then the shifts."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Ints, Records, dtype_of
from calib_core.watch import spread
from calib_core.watch.refit import fit, gate, leads, shadow, stacking, tracker
from calibwatch.formats.schema import Array, Stored, numbers

PROGRESS = np.dtype(
    [
        *numbers("<i8", "leader guessed"),
        *numbers("<f8", "information_unguessed"),
        *numbers("?", "is_reversed"),
    ]
)
GUESS = np.dtype([*numbers("<f8", "weight"), *numbers("<i8", "row"), *numbers("<f8", "at")])
PERIODS = np.dtype(
    [
        *numbers("<f8", "ends_at open_information closed log_ratios"),
        ("last_ratios", "<f8", (2,)),
        *numbers("<f8", "usual_dispersion fallbacks"),
    ]
)
SPREAD = np.dtype([*numbers("<f8", "weight centre width")])
FRAME = np.dtype([*numbers("<f8", "centre width reach")])
PERMISSION = np.dtype(
    [
        *numbers("<f8", "tolerance version_cost"),
        *numbers("?", "may_scale may_shift shape_is_base is_alarmed has_drifted wanders may_change"),
        *numbers("?", "may_follow"),
        *numbers("<f8", "not_before seconds_between_versions"),
    ]
)
VERDICT = np.dtype([*numbers("<f8", "gap regret"), *numbers("?", "is_base is_due is_forced")])
LEAD = np.dtype([*numbers("<f8", "nats earned"), *numbers("<i8", "earned_rows"), *numbers("?", "is_clear")])
RIVAL = np.dtype([*numbers("<f8", "nats over_current"), *numbers("<i8", "rows"), *numbers("?", "is_clear")])
DELIVERIES = np.dtype([*numbers("<f8", "last_at taken_at")])


class Tracker(Stored):
    progress: Annotated[Records, Array(PROGRESS, 1, working=dtype_of(tracker.Progress))]
    guesses: Annotated[Records, Array(GUESS, 16, working=dtype_of(tracker.Guess))]
    beliefs: Annotated[Floats, Array("<f8", 16, 3, "point")]


class Stack(Stored):
    gains: Annotated[Floats, Array("<f8", 10)]
    curvature: Annotated[Floats, Array("<f8", 10, 10)]
    open_gains: Annotated[Floats, Array("<f8", 10)]
    squares: Annotated[Floats, Array("<f8", 10)]
    weights: Annotated[Floats, Array("<f8", 10)]
    periods: Annotated[Records, Array(PERIODS, 1, working=dtype_of(stacking.Periods))]
    residuals: Annotated[Floats, Array("<f8", "width")]


class Snapshots(Stored):
    times: Annotated[Floats, Array("<f8", 14)]
    points: Annotated[Floats, Array("<f8", 14, 11, "point")]
    used: Annotated[Ints, Array("<i8", 1)]


class Candidates(Stored):
    spread: Annotated[Records, Array(SPREAD, 1, working=dtype_of(spread.Spread))]
    frame: Annotated[Records, Array(FRAME, 1, working=dtype_of(fit.Frame))]
    points: Annotated[Floats, Array("<f8", 11, "point")]
    beliefs: Annotated[Floats, Array("<f8", 7, 3, "point")]
    tracker: Tracker
    stack: Stack
    snapshots: Snapshots


class Gate(Stored):
    permission: Annotated[Records, Array(PERMISSION, 1, working=dtype_of(gate.Permission))]
    verdict: Annotated[Records, Array(VERDICT, 1, working=dtype_of(gate.Verdict))]
    curvature: Annotated[Floats, Array("<f8", 3, "point")]
    served: Annotated[Floats, Array("<f8", "point")]
    target: Annotated[Floats, Array("<f8", "point")]


class Shadow(Stored):
    candidates: Candidates
    gate: Gate
    lead: Annotated[Records, Array(LEAD, 1, working=dtype_of(leads.Lead))]
    rivals: Annotated[Records, Array(RIVAL, 3, working=dtype_of(leads.Rival))]
    deliveries: Annotated[Records, Array(DELIVERIES, 1, working=dtype_of(shadow.Deliveries))]
