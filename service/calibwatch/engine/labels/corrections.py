"""How a model's labels get corrected: how long to wait for that, and when it comes too late."""

import math
from typing import Annotated

from calib_core.arrays import dtype_of
from calib_core.compiled import compiled_step
from calibwatch.engine.join.layout import Rules
from calibwatch.engine.labels import delays
from calibwatch.engine.labels.delays import DELAYS, ENOUGH, PROMPT_SECONDS, Delays
from calibwatch.engine.labels.missing import NEGLIGIBLE

# Corrections above this share of the rarer class are how the model's labels work. Quick ones do not rule out
# slow ones, so such a model is watched for this share of a horizon first. More is safer, and starts later.
ROUTINE, FIRST_WATCH = 0.1, 1 / 3


class Corrections:
    """A net count is of corrections away from class 0, less those to it."""

    delays: Annotated[Delays, DELAYS]
    learned_maturity: int
    zeros: float
    others: float
    net: float
    net_too_late: float  # of labels that had already been judged
    too_late_since: int  # when the earliest of those rows was received
    withdrawn_at: int  # rows received until then have been answered for
    calls_for_withdrawal: bool


CORRECTIONS = dtype_of(Corrections)


@compiled_step
def note_label(corrections: Corrections, outcome: int) -> None:
    if outcome == 0:
        corrections.zeros += 1
    else:
        corrections.others += 1


@compiled_step
def note_correction(corrections: Corrections, rules: Rules, old: int, new: int, delay: int) -> None:
    note_label(corrections, new)
    corrections.net += _direction(old, new)
    delays.add(corrections.delays, delay)
    corrections.learned_maturity = rules.horizon
    if corrections.delays.count >= ENOUGH:
        wait = max(math.ceil(delays.wait_for(corrections.delays)), delays.MARGIN)
        corrections.learned_maturity = min(rules.horizon, wait)


@compiled_step
def note_too_late(corrections: Corrections, old: int, new: int, received_at: int) -> None:
    """A label is corrected after it was judged."""
    if received_at > corrections.withdrawn_at:
        if abs(corrections.net_too_late) < 1 or received_at < corrections.too_late_since:
            corrections.too_late_since = received_at
        corrections.net_too_late += _direction(old, new)
        corrections.calls_for_withdrawal = _matters(corrections, corrections.net_too_late)


def note_withdrawal(corrections: Corrections, now: int) -> None:
    corrections.calls_for_withdrawal, corrections.net_too_late, corrections.withdrawn_at = False, 0, now


@compiled_step
def fade(corrections: Corrections) -> None:
    delays.fade(corrections.delays, 0.5)
    corrections.zeros /= 2
    corrections.others /= 2
    corrections.net /= 2
    corrections.net_too_late /= 2


@compiled_step
def maturity(corrections: Corrections, rules: Rules, labelled_for: int) -> int:
    rarer, count = min(corrections.zeros, corrections.others), corrections.delays.count
    if count <= NEGLIGIBLE * rarer:
        return rules.maturity
    if rules.maturity == 0 and labelled_for < FIRST_WATCH * rules.horizon and count > ROUTINE * rarer:
        return rules.horizon
    return max(rules.maturity, corrections.learned_maturity)


@compiled_step
def bias_first_labels(corrections: Corrections) -> bool:
    return corrections.learned_maturity > PROMPT_SECONDS and _matters(corrections, corrections.net)


@compiled_step
def _matters(corrections: Corrections, net: float) -> bool:
    return abs(net) >= max(ENOUGH, NEGLIGIBLE * min(corrections.zeros, corrections.others))


@compiled_step
def _direction(old: int, new: int) -> int:
    return int(old == 0) - int(new == 0)
