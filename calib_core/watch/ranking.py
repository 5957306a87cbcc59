"""Whether the scores still tell the outcomes apart, which no map can mend.

The measure is Gini's coefficient, 2 AUC - 1, over pairs of nearby rows with different outcomes. It
ignores the base rate, the scale of the logits and any bias in them: all that a refit could change.
"""

from typing import Any

from calib_core.arrays import Floats, Ints
from calib_core.compiled import compiled_step
from calib_core.watch.step import record

OFFSETS = (1, 3, 6, 10, 15)
MEMORY_INFORMATION = 4000.0
LOST_BELOW_SHARE, REGAINED_ABOVE_SHARE = 0.3, 0.5
MODEST_GINI = 0.3
LARGEST_STAKE = 0.15
THRESHOLD = 8.0

RANKING = record("information gini claimed best lost run run_row run_at run_information run_gini")


@compiled_step
def _is_sorted(logits: Floats) -> bool:
    rises = falls = False
    for i in range(1, len(logits)):
        rises |= logits[i, 0] > logits[i - 1, 0]
        falls |= logits[i, 0] < logits[i - 1, 0]
    return rises != falls


@compiled_step
def update_ranking(
    ranking: Any, step: Any, logits: Floats, outcomes: Ints, dispersion: float, may_raise: bool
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
    excess = gini - REGAINED_ABOVE_SHARE * usual if ranking.lost else LOST_BELOW_SHARE * usual - gini
    gain = information * min(usual / 2, LARGEST_STAKE) * excess / dispersion**0.5
    if ranking.run <= 0:
        ranking.run_row, ranking.run_at = step.row, step.at
        ranking.run = ranking.run_information = ranking.run_gini = 0.0
    ranking.run = min(ranking.run + gain, 2 * THRESHOLD)
    ranking.run_information += information
    ranking.run_gini += information / ranking.run_information * (gini - ranking.run_gini)
    if ranking.run < THRESHOLD or not (ranking.lost or may_raise):
        return False
    ranking.lost, ranking.run = 1 - ranking.lost, 0.0
    return True
