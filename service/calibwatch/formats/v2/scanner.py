"""The state of the compiled loop that tests for drift."""

from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Ints, Records, dtype_of
from calib_core.watch import blocks, outcomes, scan, spread, weights
from calib_core.watch.detect import budget, detector, dispersion, ranking, recent, segments
from calibwatch.formats.schema import Array, Stored, numbers
from calibwatch.formats.v2.shadow import SPREAD, Shadow

GROUP = np.dtype(
    [
        *numbers("<i8", "waiting_rows stepped_row"),
        *numbers("<f8", "wealth"),
        *numbers("?", "is_alarmed"),
        *numbers("<f8", "calm_information"),
        *numbers("<i8", "calm_row"),
        *numbers("<f8", "seen_at mean_served mass"),
    ]
)
BET = np.dtype(
    [
        ("wealth", "<f8", (3,)),
        *numbers("<f8", "run"),
        *numbers("<i8", "run_row"),
        *numbers("<f8", "run_at run_score run_variance"),
    ]
)
LIMITS = np.dtype([*numbers("<f8", "tolerance events_per_false_alarm seconds_per_false_alarm")])
BUDGET = np.dtype([*numbers("<f8", "seconds_a_row a_row")])
STRETCH = np.dtype(
    [
        *numbers("<f8", "score square last_score last_square seen expected ratio error"),
        *numbers("?", "clustered"),
        *numbers("<i8", "skipped"),
    ]
)
CLUSTERS = np.dtype([*numbers("<f8", "dispersion")])
TRAFFIC = np.dtype([*numbers("?", "has_segments"), *numbers("<f8", "flagged_share")])
PART = np.dtype(
    [
        *numbers("<i8", "row rows pairs"),
        *numbers("<f8", "earliest latest information residual rest_information rest_residual variance"),
        *numbers("<f8", "noise"),
        ("bins", "<f4", (3, 26)),
    ]
)
CLOCK = np.dtype([*numbers("<i8", "row"), *numbers("<f8", "at latest_at information")])
SAMPLE = np.dtype([*numbers("?", "was_learned may_be_biased predates_choice")])
RUNS = np.dtype(
    [
        *numbers("<i8", "outcome"),
        *numbers("?", "has_varied"),
        *numbers("<f8", "length longest"),
        *numbers("?", "is_stuck"),
    ]
)
CERTAIN_MISSES = np.dtype(
    [("logits", "<f8", (2,)), *numbers("<f8", "repeats blocks"), *numbers("?", "recur")]
)
TYPICAL_WEIGHT = np.dtype([*numbers("<f8", "rows level mean size_biased rows_since_heavy far_run")])
RANKING = np.dtype(
    [
        *numbers("<f8", "information gini claimed best"),
        *numbers("?", "is_lost"),
        *numbers("<f8", "run"),
        *numbers("<i8", "run_row"),
        *numbers("<f8", "run_at run_information run_gini"),
    ]
)


class Detector(Stored):
    prior: Annotated[Floats, Array("<f8", "directions", 3)]
    groups: Annotated[Records, Array(GROUP, "groups", working=dtype_of(detector.Group))]
    sums: Annotated[Floats, Array("<f8", "groups", 6, "directions")]
    bets: Annotated[Records, Array(BET, "groups", 2, "directions", working=dtype_of(detector.Bet))]


class DriftTest(Stored):
    limits: Annotated[Records, Array(LIMITS, 1, working=dtype_of(budget.Limits))]
    budget: Annotated[Records, Array(BUDGET, 1, working=dtype_of(budget.Budget))]
    spread: Annotated[Records, Array(SPREAD, 1, working=dtype_of(spread.Spread))]
    stretches: Annotated[Records, Array(STRETCH, 2, "directions", 4, working=dtype_of(dispersion.Stretch))]
    clusters: Annotated[Records, Array(CLUSTERS, 1, working=dtype_of(dispersion.Clusters))]
    dispersion: Annotated[Floats, Array("<f8", 2, "directions")]
    traffic: Annotated[Records, Array(TRAFFIC, 1, working=dtype_of(segments.Traffic))]
    overall: Detector
    segments: Detector


class Recent(Stored):
    parts: Annotated[Records, Array(PART, 32, working=dtype_of(recent.Part))]
    order: Annotated[Ints, Array("<i8", 32)]
    used: Annotated[Ints, Array("<i8", 1)]


class Scanner(Stored):
    clock: Annotated[Records, Array(CLOCK, 1, working=dtype_of(blocks.Clock))]
    sample: Annotated[Records, Array(SAMPLE, 1, working=dtype_of(scan.Sample))]
    runs: Annotated[Records, Array(RUNS, 1, working=dtype_of(outcomes.Runs))]
    misses: Annotated[Records, Array(CERTAIN_MISSES, 1, working=dtype_of(outcomes.CertainMisses))]
    typical_weights: Annotated[
        Records, Array(TYPICAL_WEIGHT, "outcomes", working=dtype_of(weights.TypicalWeight))
    ]
    ranking: Annotated[Records, Array(RANKING, 1, working=dtype_of(ranking.Ranking))]
    test: DriftTest
    recent: Recent
    shadow: Shadow
