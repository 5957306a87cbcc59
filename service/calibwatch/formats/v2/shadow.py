"""The candidate maps that run beside the served one. A point has a slope and then the shifts."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Ints, Records, dtype_of
from calib_core.watch import spread
from calib_core.watch.refit import fit, gate, leads, shadow, stacking, swings, tracker
from calibwatch.formats.schema import Array, Stored, numbers, require

PROGRESS = np.dtype(
    [
        *numbers("<i8", "leader guessed"),
        *numbers("<f8", "information_unguessed"),
        *numbers("?", "is_reversed"),
    ]
)
GUESS = np.dtype([*numbers("<f8", "weight"), *numbers("<i8", "row"), *numbers("<f8", "at")])
PERIODS = np.dtype([*numbers("<f8", "ends_at")])
SPAN = np.dtype(
    [
        *numbers("<f8", "ends_at delay last_delay"),
        *numbers("<i8", "closed"),
        *numbers("<f8", "mean dispersion"),
    ]
)
DISPERSIONS = np.dtype([*numbers("<f8", "of_any too_brief")])
SPREAD = np.dtype([*numbers("<f8", "weight centre width")])
FRAME = np.dtype([*numbers("<f8", "centre width reach")])
PERMISSION = np.dtype(
    [
        *numbers("<f8", "tolerance version_cost"),
        *numbers("?", "may_scale may_shift shape_is_base is_alarmed has_drifted wanders may_change"),
        *numbers("?", "may_follow offsets_are_due"),
        *numbers("<f8", "not_before seconds_between_versions seconds_to_serve"),
    ]
)
VERDICT = np.dtype([*numbers("<f8", "gap regret"), *numbers("?", "is_base is_due is_forced")])
LEAD = np.dtype([*numbers("<f8", "nats earned"), *numbers("<i8", "earned_rows"), *numbers("?", "is_clear")])
RIVAL = np.dtype(
    [*numbers("<f8", "nats over_current lost"), *numbers("<i8", "rows"), *numbers("?", "is_clear")]
)
DELIVERIES = np.dtype([*numbers("<f8", "last_at taken_at")])


class Tracker(Stored):
    progress: Annotated[Records, Array(PROGRESS, 1, working=dtype_of(tracker.Progress))]
    guesses: Annotated[Records, Array(GUESS, 16, working=dtype_of(tracker.Guess))]
    beliefs: Annotated[Floats, Array("<f8", 16, 3, "point")]


class Stack(Stored):
    gains: Annotated[Floats, Array("<f8", "candidates")]
    curvature: Annotated[Floats, Array("<f8", "candidates", "candidates")]
    open_gains: Annotated[Floats, Array("<f8", "candidates")]
    squares: Annotated[Floats, Array("<f8", "candidates")]
    weights: Annotated[Floats, Array("<f8", "candidates")]
    periods: Annotated[Records, Array(PERIODS, 1, working=dtype_of(stacking.Periods))]


class Snapshots(Stored):
    times: Annotated[Floats, Array("<f8", 14)]
    points: Annotated[Floats, Array("<f8", 14, "points", "point")]
    used: Annotated[Ints, Array("<i8", 1)]


class Swings(Stored):
    dispersions: Annotated[Records, Array(DISPERSIONS, 1, working=dtype_of(swings.Dispersions))]
    spans: Annotated[Records, Array(SPAN, 4, working=dtype_of(swings.Span))]
    sums: Annotated[Floats, Array("<f8", 4, 3, 3, "point")]


class Candidates(Stored):
    spread: Annotated[Records, Array(SPREAD, 1, working=dtype_of(spread.Spread))]
    frame: Annotated[Records, Array(FRAME, 1, working=dtype_of(fit.Frame))]
    points: Annotated[Floats, Array("<f8", 11, "point")]
    beliefs: Annotated[Floats, Array("<f8", 7, 3, "point")]
    tracker: Tracker
    stack: Stack
    snapshots: Snapshots
    swings: Swings

    def verify(self) -> None:
        """Compiled code checks no index."""
        shapes = self.snapshots.points.shape[1:], (len(self.stack.gains) + 1, self.swings.sums.shape[-1])
        require(
            set(shapes) == {self.points.shape}, f"candidates of {self.points.shape} have parts of {shapes}"
        )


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
