"""The candidate for sharp changes: Bayesian online change-point detection, in Gaussian arithmetic.

Each guess at when the present regime began holds a fit to the rows since then, and is weighted by how well it
has predicted. Their mean is the candidate.
"""

from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of, first, record_at
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.blocks import Clock
from calib_core.watch.refit import filters
from calib_core.watch.refit.fit import CROSS, DIAGONAL, VECTOR, Frame

# More guesses, made more often, date a change better and take longer.
GUESSES, INFORMATION_A_GUESS = 16, 4.0
# The changes that it expects. Larger or more frequent ones make it quicker, and less steady.
CHANGE_SIZE, INFORMATION_A_CHANGE = 0.55, 2500.0
# The odds that a map is wrong from its first row. Higher odds see that sooner, and a first cluster as well.
WRONG_AT_FIRST = 0.2
# A new change is left out while the old regime is this likely. More is quicker, and serves passing guesses.
SAME_REGIME_SHARE = 0.25


class Guess:
    weight: float
    row: int
    at: float


class Progress:
    leader: int
    guessed: int
    information_unguessed: float
    is_reversed: bool


class Tracker(NamedTuple):
    progress: Records
    guesses: Records
    beliefs: Floats

    @classmethod
    def start(cls, width: int) -> Self:
        guesses = np.zeros(GUESSES, dtype_of(Guess))
        return cls(np.zeros(1, dtype_of(Progress)), guesses, np.zeros((GUESSES, 3, 1 + width)))

    @property
    def regime(self) -> Guess:
        """The likeliest guess."""
        return record_at(self.guesses, first(self.progress, Progress).leader, Guess)


@compiled_stage
def restart(tracker: Tracker, point: Floats, frame: Frame, clock: Clock, precision: float) -> None:
    guess: Guess
    for guess in tracker.guesses:
        guess.weight = 0.0
    progress: Progress = tracker.progress[0]
    progress.leader, progress.guessed = 0, 0
    progress.information_unguessed = WRONG_AT_FIRST * INFORMATION_A_CHANGE
    guess = tracker.guesses[0]
    guess.weight, guess.row, guess.at = 1.0, clock.row, clock.at
    filters.begin(tracker.beliefs[0], point, frame, precision, precision)


@compiled_step
def _guess_a_change(tracker: Tracker, progress: Progress, mean: Floats, frame: Frame, clock: Clock) -> None:
    """Replace the least likely guess by one that says the regime begins now, somewhere near the mean."""
    place = 0
    for each in range(GUESSES):
        place = each if tracker.guesses[each].weight < tracker.guesses[place].weight else place
    guess: Guess = tracker.guesses[place]
    guess.weight = progress.information_unguessed / INFORMATION_A_CHANGE
    guess.row = clock.row
    guess.at = clock.at
    belief = tracker.beliefs[place]
    filters.begin(belief, mean, frame, CHANGE_SIZE**-2, CHANGE_SIZE**-2)
    progress.information_unguessed, progress.guessed = 0.0, progress.guessed + 1
    # With many classes, free shifts cost so much that every other guess changes the temperature alone.
    if len(mean) > 2 and progress.guessed % 2:
        for k in range(1, len(mean)):
            belief[DIAGONAL, k], belief[CROSS, k] = tracker.beliefs[progress.leader, DIAGONAL, k], 0.0


@compiled_stage
def track(
    tracker: Tracker, fit: Floats, point: Floats, information: float, frame: Frame, clock: Clock, mean: Floats
) -> None:
    """Learn from rows fitted at ``point``, and bring ``mean`` up to date."""
    progress: Progress = tracker.progress[0]
    progress.information_unguessed += information
    if progress.information_unguessed >= INFORMATION_A_GUESS:
        _guess_a_change(tracker, progress, mean, frame, clock)
    total = 0.0
    for each in range(GUESSES):
        guess: Guess = tracker.guesses[each]
        if guess.weight > 0:
            guess.weight *= filters.learn(tracker.beliefs[each], fit, point)
            total += guess.weight
    for each in range(GUESSES):
        guess = tracker.guesses[each]
        guess.weight /= total
        progress.leader = each if guess.weight > tracker.guesses[progress.leader].weight else progress.leader
    leader: Guess = tracker.guesses[progress.leader]
    newest, same_regime = (leader.row + clock.row) / 2, 0.0
    for guess in tracker.guesses:
        same_regime += guess.weight * (guess.row <= newest)
    if same_regime < SAME_REGIME_SHARE:
        newest, same_regime = clock.row, 1.0
    mean.fill(0.0)
    for each in range(GUESSES):
        guess = tracker.guesses[each]
        for k in range(len(mean) if guess.weight > 0 and guess.row <= newest else 0):
            mean[k] += guess.weight / same_regime * tracker.beliefs[each, VECTOR, k]
    progress.is_reversed = mean[0] < 0
    filters.keep_ranking(mean, tracker.beliefs[progress.leader], frame)
