"""How much noisier the residuals are than independent outcomes would make them.

Outcomes come in clusters: one user, one storm. Sums over neighbouring stretches of rows then differ
by more than their squares allow, while a lasting drift moves both sums alike and cancels.
"""

import math

from calib_core.arrays import Floats, Records
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.detect.directions import UP, UP_SQUARE

STRETCH_BLOCKS = (1, 4, 16, 64)  # powers of two
# Longer memories are steadier, and slower to notice that clusters have come or gone.
MEMORY_STRETCHES = (512, 256, 128, 64)
# The start of a real drift also disturbs long stretches. So the short ones say whether there are
# clusters, and the long ones mostly how large they are.
EXCESS_IGNORED = (0.0, 0.0, 1.0, math.inf)
# Fewer of the longest learn large clusters sooner, and take a young model's step for one.
FEWEST_COMPARED = (1, 1, 1, 6)
# Lower values keep one real step from passing for clusters, and are slower to learn large clusters.
LARGEST_SURPRISE = 8.0
# Lower values are quieter on weak clusters, and slow the test on independent rows by chance.
SIGNIFICANT_ERRORS = 3.0
# Evidence is discounted while clusters could not yet have shown. That delays a new model's first alarm.
WARM_UP_BLOCKS = 16
# One real step can show as the first, and a young stream by chance as nearly the second.
INDEPENDENT, CLUSTERED = 2.0, 5.0


class Stretch:
    """One for each side, direction and length of stretch. The next ``skipped`` comparisons are not made."""

    score: float
    square: float
    last_score: float
    last_square: float
    seen: float
    expected: float
    ratio: float
    error: float
    clustered: bool
    skipped: int


class Clusters:
    """With no margin for its error: the first direction's, or the mean of all if larger."""

    dispersion: float


def pass_over_change(stretches: Records) -> None:
    """The step that a new map makes in the residuals is no cluster."""
    stretches["skipped"] = 2


@compiled_step
def _end_stretch(stretch: Stretch, length: int, blocks: int, shorter_ratio: float) -> None:
    """Compare the stretch with the one before it."""
    compared = min(blocks // STRETCH_BLOCKS[length] - 1, 2 * MEMORY_STRETCHES[length])
    if stretch.skipped:
        stretch.skipped -= 1
    elif compared > 0:
        keep = 1 - 1 / MEMORY_STRETCHES[length]
        expected = stretch.square + stretch.last_square
        most = LARGEST_SURPRISE * max(stretch.ratio, shorter_ratio) * expected
        stretch.seen = keep * stretch.seen + min((stretch.score - stretch.last_score) ** 2, most)
        stretch.expected = keep * stretch.expected + expected
    if compared >= FEWEST_COMPARED[length]:
        stretch.ratio, stretch.error = stretch.seen / (stretch.expected + 1), math.sqrt(3 / compared)
        # A young stream has few stretches to compare, so it gets the benefit of the doubt.
        errors = min(SIGNIFICANT_ERRORS, 0.5 + blocks / 150) / (2 if stretch.clustered else 1)
        stretch.clustered = stretch.ratio - 1 - EXCESS_IGNORED[length] > errors * stretch.error
    stretch.last_score, stretch.last_square = stretch.score, stretch.square
    stretch.score = stretch.square = 0.0


@compiled_stage
def update_dispersion(stretches: Records, blocks: int, sums: Floats, dispersion: Floats) -> float:
    """Add one block's sums and write, for each side and direction, what evidence must be divided by.

    Returns the plain estimate.
    """
    least = 1 + (WARM_UP_BLOCKS / (blocks + 4)) ** 2
    margin = 1 + 2 * WARM_UP_BLOCKS / blocks
    first = mean = 1.0
    for side in range(2):
        first_is_clustered = False
        for j in range(dispersion.shape[1]):
            # Clusters that show in the first direction leak into the others, where they are harder to see.
            largest, plain, clustered = 1.0, 1.0, first_is_clustered
            for length in range(len(STRETCH_BLOCKS)):
                stretch: Stretch = stretches[side, j, length]
                stretch.score += sums[side, j]
                stretch.square += sums[UP_SQUARE + side, j]
                if blocks & (STRETCH_BLOCKS[length] - 1) == 0:
                    _end_stretch(stretch, length, blocks, largest)
                largest = max(largest, stretch.ratio * (1 + stretch.error))
                plain = max(plain, stretch.ratio)
                clustered |= stretch.clustered
            dispersion[side, j] = max(1 + margin * (largest - 1) if clustered else 1.0, least)
            plain = plain if clustered else 1.0
            if j == 0:
                first_is_clustered = clustered
            if side == UP:
                first, mean = first if j else plain, mean + (plain - 1) / dispersion.shape[1]
    return max(first, mean)
