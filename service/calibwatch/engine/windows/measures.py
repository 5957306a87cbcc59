"""From buckets to equal-width bins, and from those to measures."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.assemble import BRIER_TERMS
from calib_core.sums import N_SUMS, binned_measures
from calibwatch.engine.windows import tally
from calibwatch.engine.windows.buckets import OVER_TIME, POINT, Bucket

_bin_of_cells = cache(tally.bin_of_cells)


def in_bins(buckets: Iterable[Bucket], channels: int, bins: int, segments: int) -> Floats:
    """Sums as [segment, view, channel, bin, sum]."""
    totals = np.zeros((1 + segments, len(tally.VIEWS), channels, bins, N_SUMS))
    for bucket in buckets:
        tally.add_bins(bucket.keys, bucket.sums, _bin_of_cells(bins), totals)
    return totals


def measures_of(bins: Floats) -> dict[str, Floats]:
    """From sums as [..., channel, bin, sum]. As in a report, K classes' Brier terms are summed over them."""
    by_channel = binned_measures(bins)
    measures = {name: values[..., 0] for name, values in by_channel.items()}
    if bins.shape[-3] > 1:
        measures |= {name: by_channel[name][..., 1:].sum(axis=-1) for name in BRIER_TERMS}
    return measures


def point_of(buckets: Sequence[Bucket], channels: int, bins: int) -> Records:
    """An array of one ``POINT``."""
    measures = measures_of(in_bins(buckets, channels, bins, 0)[0])
    earliest, latest = min(each.earliest for each in buckets), max(each.latest for each in buckets)
    return np.array([(earliest, latest, measures["n"][0], *(measures[name] for name in OVER_TIME))], POINT)
