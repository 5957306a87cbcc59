"""The compiled loop: one block of rows after another, until there is something to decide."""

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled
from calib_core.watch.budget import OVERALL_SHARE, update_budget
from calib_core.watch.detector import add_terms, settle_bets
from calib_core.watch.directions import TERMS, UP, UP_SQUARE, VARIANCE, binary_terms, class_terms
from calib_core.watch.dispersion import fit_dispersion, update_dispersion
from calib_core.watch.labels import note_certain_misses, note_labels, note_overtaken
from calib_core.watch.probation import ends_probation
from calib_core.watch.ranking import update_ranking
from calib_core.watch.segments import FEW_FLAGGED, has_segments, judge_segments, set_aside, shared_error
from calib_core.watch.step import BLOCK_ROWS
from calib_core.watch.tracker import passes_gate, track
from calib_core.watch.weights import effective_weights

# The overall test's group 0 leaves out drifting segments. This one has all rows, and must agree to an alarm:
# on a model that is right overall, the rest of the traffic makes up for a segment that is wrong.
WHOLE = 1


@compiled
def scan(
    first: int,
    logits: Floats,
    served: Floats,
    judged: Floats,
    gains: Floats,
    outcomes: Ints,
    given_weights: Floats,
    predicted_at: Floats,
    segments: Ints,
    timing: Ints,
    weights: Floats,
    steps: Records,
    typical_weights: Records,
    spreads: Records,
    stretches: Records,
    rankings: Records,
    trackers: Records,
    guesses: Records,
    prior: Floats,
    groups: Records,
    sums: Floats,
    bets: Records,
    segment_prior: Floats,
    segment_groups: Records,
    segment_sums: Floats,
    segment_bets: Records,
) -> tuple[int, bool]:
    """Judge whole blocks from row ``first``. Returns the next row, and whether there is news.

    ``judged`` is what the drift test looks at: ``served``, except after an early refit.
    ``gains`` is each row's log-likelihood ratio of the current map to the one before it, while it is
    on probation. ``weights`` receives the weight with which each row may be learned from.
    """
    step, overall, whole, spread, tracker = steps[0], groups[0], groups[WHOLE], spreads[0], trackers[0]
    binary = logits.shape[1] == 1
    terms = np.empty((BLOCK_ROWS, TERMS, len(prior)))
    dispersion, neutral = np.empty((2, len(prior))), np.empty(BLOCK_ROWS)
    for start in range(first, len(outcomes), BLOCK_ROWS):
        end = start + BLOCK_ROWS
        z, p, y, w = logits[start:end], judged[start:end], outcomes[start:end], weights[start:end]
        update_budget(step, predicted_at[start])
        note_labels(step, y, timing[start:end])
        effective_weights(typical_weights, p, y, given_weights[start:end], w, neutral)
        note_overtaken(step, timing[start:end], overall.alarmed > 0, w, neutral)
        if binary:
            note_certain_misses(step, z, y)
            binary_terms(spread, z, p, y, w, neutral, step.certainty_fails > 0, terms)
        else:
            class_terms(spread, p, y, w, neutral, terms)

        segmented = has_segments(step, segments[start:end])
        if segmented:
            set_aside(step, segment_groups, segments[start:end], w)
        for i in range(BLOCK_ROWS):
            if w[i] > 0:
                add_terms(sums[0], terms[i])
            elif segmented:
                add_terms(sums[WHOLE], terms[i])
        information = (sums[0, VARIANCE, 0] * 2 + sums[0, UP_SQUARE, 0]) / 3
        step.information += information
        blocks = step.row // BLOCK_ROWS + 1
        step.dispersion, with_swings = update_dispersion(stretches, blocks, sums[0], dispersion)
        overall.waiting_rows = whole.waiting_rows = BLOCK_ROWS
        budget_a_row = step.budget_a_row * OVERALL_SHARE
        if segmented:
            add_terms(sums[WHOLE], sums[0])
            settle_bets(whole, sums[WHOLE], bets[WHOLE], prior, dispersion, step, budget_a_row, 0.0, True)
        may_raise = step.flagged_share < FEW_FLAGGED or whole.alarmed > 0
        news = settle_bets(overall, sums[0], bets[0], prior, dispersion, step, budget_a_row, 0.0, may_raise)
        if segmented:
            news |= judge_segments(
                step,
                segment_groups,
                segment_sums,
                segment_bets,
                segment_prior,
                dispersion,
                segments[start:end],
                terms,
                shared_error(bets[0]) if overall.alarmed else 0.0,
            )

        if step.labels_are_fair and step.varied_row > 0 and not step.is_overtaken:
            drifted = overall.alarmed > 0 or step.refitted_row > 0
            news |= update_ranking(rankings[0], step, z, y, dispersion[UP, 1], drifted)
            if step.probation_information > 0:
                news |= ends_probation(step, gains[start:end], w, information)
            if binary:
                step.fit_dispersion = fit_dispersion(step.dispersion, with_swings)
                track(tracker, guesses, spread, step, z, served[start:end], y, w)
                news |= passes_gate(tracker, guesses, step, overall.alarmed > 0)
        else:
            w.fill(0.0)
        step.row += BLOCK_ROWS
        if news or step.row >= step.review_row:
            return end, True
    return len(outcomes), False
