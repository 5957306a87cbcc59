"""From buckets to bins, and from those to measures."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.assemble import BRIER_TERMS
from calib_core.cells import Binning, fitting_binning
from calib_core.scores import chunks
from calib_core.sums import COUNT, N_SUMS, WEIGHT, Y, binned_measures
from calibwatch.engine.windows import tally
from calibwatch.engine.windows.buckets import OVER_TIME, POINT, Bucket

_bin_of_cells = cache(tally.bin_of_cells)


class Bins(NamedTuple):
    """Bins whose edges do not depend on the data, so that buckets and segments can share them."""

    number: int
    binning: Binning = "width"


def fitting_bins(buckets: Iterable[Bucket], channels: int, bins: int, binning: str) -> Bins:
    """Those that the setting names, or else those that suit the raw and the served scores."""
    if binning not in ("auto", "mass") or channels > 1:
        return Bins(bins, "logit" if binning == "logit" else "width")
    tenths = in_bins(buckets, 1, Bins(10), 0)[0, :, 0]
    raw = tenths[0].sum(axis=0)
    return Bins(bins, fitting_binning(tenths[..., COUNT], raw[Y] / (raw[WEIGHT] or 1)))


def in_bins(buckets: Iterable[Bucket], channels: int, bins: Bins, segments: int) -> Floats:
    """Sums as [segment, view, channel, bin, sum]."""
    totals = np.zeros((1 + segments, len(tally.VIEWS), channels, bins.number, N_SUMS))
    for bucket in buckets:
        tally.add_bins(bucket.keys, bucket.sums, _bin_of_cells(*bins), totals)
    return totals


def measures_of(bins: Floats) -> dict[str, Floats]:
    """From sums as [..., channel, bin, sum]. As in a report, K classes' Brier terms are summed over them."""
    by_channel = binned_measures(bins)
    measures = {name: values[..., 0] for name, values in by_channel.items()}
    if bins.shape[-3] > 1:
        measures |= {name: by_channel[name][..., 1:].sum(axis=-1) for name in BRIER_TERMS}
    return measures


def point_of(buckets: Sequence[Bucket], channels: int, bins: Bins) -> Records:
    earliest, latest = min(each.earliest for each in buckets), max(each.latest for each in buckets)
    return point_from(in_bins(buckets, channels, bins, 0)[0], earliest, latest)


def point_from(sums: Floats, earliest: float, latest: float) -> Records:
    """An array of one ``POINT``, from sums as [view, channel, bin, sum]."""
    return _points(sums[np.newaxis], [earliest], [latest])


def point_for_each(buckets: Sequence[Bucket], channels: int, bins: Bins) -> Records:
    """Measuring many together takes little longer than measuring one."""
    points = np.empty(len(buckets), POINT)
    for part in chunks(len(buckets), channels * bins.number):
        sums = np.array([in_bins([each], channels, bins, 0)[0] for each in buckets[part]])
        points[part] = _points(sums, *zip(*((b.earliest, b.latest) for b in buckets[part]), strict=True))
    return points


def _points(sums: Floats, earliest: Sequence[float], latest: Sequence[float]) -> Records:
    measures, points = measures_of(sums), np.empty(len(sums), POINT)
    points["earliest"], points["latest"], points["n"] = earliest, latest, measures["n"][:, 0]
    for name in OVER_TIME:
        points[name] = measures[name]
    return points
