"""Keeps missing labels from faking a drift, overall or in one segment.

Overall, a stretch with no label missing may be luck, and is then biased too, unless it is long. And a few
missing labels that do not matter overall may all belong to one small segment.
"""

import math

from calib_core.arrays import Floats, Ints, Records, dtype_of
from calib_core.compiled import compiled, compiled_step
from calib_core.watch import MISSING
from calibwatch.engine.join.layout import LEFT_OUT

# Labels that are missing or wrong for this share of the rarer class move the logit by a fifth of the default
# tolerance. More lets lossy feeds be judged, with more bias.
NEGLIGIBLE = 0.01
# A segment is judged while it lacks no more labels than this, beyond its negligible share. The count stops
# at MOST, so that it recovers from an outage. Both trade blind spells against bias in small segments.
TOO_MANY, MOST = 3.0, 20.0


class Recovery:
    """The class changes at a rate of 2p(1-p), so changes measure information without trusting any map."""

    changes_needed: int
    last_outcome: int


RECOVERY = dtype_of(Recovery)


@compiled_step
def may_be_biased(recovery: Recovery, outcome: int) -> bool:
    if outcome == MISSING:
        recovery.changes_needed = int(2 / NEGLIGIBLE)
    elif outcome != recovery.last_outcome:
        recovery.changes_needed, recovery.last_outcome = max(recovery.changes_needed - 1, 0), outcome
    return recovery.changes_needed > 0


@compiled
def hide_incomplete_segments(lacking: Floats, segments: Records, logits: Floats, timing: Ints) -> None:
    """Rows of a segment that lacks too many labels are judged overall alone. ``logits`` is [row, width]."""
    width = logits.shape[1]
    for row in range(len(timing)):
        for column in range(segments.shape[1]):
            segment = segments[row, column]
            if timing[row] == LEFT_OUT:
                lacking[segment] = min(lacking[segment] + 1, MOST)
            elif lacking[segment] > 0:
                information = 1 / (2 + 2 * math.cosh(logits[row, 0])) if width == 1 else 1 / width
                lacking[segment] = max(lacking[segment] - 2 * NEGLIGIBLE * information, 0)
                if lacking[segment] > TOO_MANY:
                    segments[row, column] = 0
