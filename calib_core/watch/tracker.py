"""The Platt map that runs in shadow beside the current one, for two classes.

Bayesian online change-point detection, in Gaussian arithmetic: each guess at when the present regime
began holds a fit to the rows since then, and is weighted by how well it has predicted. Their mean is
the offer. An offer is always scored on rows that came after the ones it was fitted on, and its lead
over the current map is the evidence for promoting it.
"""

import math
from typing import Any

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled_step
from calib_core.watch.spread import within_reach
from calib_core.watch.step import BLOCK_ROWS, record

GUESSES = 24
CHANGE_SIZE = 0.55
INFORMATION_A_GUESS = 4.0
INFORMATION_A_CHANGE = 2500.0
WANDERING_MEMORY_ROWS = 700
# Clustered rows count for less, but not by their whole dispersion: some of it is drift worth following.
FIT_DISPERSION_POWER = 0.6
LARGEST_GAIN_A_ROW = 4.0
FLATTEST = 0.01
SATURATED = 15.0
SAME_REGIME_SHARE = 0.7
# In nats. They can be low because an alarm has already shown that the line drifts.
PROMOTION_LEAD, EARLY_LEAD = 0.75, 1.5
SMALLEST_CHANGE_TOLERANCES = 0.8

# a and b are slope and intercept; aa, ab and bb the entries of their precision matrix.
GUESS = record("weight a b aa ab bb keep row at")
TRACKER = record(
    "a b new_regime reversed leader guessed information_unguessed"  # the next offer, and where it comes from
    " scored_a scored_b scored_new_regime gain gap lead lead_rows early ready"  # the last one, and how it did
)


@compiled_step
def _guess_a_change(tracker: Any, guesses: Records, spread: Any, step: Any, weight: float) -> None:
    """Replace the least likely guess by one that says the regime begins now, somewhere near the offer."""
    new = guesses[0]
    for guess in guesses:
        if guess.weight < new.weight:
            new = guess
    new.weight, new.a, new.b, new.row, new.at = weight, tracker.a, tracker.b, step.row, step.at
    # Clustered outcomes tend to wander, not jump: there, steps are smaller and half the guesses forget.
    tracker.guessed += 1
    new.keep = (
        1 - BLOCK_ROWS / WANDERING_MEMORY_ROWS if step.fit_dispersion > 2 and tracker.guessed % 2 else 1.0
    )
    new.bb = step.fit_dispersion**FIT_DISPERSION_POWER / CHANGE_SIZE**2
    new.ab = new.bb * spread.centre
    new.aa = new.bb * (spread.centre**2 + spread.width**2)
    tracker.information_unguessed = 0.0


@compiled_step
def _offer(tracker: Any, guesses: Records, spread: Any, step: Any) -> None:
    """Take the mean of the guesses; drop an intercept that is only noise; never reverse the ranking."""
    total = mended = 0.0
    for k in range(len(guesses)):
        total += guesses[k].weight
        mended += guesses[k].weight if guesses[k].row < step.mended_row else 0.0
        if guesses[k].weight > guesses[int(tracker.leader)].weight:
            tracker.leader = k
    # While a new change is unlikely, it is left out: it would only make the offer wobble.
    tracker.new_regime = mended < SAME_REGIME_SHARE * total
    a = b = 0.0
    for guess in guesses:
        if tracker.new_regime or guess.row < step.mended_row:
            share = guess.weight / (total if tracker.new_regime else mended)
            a, b = a + share * guess.a, b + share * guess.b
        guess.weight /= total
    best = guesses[int(tracker.leader)]
    intercept_gain = b * b * (best.bb - best.ab**2 / best.aa) / 2
    if step.may_scale and (not step.may_shift or intercept_gain < min(0.25, 2e-4 * best.bb)):
        a, b = a + b * best.ab / best.aa, 0.0
    tracker.reversed = a < 0
    flattest = FLATTEST / max(spread.width, 1.0)
    if a < flattest:
        a, b = flattest, b + step.may_shift * (a - flattest) * best.ab / best.bb
    tracker.a, tracker.b = a, b


