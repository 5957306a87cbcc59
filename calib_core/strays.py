"""Rows that were all but certain and wrong, and too few to say anything of the rest.

Log loss has no bound, so one miss at a score of 1 would outweigh a hundred sound rows and flatten a line.
Being far out is judged by a fit to the other rows, so the misses of an over-confident model are no strays.
"""

from collections.abc import Callable

import numpy as np

from calib_core.arrays import Bools, Floats
from calib_core.logistic import NoFitError

# Only a row that the raw score gave this little is examined. More costs a second fit more often.
SUSPECT = 1e-4
# A sound map meets a stray in one sample of so many. Fewer would set aside honest surprises.
_SAMPLES_PER_STRAY = 100
# More misses than this are how the model behaves. A larger limit suits the other rows better.
FEW_MISSES = 3


def least_chance(rows: float) -> float:
    return 1 / (_SAMPLES_PER_STRAY * rows)


def unexplained(suspects: Bools, chances_without: Callable[[Bools], Floats], rows: float) -> Bools:
    """`chances_without` fits all but the given rows, and gives at least their chances of their outcomes.

    A suspect that the fit explains goes back in, and the flatter fit may then explain others.
    """
    while suspects.any():
        try:
            still = suspects & (chances_without(suspects) < least_chance(rows))
        except NoFitError:
            return np.zeros_like(suspects)
        if (still == suspects).all():
            break
        suspects = still
    return suspects
