"""The stray misses that a fit sets aside."""

from dataclasses import replace

import numpy as np

from calib_core.arrays import Bools, Floats
from calib_core.calibrators.platt import Platt
from calib_core.calibrators.sample import Sample
from calib_core.calibrators.temperature import Temperature
from calib_core.strays import FEW_MISSES, SUSPECT, least_chance, unexplained

# A map must allow for misses that recur among scores that the model often gives. A larger share suits the
# other rows better, and costs those scores more log loss.
_MOST_CERTAIN_SHARE = 0.02
# The fit that judges suspects reads about this many scores. More place the borderline better, and are slower.
_PILOT_SCORES = 200_000


def stray_misses(sample: Sample) -> Bools:
    rows = np.arange(len(sample))

    def served_without(strays: Bools, logits: Floats) -> Floats:
        kept, share = ~strays, _PILOT_SCORES / sample.logits.size
        if share < 1:
            kept &= np.random.default_rng(0).random(len(sample)) < share
        pilot = (Platt if sample.width == 1 else Temperature).fit(replace(sample[kept], smoothing=True))
        served = pilot.apply_logits(logits)
        return np.column_stack([1 - served, served]) if served.ndim == 1 else served

    def chances_without(these: Bools) -> Floats:
        chances, served = np.ones(len(sample)), served_without(these, sample.logits[these])
        chances[these] = served[np.arange(len(served)), sample.outcomes[these]]
        return chances

    if sample.width == 1:
        suspects = sample.logits * (2 * sample.outcomes - 1) < np.log(SUSPECT)
    else:
        suspects = sample.logits[rows, sample.outcomes] < np.log(SUSPECT)
    strays = unexplained(suspects, chances_without, len(sample))
    if not strays.any():
        return strays
    share = sample.weights / sample.weights.sum()
    if share[strays].sum() * len(sample) < FEW_MISSES + 0.5:
        return strays
    certain = served_without(strays, sample.logits).max(axis=1) > 1 - least_chance(len(sample))
    return strays if share[certain | strays].sum() <= _MOST_CERTAIN_SHARE else np.zeros_like(strays)
