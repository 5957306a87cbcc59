"""Keeps labels that are missing in one segment from faking a drift there.

A few missing labels do not matter overall, but they may all belong to one small segment. Each segment runs
a debt that its missing labels raise and its labelled rows pay off. While it is in debt, its rows are
judged overall but not as that segment's.
"""

import math

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled

ALLOWED_PER_INFORMATION = 0.02
TOO_MANY, MOST = 3.0, 20.0


@compiled
def hide_incomplete_segments(missing: Floats, segments: Records, logits: Floats, signs: Ints) -> None:
    """``logits`` is [row, width]; a sign of 0 marks a row that is left out for its missing label."""
    width = logits.shape[1]
    for row in range(len(signs)):
        for column in range(segments.shape[1]):
            segment = segments[row, column]
            if signs[row] == 0:
                missing[segment] = min(missing[segment] + 1, MOST)
            elif missing[segment] > 0:
                information = 1 / (2 + 2 * math.cosh(logits[row, 0])) if width == 1 else 1 / width
                missing[segment] = max(missing[segment] - ALLOWED_PER_INFORMATION * information, 0)
                if missing[segment] > TOO_MANY:
                    segments[row, column] = 0
