"""A model version's drift watch, its versions and its incidents. What has not changed is format 1's."""

from typing import Annotated, Literal

from calib_core.arrays import Bools, Floats, Records
from calib_core.watch import detector, dispersion, ranking, spread, step, tracker, weights
from calibwatch.formats.schema import Array, Stored
from calibwatch.formats.v1 import watch as v1

ScoreWatch = v1.ScoreWatch


class Detector(v1.Detector):
    groups: Annotated[Records, Array(v1.GROUP, "groups", working=detector.GROUP)]
    bets: Annotated[Records, Array(v1.BET, "groups", 2, "directions", working=detector.BET)]


class Judge(Stored):
    steps: Annotated[Records, Array(v1.STEP, 1, working=step.STEP)]
    typical_weights: Annotated[Records, Array(v1.TYPICAL_WEIGHT, "outcomes", working=weights.TYPICAL_WEIGHT)]
    spreads: Annotated[Records, Array(v1.SPREAD, 1, working=spread.SPREAD)]
    stretches: Annotated[Records, Array(v1.STRETCH, 2, "directions", "lengths", working=dispersion.STRETCH)]
    rankings: Annotated[Records, Array(v1.RANKING, 1, working=ranking.RANKING)]
    trackers: Annotated[Records, Array(v1.TRACKER, 1, working=tracker.TRACKER)]
    guesses: Annotated[Records, Array(v1.GUESS, "guesses", working=tracker.GUESS)]
    overall: Detector
    segments: Detector


class Mender(v1.Mender):
    judge: Judge  # type: ignore[assignment]


class Incident(v1.Incident):
    kind: Literal["drift", "segment", "retrain", "early_warning"]  # type: ignore[assignment]


class Incidents(v1.Incidents):
    all: list[Incident]  # type: ignore[assignment]


class Settled(v1.Settled):
    known_at: Annotated[Floats, Array("<f8", "rows")]
    ends_delivery: Annotated[Bools, Array("?", "rows")]
    may_be_biased: Annotated[Bools, Array("?", "rows")]


class Watch(Stored):
    width: int
    mender: Mender
    log: Incidents
    waiting: Settled
    judged: int
