"""Do the young cohorts' positives come at another speed, and is their number off whatever the speed?

Speed shows in the ages at which a cohort's positives came, given how many it has. That likelihood owes
nothing to the rate, so a drift cannot pass for a change of speed.
"""

import math
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.nowcast.change import ChangePoint, log_ratio
from calib_core.nowcast.triangle import TINY, Triangle, chain_ladder

SPEEDS = 2 ** (np.arange(-48, 33) / 16)  # from 8 times slower to 4 times faster
_SAME = int(np.searchsorted(SPEEDS, 1))
_BIN_POSITIVES, _MOST_BINS = 60, 16  # finer bins would take the older cohorts' noise for the curve's shape
_STRAYS = 0.005  # a share of positives that may come at any age, so that no single one is impossible
_SPEED_ERROR = 0.75  # the true speed may be this much lower than a first estimate; lower hides more drift
_STARTS = 8  # of a change of speed; more date it better, and cost time
NEGLIGIBLE_SPEED = 0.1  # on the log; a busy model proves differences that change nothing


class Timing(NamedTuple):
    """Of the youngest ``cohorts``. Evidence is in nats."""

    cohorts: int
    speed: float
    speed_evidence: float
    shift: float
    """On the logit, at that speed."""
    rate_evidence: float
    """That the map is off by more than the tolerance, against the speed that best excuses it."""
    share_in: float
    """By the older cohorts' curve, the share of the oldest young cohort's positives that has come."""
    past_horizon: float
    """The share that this speed, or one a little slower, puts beyond the horizon."""


def timing_of(triangle: Triangle, change: ChangePoint, cohorts: int, tolerance: float) -> Timing:
    curve = np.maximum.accumulate(chain_ladder(triangle.positives, cohorts))
    older = triangle.positives[cohorts:].sum(axis=0).cumsum()
    knots = _knots(older)
    smooth = (1 - _STRAYS) * curve[knots - 1] + _STRAYS * knots / len(curve)
    ages = SPEEDS[:, None] * (np.arange(cohorts) + 0.5)
    shares = np.interp(ages, np.append(0, knots - 0.5), np.append(0, smooth))  # [speed, age]
    due = np.diff(shares, axis=1, prepend=0) + _STRAYS**2 / len(curve)

    positives = np.maximum(triangle.positives[:cohorts, :cohorts], 0)
    totals, bins = positives.sum(axis=1), np.append(0, knots[knots < cohorts])
    seen = np.add.reduceat(positives.sum(axis=0), bins)
    reached = (totals / shares)[:, ::-1].cumsum(axis=1)[:, ::-1]
    by_bin = np.add.reduceat(reached[_SAME] * due, bins, axis=1)
    likelihood = np.log(np.maximum(by_bin, TINY)) @ seen - np.log(shares) @ totals
    best = int(likelihood.argmax())

    # A shape that no speed explains is a reason to trust none of this.
    noise, freedom = 1 + totals.sum() / max(older[cohorts - 1], TINY), max(len(bins) - 2, 1)
    misfit = 2 * log_ratio(seen, np.add.reduceat(reached[best] * due[best], bins)).sum() / noise / freedom
    dispersion = max(change.dispersion, float(misfit) - math.sqrt(2 / freedom))
    fewest, most = (change.level * shares @ triangle.expected(s * tolerance)[:cohorts] for s in (-1, 1))
    excused = likelihood - log_ratio(totals.sum(), np.clip(totals.sum(), fewest, most))
    is_other = abs(math.log(SPEEDS[best])) > NEGLIGIBLE_SPEED
    return Timing(
        cohorts,
        float(SPEEDS[best]),
        is_other * float((likelihood[best] - likelihood[_SAME]) / (noise * dispersion)),
        triangle.shift_to(totals.sum() / max(change.level, TINY), shares[best]),
        float((likelihood[best] - excused.max()) / (noise * dispersion)),
        float(curve[cohorts - 1]),
        1 - float(np.interp(SPEEDS[best] * _SPEED_ERROR * len(curve), np.arange(len(curve)) + 0.5, curve)),
    )


def likeliest_timing(triangle: Triangle, change: ChangePoint, tolerance: float) -> Timing:
    """Older cohorts catch up, so a change of speed may have begun before the count shows it."""
    totals = triangle.positives.sum(axis=1).cumsum()
    # The oldest third of the positives give the curve.
    oldest = max(int(np.searchsorted(totals[:-1], totals[-1] * 2 / 3)), change.cohorts)
    starts = np.unique(np.linspace(change.cohorts, oldest, _STARTS).astype(int)).tolist()
    return max(
        (timing_of(triangle, change, each, tolerance) for each in starts), key=lambda t: t.speed_evidence
    )


def _knots(so_far: Floats) -> Ints:
    """The ends of bins of age with like shares of these cumulative positives. A crowded age gets its own."""
    total = max(float(so_far[-1]), 1)
    bins, end = int(np.clip(total / _BIN_POSITIVES, 2, _MOST_BINS)), min(max(0.01, 15 / total), 0.25)
    ages = np.searchsorted(np.maximum.accumulate(so_far), total * np.linspace(end, 1 - end, bins))
    ages = np.minimum(ages, len(so_far) - 1)
    crowded = ages[(np.diff(so_far, prepend=0)[ages] > total / bins) & (ages > 0)]
    return np.unique(np.concatenate([crowded, ages + 1, [len(so_far)]]))
