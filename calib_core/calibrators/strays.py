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


def stray_misses(sample: Sample) -> Bools:
    rows = np.arange(len(sample))

    def served_without(strays: Bools) -> Floats:
        pilot = (Platt if sample.width == 1 else Temperature).fit(replace(sample[~strays], smoothing=True))
        served = pilot.apply_logits(sample.logits)
        return np.column_stack([1 - served, served]) if served.ndim == 1 else served

    if sample.width == 1:
        suspects = sample.logits * (2 * sample.outcomes - 1) < np.log(SUSPECT)
    else:
        suspects = sample.logits[rows, sample.outcomes] < np.log(SUSPECT)
    strays = unexplained(suspects, lambda these: served_without(these)[rows, sample.outcomes], len(sample))
    if not strays.any():
        return strays
    share = sample.weights / sample.weights.sum()
    if share[strays].sum() * len(sample) < FEW_MISSES + 0.5:
        return strays
    certain = served_without(strays).max(axis=1) > 1 - least_chance(len(sample))
    return strays if share[certain | strays].sum() <= _MOST_CERTAIN_SHARE else np.zeros_like(strays)
