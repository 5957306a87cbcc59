"""Whether one class's labels are missing at random, as far as two tests can tell.

If the class lost more than its share, the rows that lack a label would have scores like its own. So their
mean score tells how many of it they hide: the "adjusted count" of quantification. That can be slow to show,
or cancel out. So where the class falls short of the map by what they could hide, its high scores must show
that too, however the labels would fall.
"""

import math
from typing import Annotated

from calib_core.arrays import Floats, dtype_of
from calib_core.compiled import compiled_step
from calibwatch.engine.labels.delays import ENOUGH

# The memories of the test, in information, which is about the count of the rarer class. The shortest
# must be quicker than the drift test; a longer last one finds smaller losses, and recovers more slowly.
SPANS = (30.0, 300.0, 3000.0, 30_000.0)
# What missing labels hide must be within this many of its own standard errors, and of the drift test's.
# Fewer stop refits more often by chance; more let a loss run for longer.
STANDARD_ERRORS = 2.6
# A score is high at this many times the share of labels missing. Lower gives more rows, and proves less.
HIGH_SCORE = 3
# So many missing labels say nothing, of a class or of a segment. More is blind less often, with more bias.
TOO_FEW = 3.0


class ClassScores:
    """Fading sums for one class against the rest. A score is on a scale that steadies its variance."""

    rows: float
    total: float
    squares: float
    own_rows: float
    own_total: float
    weight: float
    noise: float  # the squares of what `shortfall` sums
    proven_shortfall: float  # among high scores, with every missing label taken for this class
    high_information: float
    information: Annotated[Floats, "<f8", (len(SPANS),)]
    missing: Annotated[Floats, "<f8", (len(SPANS),)]
    excess: Annotated[Floats, "<f8", (len(SPANS),)]  # of the missing rows' scores over the others'
    shortfall: Annotated[Floats, "<f8", (len(SPANS),)]  # against the map, weighted to low scores


CLASS_SCORES = dtype_of(ClassScores)


@compiled_step
def _steadied(score: float) -> float:
    return math.sqrt(score) - math.sqrt(1 - score)


@compiled_step
def information_of_a_row(sums: ClassScores) -> float:
    share = (sums.own_rows + 0.5) / (sums.rows + 1)
    return share * (1 - share)


@compiled_step
def missing_share(sums: ClassScores) -> float:
    return float(sums.missing[1] / (sums.rows + sums.missing[1] + 1))


@compiled_step
def note_label(sums: ClassScores, raw: float, served: float, weight: float, is_own: bool) -> None:
    information, score, share = information_of_a_row(sums), _steadied(raw), missing_share(sums)
    residual = weight * (served - is_own) * share / (share + served) if share else 0.0
    for place in range(len(SPANS)):
        kept = 1 - information / SPANS[place]
        sums.information[place] = kept * sums.information[place] + information
        sums.shortfall[place] = kept * sums.shortfall[place] + residual
        sums.missing[place] *= kept
        sums.excess[place] *= kept
    kept = 1 - information / SPANS[1]
    sums.rows, sums.own_rows = kept * sums.rows + 1, kept * sums.own_rows + is_own
    sums.total, sums.own_total = kept * sums.total + score, kept * sums.own_total + score * is_own
    sums.weight, sums.noise = kept * sums.weight + weight, kept * sums.noise + residual**2
    sums.squares = kept * sums.squares + score**2
    sums.proven_shortfall *= kept
    sums.high_information *= kept


@compiled_step
def note_missing(sums: ClassScores, raw: float, weight: float) -> bool:
    """Returns whether the missing rows hold about their share of this class."""
    score = _steadied(raw)
    mean, others = sums.total / sums.rows if sums.rows else score, sums.rows - sums.own_rows
    count = max(weight * sums.rows / sums.weight, 1.0) if sums.rows else 1.0
    can_tell = is_random = min(sums.own_rows, others) >= ENOUGH
    gap = abs(sums.own_total / sums.own_rows - (sums.total - sums.own_total) / others)
    variance = max(sums.squares / sums.rows - mean**2, 0.0)
    for place in range(len(SPANS)):
        sums.missing[place] += count
        sums.excess[place] += count * (score - mean)
        if can_tell:
            own_error = math.sqrt(variance * sums.missing[place])
            drift_error = gap * math.sqrt(sums.information[place] / 2)
            limit = min(STANDARD_ERRORS * own_error + TOO_FEW * gap, STANDARD_ERRORS * drift_error)
            is_random &= abs(sums.excess[place]) < limit
            sums.excess[place] = min(max(sums.excess[place], -2 * limit), 2 * limit)  # so that it can recover
    return is_random


@compiled_step
def may_hide_a_shortfall(sums: ClassScores, tolerance: float) -> bool:
    may_hide, unit = False, math.sqrt(sums.noise / sums.information[1])
    for place in range(len(SPANS) if unit > 0 else 0):
        information, shortfall = sums.information[place], sums.shortfall[place] / unit
        limit = tolerance * information + STANDARD_ERRORS * math.sqrt(information / 2)
        may_hide |= limit < shortfall < 2 * sums.missing[place] * (1 - sums.own_rows / sums.rows)
        sums.shortfall[place] = min(max(shortfall, -limit), 2 * limit) * unit
    return may_hide and sums.proven_shortfall < STANDARD_ERRORS * math.sqrt(sums.high_information / 2)


@compiled_step
def worst_bias(sums: ClassScores) -> float:
    """On the logit, if every missing label were of this class, or none."""
    recent = (sums.missing[0] - TOO_FEW) / sums.information[0]
    return float(max(recent, sums.missing[1] / sums.information[1])) if sums.rows else math.inf


@compiled_step
def note_if_high(sums: ClassScores, served: float, weight: float, may_be_own: bool) -> None:
    if served > HIGH_SCORE * missing_share(sums):
        sums.proven_shortfall += weight * (served - may_be_own)
        sums.high_information += weight**2 * served * (1 - served)
