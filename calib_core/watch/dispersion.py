"""How much noisier the residuals are than independent outcomes would make them.

Outcomes come in clusters: one user, one storm. Sums over neighbouring stretches of rows then differ
by more than their squares allow, while a lasting drift moves both sums alike and cancels.
"""

import math

import numpy as np

from calib_core.arrays import Floats, Records
from calib_core.compiled import compiled
from calib_core.watch.directions import UP_SQUARE

STRETCH_BLOCKS = (1, 4, 16)
MEMORY_STRETCHES = (512, 256, 128)
LARGEST_SURPRISE = 8.0
SIGNIFICANT_ERRORS = 3.0
WARM_UP_BLOCKS = 16

# One for each length of stretch, side and direction.
STRETCH = np.dtype(
    [(name, "f8") for name in ("score", "square", "last_score", "last_square", "seen", "expected")]
)


@compiled
def update_dispersion(stretches: Records, blocks: int, sums: Floats, dispersion: Floats) -> None:
    """Add one block's sums and write, for each side and direction, what evidence must be divided by."""
    # Until there are stretches to compare, assume the worst.
    unknown = 1 + (WARM_UP_BLOCKS / (blocks + 4)) ** 2
    dispersion[:] = 0.0
    clustered = np.zeros(dispersion.shape)
    for length in range(len(STRETCH_BLOCKS)):
        ended = blocks % STRETCH_BLOCKS[length] == 0
        compared = min(blocks // STRETCH_BLOCKS[length] - 1, 2 * MEMORY_STRETCHES[length])
        error = math.sqrt(3 / max(compared, 1))
        keep = 1 - 1 / MEMORY_STRETCHES[length]
        for side in range(2):
            for j in range(dispersion.shape[1]):
                each = stretches[length, side, j]
                each.score += sums[side, j]
                each.square += sums[UP_SQUARE + side, j]
                if ended:
                    if compared > 0:
                        expected = each.square + each.last_square
                        usual = max(each.seen / (each.expected + 1e-12), 1.0)
                        seen = min((each.score - each.last_score) ** 2, LARGEST_SURPRISE * usual * expected)
                        each.seen = keep * each.seen + seen
                        each.expected = keep * each.expected + expected
                    each.last_score, each.last_square = each.score, each.square
                    each.score = each.square = 0.0
                ratio = each.seen / (each.expected + 1.0)
                dispersion[side, j] = max(dispersion[side, j], ratio * (1 + error))
                clustered[side, j] += ratio > 1 + SIGNIFICANT_ERRORS * error
    for side in range(2):
        for j in range(dispersion.shape[1]):
            dispersion[side, j] = max(dispersion[side, j] if clustered[side, j] else 1.0, unknown)
