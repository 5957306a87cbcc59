"""The maps that the served one is compared with, and which version was in force when."""

import math
from bisect import bisect_right

import msgspec
import numpy as np

from calib_core.arrays import Floats
from calib_core.watch.numbering import SegmentNumbers
from calib_core.watch.records import Candidate, Settled, Version
from calib_core.watch.refit.batch import of_outcomes
from calib_core.watch.refit.leads import AS_SERVED, BASE, CHALLENGER, PREVIOUS
from calib_core.watch.refit.registry import MOST_VERSIONS, Registry


class Rivals(msgspec.Struct):
    """Times are on the predictions' clock. A rival is scored on the rows predicted since it became one.

    ``base_since`` is infinite while the base is what is served. ``in_force`` has (since, version number).
    """

    base: Version
    base_since: float = math.inf
    previous: Version | None = None
    challenger: Candidate | None = None
    challenger_since: float = math.inf
    in_force: list[tuple[float, int]] = []

    @property
    def are_scored(self) -> bool:
        return self.base_since < math.inf or bool(self.previous or self.challenger)

    def note_version(self, version: Version, since: float) -> None:
        self.in_force = [*self.in_force[-MOST_VERSIONS:], (since, version.version)]
        is_base = version.calibrator == self.base.calibrator
        self.base_since = math.inf if is_base else min(self.base_since, since)

    def forget_before(self, predicted_at: float) -> None:
        while len(self.in_force) > 1 and self.in_force[1][0] <= predicted_at:
            del self.in_force[0]

    def likelihoods(
        self, registry: Registry, rows: Settled, names: SegmentNumbers, predicted: Floats
    ) -> Floats:
        """As `leads` takes them. ``predicted`` must not fall."""
        if not self.are_scored:
            return np.empty((0, 0))
        outcomes = rows.outcomes
        found = np.full((AS_SERVED + 1, len(outcomes)), np.nan)

        def fill(place: int, holder: Version | Candidate | None, low: int, high: int | None = None) -> None:
            if holder and len(outcomes[low:high]):
                served = holder.calibrator.apply_logits(rows.logits[low:high])
                served = names.shifted(served, holder.calibrator.offsets, rows.segments[low:high])
                found[place, low:high] = of_outcomes(served, outcomes[low:high])

        fill(BASE, self.base, int(predicted.searchsorted(self.base_since)))
        fill(PREVIOUS, self.previous, 0)
        fill(CHALLENGER, self.challenger, int(predicted.searchsorted(self.challenger_since)))
        low = 0
        while low < len(outcomes):
            place = bisect_right(self.in_force, (predicted[low], math.inf))
            until = self.in_force[place][0] if place < len(self.in_force) else math.inf
            high = int(predicted.searchsorted(until))
            version = registry.find(self.in_force[place - 1][1]) if place else None
            fill(AS_SERVED, version or registry.current, low, high)
            low = high
        return found
