"""Calibration where decisions change: just around a threshold, and above it. A tie counts as above."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from calib_core import noise
from calib_core.arrays import Floats
from calib_core.cells import EDGES
from calib_core.scores import to_logits, to_probabilities
from calib_core.sums import COUNT, WEIGHT, Sampling, bin_means, ratio

MAX_THRESHOLDS = 8
# How far on the logit "just around" reaches, at least. Wider has more pairs, and says less of the threshold.
NEAR_LOGIT = 0.2
ZONES = 4
"""Far below, just below, just above and far above."""
_PARTS = np.array(
    [[[0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], [[0, 0, 1, 1], [1, 0, 0, 0], [0, 1, 0, 0]]], float
)
"""The zones that are near and those that are above, each followed by the others."""


def checked_thresholds(thresholds: Iterable[float]) -> tuple[float, ...]:
    checked = tuple(sorted({float(each) for each in thresholds}))
    if len(checked) > MAX_THRESHOLDS or not all(0 < each < 1 for each in checked):
        raise ValueError(f"expected up to {MAX_THRESHOLDS} thresholds between 0 and 1, such as 0.02 and 0.5")
    return checked


@lru_cache(maxsize=4096)
def zone_edges(threshold: float) -> Floats:
    """The outer zones begin on the grid of cells, so that windows can tell them for earlier pairs too."""
    low, high = to_probabilities(to_logits([threshold]) + np.array([-NEAR_LOGIT, NEAR_LOGIT]))
    edges = np.array(
        [0, EDGES[EDGES.searchsorted(low, "right") - 1], threshold, EDGES[EDGES.searchsorted(high)], 1]
    )
    edges.flags.writeable = False
    return edges


def threshold_figures(sums: Floats, dispersion: float = 1.0) -> dict[str, Floats]:
    """From sums as [..., zone, sum]: each figure as [..., near or above]. ``dispersion`` is for clusters."""
    parts = _PARTS @ sums[..., np.newaxis, :, :]
    score, rate = bin_means(parts)
    hits, misses, odds_factor = Sampling(parts, rate).counts()
    low, high = noise.rate_interval(noise.Counts(hits / dispersion, misses / dispersion, odds_factor))
    weight = parts[..., 0, WEIGHT]
    means = {"mean_score": score, "observed_rate": rate, "low": low, "high": high}
    counts = {
        "n": parts[..., 0, COUNT].round(),
        "share": ratio(weight, parts[..., WEIGHT].sum(axis=-1), np.nan),
    }
    return counts | {name: np.where(counts["n"] > 0, each[..., 0], np.nan) for name, each in means.items()}


def threshold_reports(
    thresholds: Sequence[float], sums: Floats, dispersion: float = 1.0
) -> list[dict[str, Any]]:
    """From sums as [threshold, zone, sum]."""
    figures = threshold_figures(sums, dispersion)

    def part(at: int, which: int, lower: float, upper: float) -> dict[str, Any]:
        own = {name: None if np.isnan(v := each[at, which]) else float(v) for name, each in figures.items()}
        interval = [own.pop("low"), own.pop("high")]
        known = {"n": int(own["n"] or 0), "interval": interval if own["n"] else None}
        return {"lower": lower, "upper": upper} | own | known

    return [
        {
            "threshold": each,
            "near": part(at, 0, *zone_edges(each)[1::2].tolist()),
            "above": part(at, 1, each, 1.0),
        }
        for at, each in enumerate(thresholds)
    ]
