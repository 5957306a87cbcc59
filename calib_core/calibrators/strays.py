"""Rows that were all but certain and wrong, and too few to say anything of the rest.

Log loss has no bound, so one miss at a score of 1 would outweigh a hundred sound rows and flatten the map.
Being far out is judged by a fit to the other rows, so the misses of an over-confident model are no strays.
"""

from dataclasses import replace

import numpy as np

from calib_core.arrays import Bools, Floats
from calib_core.calibrators.platt import Platt
from calib_core.calibrators.sample import Sample
from calib_core.calibrators.temperature import Temperature
from calib_core.logistic import NoFitError

# Only a row that the raw score gave this little is examined. More costs a second fit more often.
_SUSPECT_LOG_ODDS = np.log(1e-4)
# A sound map meets a stray in one sample of so many. Fewer would set aside honest surprises.
_SAMPLES_PER_STRAY = 100
# Misses that recur, among scores that the model often gives, are how it behaves, and a map must allow for
# them. Larger limits suit the other rows better, and cost those scores more log loss.
_MOST_MISSES, _MOST_CERTAIN_SHARE = 3, 0.02


def stray_misses(sample: Sample) -> Bools:
    """A suspect that the fit explains goes back in, and the flatter fit may then explain others."""
    rows = np.arange(len(sample))
    if sample.width == 1:
        strays = sample.logits * (2 * sample.outcomes - 1) < _SUSPECT_LOG_ODDS
    else:
        strays = sample.logits[rows, sample.outcomes] < _SUSPECT_LOG_ODDS
    least, none = 1 / (_SAMPLES_PER_STRAY * len(sample)), np.zeros(len(sample), bool)
    while strays.any():
        try:
            others = replace(sample[~strays], smoothing=True)
            pilot = (Platt if sample.width == 1 else Temperature).fit(others)
        except NoFitError:
            return none
        served = _by_class(pilot.apply_logits(sample.logits))
        still = strays & (served[rows, sample.outcomes] < least)
        if (still == strays).all():
            share, certain = sample.weights / sample.weights.sum(), served.max(axis=1) > 1 - least
            are_few = share[strays].sum() * len(sample) < _MOST_MISSES + 0.5
            return strays if are_few or share[certain | strays].sum() <= _MOST_CERTAIN_SHARE else none
        strays = still
    return none


def _by_class(served: Floats) -> Floats:
    return np.column_stack([1 - served, served]) if served.ndim == 1 else served