@compiled_step
def _learn(
    tracker: Any, guesses: Records, pull_a: float, pull_b: float, aa: float, ab: float, bb: float
) -> None:
    """Bayes's rule for each guess, from the slope and curvature of a block's likelihood at the offer."""
    for guess in guesses:
        if guess.weight > 0:
            guess.aa, guess.ab, guess.bb = guess.keep * guess.aa, guess.keep * guess.ab, guess.keep * guess.bb
            da, db = guess.a - tracker.a, guess.b - tracker.b
            left_a, left_b = pull_a - aa * da - ab * db, pull_b - ab * da - bb * db
            before = guess.aa * guess.bb - guess.ab**2
            guess.aa, guess.ab, guess.bb = guess.aa + aa, guess.ab + ab, guess.bb + bb
            after = guess.aa * guess.bb - guess.ab**2
            move_a = (guess.bb * left_a - guess.ab * left_b) / after
            move_b = (guess.aa * left_b - guess.ab * left_a) / after
            guess.a, guess.b = guess.a + move_a, guess.b + move_b
            fit = (da * (pull_a + left_a) + db * (pull_b + left_b) + move_a * left_a + move_b * left_b) / 2
            guess.weight *= math.exp(min(max(fit, -100.0), 100.0)) * math.sqrt(before / after)


@compiled_step
def track(
    tracker: Any,
    guesses: Records,
    spread: Any,
    step: Any,
    logits: Floats,
    served: Floats,
    outcomes: Ints,
    weights: Floats,
) -> None:
    """Score the offer on one block, then learn from the block and make the next offer."""
    gain = gap = blunders = 0.0
    pull_a = pull_b = aa = ab = bb = 0.0
    for i in range(len(outcomes)):
        p = min(max(1 / (1 + math.exp(-tracker.a * logits[i, 0] - tracker.b)), 1e-15), 1 - 1e-15)
        q, w = served[i, 0], weights[i]
        ratio = p / q if outcomes[i] else (1 - p) / (1 - q)
        gain += w * min(max(math.log(ratio), -LARGEST_GAIN_A_ROW), LARGEST_GAIN_A_ROW)
        gap += w * (p - q) ** 2 / ((p + q) * (2 - p - q) / 4)
        z, residual = within_reach(spread, logits[i, 0]), outcomes[i] - p
        # Half the curvature comes from the residual, which keeps steps short when the offer is far off.
        curvature = w * (p * (1 - p) + residual**2) / 2
        pull_a, pull_b = pull_a + w * residual * z, pull_b + w * residual
        aa, ab, bb = aa + curvature * z * z, ab + curvature * z, bb + curvature
        blunders += w * (abs(residual) > 0.9999)
    trust = step.fit_dispersion**-FIT_DISPERSION_POWER
    tracker.scored_a, tracker.scored_b, tracker.gain = tracker.a, tracker.b, gain
    tracker.scored_new_regime = tracker.new_regime
    tracker.gap = math.sqrt(gap / (bb + 1e-9))
    tracker.lead_rows = len(outcomes) + (tracker.lead_rows if tracker.lead > 0 else 0)
    tracker.lead = (
        max(tracker.lead + gain / math.sqrt(step.fit_dispersion), 0.0) if math.isfinite(gain) else 0.0
    )

    # Where the offer is certain everywhere and still wrong, its curvature says nothing: begin again.
    reach = tracker.a * spread.width + abs(tracker.a * spread.centre + tracker.b) / 2
    lost = not reach < (SATURATED if blunders > 0 else math.inf)
    if lost or not guesses[int(tracker.leader)].weight > 0:
        if lost:
            tracker.a, tracker.b = 1 / spread.width, -step.may_shift * spread.centre / spread.width
        for guess in guesses:
            guess.weight = guess.a = guess.b = 0.0
        _guess_a_change(tracker, guesses, spread, step, 1.0)
        tracker.leader, tracker.new_regime = 0, True
        if lost:
            return
    tracker.information_unguessed += bb
    if tracker.information_unguessed >= INFORMATION_A_GUESS:
        _guess_a_change(tracker, guesses, spread, step, tracker.information_unguessed / INFORMATION_A_CHANGE)

    _learn(tracker, guesses, trust * pull_a, trust * pull_b, trust * aa, trust * ab, trust * bb)
    _offer(tracker, guesses, spread, step)


@compiled_step
def passes_gate(tracker: Any, guesses: Records, step: Any, alarmed: bool) -> bool:
    """The offer just scored has won on later rows, differs enough to matter, and saw both outcomes.

    Without an alarm, only a line whose last drift was refitted lately is followed. A small lead will do only
    while the offer can take the right shape; otherwise it would get there by luck.
    """
    tracker.early = tracker.scored_new_regime and not alarmed
    fitted_rows = step.row - guesses[int(tracker.leader)].row
    tracker.ready = (
        step.may_offer
        and not (step.map_is_curved or step.certainty_fails)
        and step.row >= step.offer_row
        and (alarmed or step.information < step.restless_until_information)
        and tracker.lead >= (EARLY_LEAD if tracker.early else PROMOTION_LEAD)
        and tracker.gain > 0
        and tracker.gap > SMALLEST_CHANGE_TOLERANCES * step.tolerance
        and step.row - step.varied_row < fitted_rows / 2
    )
    return bool(tracker.ready)
