"""The positives by age of a model whose labels take long, and when they are next looked at."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.nowcast import cohorts
from calibwatch.formats.schema import Array, Stored, numbers, require

STATE = np.dtype(
    numbers(
        "<i8", "step_seconds first now delivered delivered_positives paused_steps usual_pause retired resumed"
    )
)


class Cohorts(Stored):
    state: Annotated[Records, Array(STATE, 1, working=cohorts.STATE)]
    positives: Annotated[Records, Array("<f4", "cohorts", "ages")]
    weights: Annotated[Floats, Array("<f8", "cohorts", 20)]
    scores: Annotated[Floats, Array("<f8", "cohorts", 20)]
    squares: Annotated[Floats, Array("<f8", "cohorts")]
    past: Annotated[Floats, Array("<f8", 64, 3)]

    def verify(self) -> None:
        rows, ages = self.positives.shape
        require(
            rows == ages + 1 > 1 and self.state["step_seconds"][0] > 0, "the cohorts do not fit their ages"
        )


class Nowcast(Stored):
    cohorts: Cohorts
    side: int
    began: int
    confirmed: int
    speed: float
    past_horizon: float


class Outlook(Stored):
    nowcast: Nowcast | None
    since: float
    settled_to: float
    version: int
    has_proposed: bool
    swing: float
    burst_to: float


class EarlyWarning(Stored):
    outlooks: dict[int, Outlook]
    events: int
    positives: int
    positives_needed: int
    looked_at: float
    due_at: float
