"""Whether the scores still tell the outcomes apart, which no map can mend.

The measure is Gini's coefficient, 2 AUC - 1, over pairs of nearby rows with different outcomes. It
ignores the base rate, the scale of the logits and any bias in them: all that a refit could change.
"""

from calib_core.arrays import Floats, Ints
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.blocks import Clock

OFFSETS = (1, 3, 6, 10, 15)  # more pairs say a little more, and take longer
# A longer memory knows the model's best more surely, and learns it later.
MEMORY_INFORMATION = 4000.0
# Shares of the best coefficient. The gap between them keeps the incident from flapping.
LOST_BELOW_SHARE, REGAINED_ABOVE_SHARE = 0.3, 0.5
# The most that is asked of a model never seen to be good. More calls a weak model lost.
MODEST_GINI = 0.3
# A larger stake or a lower threshold answers sooner, and more often by chance.
LARGEST_STAKE, THRESHOLD = 0.15, 8.0
# Storms undo a wandering model's ranking for days, and a map that follows them hides their dispersion.
# A higher floor on it keeps those quiet, and is slower on a real loss.
WANDERING_DISPERSION = 100.0


class Ranking:
    """The run is a CUSUM toward the other state: lost, or regained."""

    information: float
    gini: float
    claimed: float
    best: float
    is_lost: bool
    run: float
    run_row: int
    run_at: float
    run_information: float
    run_gini: float


@compiled_step
def _is_sorted(logits: Floats) -> bool:
    rises = falls = False
    for i in range(1, len(logits)):
        rises |= logits[i, 0] > logits[i - 1, 0]
        falls |= logits[i, 0] < logits[i - 1, 0]
    return rises != falls


@compiled_stage
def update_ranking(
    ranking: Ranking, clock: Clock, logits: Floats, outcomes: Ints, dispersion: float, may_raise: bool
) -> bool:
    """Add one block, and say whether the signal went on or off."""
    rows, width = logits.shape
    if _is_sorted(logits):  # neighbours are then near ties, whatever the model is worth
        return False
    pairs = agreeing = claimed = 0.0
    for offset in OFFSETS:
        for i in range(rows):
            j = i + offset if i + offset < rows else i + offset - rows
            own, other = outcomes[i], outcomes[j]
            if width == 1:
                margin = (logits[i, 0] - logits[j, 0]) * (own - other)
            else:
                margin = logits[i, own] - logits[i, other] - logits[j, own] + logits[j, other]
            pairs += own != other
            agreeing += (margin > 0) - (margin < 0)
            claimed += min(abs(margin) / 2, 1.0)
    if pairs == 0:
        return False
    # The reciprocal of the variance of this block's coefficient, for scores that say nothing.
    information, gini = pairs / len(OFFSETS), agreeing / pairs
    ranking.information = min(ranking.information + information, MEMORY_INFORMATION)
    ranking.gini += information / ranking.information * (gini - ranking.gini)
    ranking.claimed += information / ranking.information * (claimed / pairs - ranking.claimed)
    ranking.best = max(ranking.best, ranking.gini - 3 / ranking.information**0.5)

    # A model that was never seen to be good is held to what its own scores claim, within reason.
    usual = max(ranking.best, min(1.5 * ranking.claimed, MODEST_GINI))
    excess = gini - REGAINED_ABOVE_SHARE * usual if ranking.is_lost else LOST_BELOW_SHARE * usual - gini
    gain = information * min(usual / 2, LARGEST_STAKE) * excess / dispersion**0.5
    if ranking.run <= 0:
        ranking.run_row, ranking.run_at = clock.row, clock.at
        ranking.run = ranking.run_information = ranking.run_gini = 0.0
    ranking.run = min(ranking.run + gain, 2 * THRESHOLD)
    ranking.run_information += information
    ranking.run_gini += information / ranking.run_information * (gini - ranking.run_gini)
    if ranking.run < THRESHOLD or not (ranking.is_lost or may_raise):
        return False
    ranking.is_lost, ranking.run = not ranking.is_lost, 0.0
    return True
