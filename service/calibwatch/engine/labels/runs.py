"""Runs of one class that are too long for chance: the mark of labels that were sorted by outcome."""

from typing import Annotated

from calib_core.arrays import Floats, dtype_of
from calib_core.compiled import compiled_step

CLASSES = 16  # further classes share these counts, which only makes their runs look likelier
# A shorter memory of the classes' shares follows a new base rate sooner, and a long run distorts it more.
MEMORY_ROWS = 1 << 14
# Rarer lets more of a sorted delivery through before it is noticed; that must stay short of an alarm.
UNLIKELY = 1e-5
# Labels look sorted for this many runs after an unlikely one. With fewer, the first of a slow class to come
# would end the doubt before its lag shows; more holds back a clustered stream.
RUNS_IN_DOUBT = 4
# The first run has no shares to go by. Shorter makes rare positives wait more often.
LONG_FIRST_RUN = 64
# After this many runs that no cluster explains, windows wait for each delivery. Fewer make that sooner,
# and hold back the report on a small sorted sample.
IMPOSSIBLE, RUNS_OF_A_SORTED_FEED = 1e-40, 6


class Runs:
    seen: float
    by_class: Annotated[Floats, "<f8", (CLASSES,)]
    outcome: int
    length: int
    chance: float
    runs_in_doubt: int
    varied: bool
    impossible: float  # how many lately were


RUNS = dtype_of(Runs)


@compiled_step
def note(runs: Runs, outcome: int) -> None:
    if outcome != runs.outcome or runs.length == 0:
        if runs.length:
            runs.varied = True
            runs.runs_in_doubt = RUNS_IN_DOUBT if runs.chance < UNLIKELY else max(runs.runs_in_doubt - 1, 0)
            runs.impossible += runs.chance <= IMPOSSIBLE
        runs.outcome, runs.length, runs.chance = outcome, 0, 1.0
    runs.length += 1
    runs.seen += 1
    runs.by_class[outcome % CLASSES] += 1
    if runs.length > 1:
        runs.chance = max(runs.chance * runs.by_class[outcome % CLASSES] / runs.seen, IMPOSSIBLE)
    if not runs.varied and runs.length >= LONG_FIRST_RUN:
        runs.chance = IMPOSSIBLE
    if runs.seen > MEMORY_ROWS:
        runs.seen /= 2
        for place in range(CLASSES):
            runs.by_class[place] /= 2


@compiled_step
def is_unlikely(runs: Runs) -> bool:
    return runs.length > 0 and runs.chance < UNLIKELY


@compiled_step
def looks_sorted(runs: Runs) -> bool:
    return is_unlikely(runs) or runs.runs_in_doubt > 0


@compiled_step
def is_sorted_feed(runs: Runs) -> bool:
    return runs.impossible >= RUNS_OF_A_SORTED_FEED


@compiled_step
def fade(runs: Runs) -> None:
    runs.impossible /= 2


@compiled_step
def interrupt(runs: Runs) -> None:
    """A missing label may have been of any class."""
    runs.length, runs.runs_in_doubt = min(runs.length, 1), 0
    runs.chance = 1.0
