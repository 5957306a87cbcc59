"""The run-off triangle of a model's positives, and the delay curve that the chain ladder learns from it.

Row ``a`` is the cohort that is ``a`` steps old, and has its columns up to ``a``. The last row pools all older
cohorts. See Mack (1993) for the method, and Renshaw and Verrall (1998) for it as a Poisson model.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats

ENOUGH_POSITIVES = 50  # to show a curve's tail, or a level to compare with; fewer do so sooner, on less
BLOCKS_A_HORIZON = 8  # in which swings are measured; more see quicker swings, through more noise
LARGEST_SHIFT = 4.0  # on the logit, where no positive has come; more trusts a smaller count further
TINY = 1e-12


class Triangle(NamedTuple):
    """``served`` is what the current map makes of each bin of scores, which holds ``weights``.

    ``scores`` sums each cohort's raw scores. ``past`` has the positives, scores and weight of each block of
    the pooled cohorts, latest first.
    """

    positives: Floats
    weights: Floats
    served: Floats
    usual_weight: Floats
    scores: Floats
    past: Floats

    def in_positives(self, rows: int) -> "Triangle":
        """Rescaled so that counts in the youngest ``rows`` vary about as Poisson counts do."""
        expected = self.expected()[:rows]
        unit = float(expected @ self.usual_weight[:rows] / max(expected.sum(), 1e-300)) or 1.0
        return Triangle(*(each / unit for each in self))._replace(served=self.served)

    def expected(self, shift: float = 0.0) -> Floats:
        """Each cohort's positives by the horizon, if the map is right but for ``shift`` on the logit."""
        raised = self.served * np.exp(shift)
        return np.asarray((self.weights * raised / (raised + 1 - self.served)).sum(axis=1))

    def shift_to(self, seen: float, shares: Floats) -> float:
        """The shift at which the youngest cohorts expect ``seen``, given the shares of theirs that are in."""
        rows, shift = len(shares), 0.0
        weights, served = self.weights[:rows] * shares[:, None], self.served[:rows]
        for _ in range(30):
            raised = served * np.exp(shift)
            moved = raised / (raised + 1 - served)
            total, slope = (weights * moved).sum(), (weights * moved * (1 - moved)).sum()
            step = np.clip((seen - total) / max(slope, TINY), -1, 1)
            before, shift = shift, float(np.clip(shift + step, -LARGEST_SHIFT, LARGEST_SHIFT))
            if abs(shift - before) < 1e-4:
                break
        return shift


def chain_ladder(positives: Floats, youngest: int = 0) -> Floats:
    """The share of positives that has come by each age, of all that come by the oldest age yet seen.

    Each age is compared with the one before it within the same cohorts, so a change of rate does not bend the
    curve. Cohorts under ``youngest`` are left out.
    """
    so_far = np.maximum(positives.cumsum(axis=1), 0)
    so_far[:youngest] = 0
    older = so_far[::-1].cumsum(axis=0)[::-1]
    before, after = older.diagonal(-1)[:-1], older.diagonal()[1:]
    links = np.divide(before, after, out=np.ones(len(after)), where=after > TINY)
    return np.append(np.minimum(links, 2)[::-1].cumprod()[::-1], 1.0)


def is_complete(positives: Floats) -> bool:
    return bool(positives[-2:].sum() >= ENOUGH_POSITIVES)


class DelayCurve(NamedTuple):
    """``shares`` of the positives have come by ``ages``, in seconds. Until ``complete``, more may follow."""

    ages: Floats
    shares: Floats
    positives: float
    complete: bool

    @classmethod
    def of(cls, positives: Floats, shares: Floats, step_seconds: int) -> Self:
        """A cohort's predictions are on average half a step old when its own step ends."""
        reached = np.flatnonzero(positives.any(axis=1)).max(initial=0) + 1
        ages = (np.arange(len(shares)) + 0.5) * step_seconds
        rising = np.minimum(np.maximum.accumulate(shares), 1)
        return cls(ages[:reached], rising[:reached], float(positives.sum()), is_complete(positives))

    def quantiles(self, shares: Sequence[float]) -> Floats:
        return np.asarray(np.interp(shares, np.append(0, self.shares), np.append(0, self.ages)))
