"""Format 1: a model version's drift watch, its versions and its incidents."""

from typing import Annotated, Any, Literal

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calib_core.calibrators import Calibrator
from calibwatch.formats.schema import Array, Stored, numbers

STEP = np.dtype(
    [
        *numbers("<f8", "tolerance events_per_false_alarm seconds_per_false_alarm"),
        *numbers("<i8", "may_scale may_shift may_offer map_is_curved offer_row review_row refitted_row"),
        *numbers("<i8", "mended_row"),
        *numbers("<f8", "restless_until_information fit_error"),
        *numbers("<i8", "row"),
        *numbers("<f8", "at latest_at seconds_a_row budget_a_row information dispersion fit_dispersion"),
        *numbers("<i8", "has_segments"),
        *numbers("<f8", "flagged_share"),
        *numbers("<i8", "last_outcome varied_row missing_row missing_was_late"),
        *numbers("<f8", "fair_at_information"),
        *numbers("<i8", "labels_are_fair"),
        ("missed_logits", "<f8", (2,)),
        *numbers("<f8", "certain_misses"),
        *numbers("<i8", "certainty_fails is_overtaken"),
        *numbers("<f8", "probation_information probation_total probation_run"),
        *numbers("<i8", "probation_failed"),
    ]
)
TYPICAL_WEIGHT = np.dtype(numbers("<f8", "rows level mean size_biased rows_since_heavy far_run"))
SPREAD = np.dtype(numbers("<f8", "weight centre width"))
STRETCH = np.dtype(numbers("<f8", "score square last_score last_square seen expected ratio error clustered"))
RANKING = np.dtype(
    numbers("<f8", "information gini claimed best lost run run_row run_at run_information run_gini")
)
TRACKER = np.dtype(
    numbers("<f8", "a b new_regime reversed leader guessed information_unguessed scored_a scored_b")
    + numbers("<f8", "scored_new_regime gain gap lead lead_rows early ready")
)
GUESS = np.dtype(numbers("<f8", "weight a b aa ab bb keep row at"))
GROUP = np.dtype(numbers("<f8", "waiting_rows wealth alarmed calm_information seen_at"))
BET = np.dtype([("wealth", "<f8", (3,)), *numbers("<f8", "run run_row run_at run_score run_variance")])

Evidence = dict[str, Any]


class Detector(Stored):
    prior: Annotated[Floats, Array("<f8", "directions", 3)]
    groups: Annotated[Records, Array(GROUP, "groups")]
    sums: Annotated[Floats, Array("<f8", "groups", "terms", "directions")]
    bets: Annotated[Records, Array(BET, "groups", 2, "directions")]


class Judge(Stored):
    steps: Annotated[Records, Array(STEP, 1)]
    typical_weights: Annotated[Records, Array(TYPICAL_WEIGHT, "outcomes")]
    spreads: Annotated[Records, Array(SPREAD, 1)]
    stretches: Annotated[Records, Array(STRETCH, 2, "directions", "lengths")]
    rankings: Annotated[Records, Array(RANKING, 1)]
    trackers: Annotated[Records, Array(TRACKER, 1)]
    guesses: Annotated[Records, Array(GUESS, "guesses")]
    overall: Detector
    segments: Detector


class History(Stored):
    """A ring of the latest of ``rows`` rows, with one time for each block of 32."""

    logits: Annotated[Records, Array("<f4", "kept", "width")]
    outcomes: Annotated[Ints, Array("<i2", "kept")]
    weights: Annotated[Records, Array("<f4", "kept")]
    block_at: Annotated[Floats, Array("<f8", "blocks")]
    rows: int


class Version(Stored):
    version: int
    at: float
    calibrator: Calibrator
    source: Literal["initial", "refit", "registered", "rollback"]
    reason: str
    fitted_on: Evidence | None
    evidence: Evidence | None


class Candidate(Stored):
    calibrator: Calibrator
    fitted_on: Evidence
    evidence: Evidence
    from_kept_rows: bool


class Decision(Stored):
    at: float
    action: str
    reason: str
    evidence: Evidence | None


class Registry(Stored):
    versions: list[Version]
    decisions: list[Decision]
    pinned: bool
    awaiting: Candidate | None
    numbers_kept: int


class Mender(Stored):
    width: int
    judge: Judge
    history: History
    registry: Registry
    reference: Version | None
    changed_row: int
    refusals_in_a_row: int
    refusals_since_alarm: int
    alarmed_at_information: float
    promotions: int
    rejections: int
    rollbacks: int


class Incident(Stored):
    kind: Literal["drift", "segment", "retrain"]
    at: float
    changed_at: float
    reason: str
    direction: str
    size: Evidence
    segment: int | None
    class_index: int | None
    cleared_at: float | None


class Incidents(Stored):
    width: int
    all: list[Incident]
    opened: int
    cleared_rows: dict[int, int]


class Settled(Stored):
    logits: Annotated[Floats, Array("<f8", "rows", ...)]
    outcomes: Annotated[Ints, Array("<i2", "rows")]
    weights: Annotated[Floats, Array("<f8", "rows")]
    predicted_at: Annotated[Floats, Array("<f8", "rows")]
    settled_at: Annotated[Floats, Array("<f8", "rows")]
    segments: Annotated[Ints, Array("<u2", "rows", "dimensions")]
    timing: Annotated[Ints, Array("i1", "rows")]


class Watch(Stored):
    width: int
    mender: Mender
    log: Incidents
    waiting: Settled
    judged: int


class ScoreWatch(Stored):
    width: int
    recent: Annotated[Records, Array("<f4", "recent", ...)]
    recent_weights: Annotated[Records, Array("<f4", "recent")]
    sampled: Annotated[Records, Array("<f4", "sampled", ...)]
    summaries: list[tuple[float, float]]
    rows: int
    warning_blocks: int
    shifted_at: float | None
