"""What the outcomes themselves say of the feed: whether they vary, and whether certain scores miss."""

from typing import Annotated

from calib_core.arrays import Floats, Ints
from calib_core.compiled import compiled_step
from calib_core.watch.blocks import CERTAIN_LOGIT, likelihood

# A run of one outcome is measured by how many others were expected in it. A sound map gives a run of 12 once
# in 160,000. Less would hold back refits on clustered outcomes; more would fit a feed that has broken.
LONGEST_USUAL_RUN = 12.0
# About four misses of one certain score within this many rows recur; fewer are wild rows.
MISSES_MEMORY_ROWS = 8192
MISSES_THAT_RECUR, MISSES_FORGOTTEN = 2.5, 0.5


class Runs:
    """``is_stuck``: the present run of one outcome is twice as long as any before it."""

    outcome: int
    has_varied: bool
    length: float
    longest: float
    is_stuck: bool


class CertainMisses:
    """``logits`` has, for each outcome, the last one that was certain of the other.

    ``repeats`` counts the times that the same one missed again, and ``blocks`` the blocks in which it did.
    """

    logits: Annotated[Floats, "<f8", (2,)]
    repeats: float
    blocks: float
    recur: bool


@compiled_step
def note_runs(runs: Runs, served: Floats, outcomes: Ints, weights: Floats) -> None:
    usual = max(2 * runs.longest, LONGEST_USUAL_RUN)
    for i in range(len(outcomes)):
        if outcomes[i] != runs.outcome:
            runs.has_varied |= runs.length > 0 or outcomes[i] < 0
            # An outage lengthens what is usual only step by step, or one would hide the next.
            runs.longest = max(runs.longest, min(runs.length, usual))
            runs.outcome, runs.length = outcomes[i], 0.0
        if outcomes[i] >= 0:
            runs.length += weights[i] * (1 - likelihood(served, i, outcomes[i]))
    runs.is_stuck = runs.length > usual


@compiled_step
def note_certain_misses(misses: CertainMisses, logits: Floats, outcomes: Ints) -> None:
    """Votes and clipped or stated confidences pile up on one value far out on the logit, and can miss."""
    misses.repeats *= 1 - len(outcomes) / MISSES_MEMORY_ROWS
    misses.blocks *= 1 - len(outcomes) / MISSES_MEMORY_ROWS
    repeats = certain = 0
    for i in range(len(outcomes)):
        if abs(logits[i, 0]) > CERTAIN_LOGIT:
            certain += 1
            if outcomes[i] == (logits[i, 0] < 0):
                repeats += misses.logits[outcomes[i]] == logits[i, 0]
                misses.logits[outcomes[i]] = logits[i, 0]
    if certain < len(outcomes):  # a straight line does fit scores that are all 0 or 1
        misses.repeats += repeats
        misses.blocks += repeats > 0
    misses.recur = misses.repeats > (MISSES_FORGOTTEN if misses.recur else MISSES_THAT_RECUR)
