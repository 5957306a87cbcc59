"""Decides which missing labels can be left out, and keeps the others from faking a drift.

A row that is passed on as missing counts against any alarm, and stops refits. It is left out in two cases:

* Labels are missing at random. If a class lost more than its share, the rows that lack a label would have
  scores like that class's. So their mean score tells how many of it they hide, whether or not the map is
  right (the "adjusted count" of Forman, 2008). That must be small over every span. A loss that has just
  begun may not show there yet, so a sudden change that they could explain is not believed at first.
* An alarm stands, and they are too few to matter beside its error, however they would fall.
"""

import math
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from calib_core.arrays import Bools, Floats, Ints, Records, dtype_of, first, lengthened
from calib_core.compiled import compiled, compiled_step
from calib_core.scores import to_probabilities
from calib_core.watch import MISSING, Watch
from calibwatch.engine.join.layout import LEFT_OUT
from calibwatch.engine.labels.delays import ENOUGH
from calibwatch.engine.tables import Table

# Labels that are missing or wrong for this share of the rarer class move the logit by a fifth of the default
# tolerance. More lets lossy feeds be judged, with more bias.
NEGLIGIBLE = 0.01
# The memories of the test, in information, which is about the count of the rarer class. The shortest
# must be quicker than the drift test; a longer last one finds smaller losses, and recovers more slowly.
SPANS = (30.0, 300.0, 3000.0, 30_000.0)
# What missing labels hide must be within this many of its own standard errors, and of the drift test's.
# Fewer stop refits more often by chance; more let a loss run for longer.
STANDARD_ERRORS = 2.6
# Beside an alarm's error, a bias of this share of it is accepted. More refits lossier feeds, less exactly.
ERROR_SHARE = 1 / 3
# A segment may lack the model's usual share of labels, while that could bias it by no more than this.
# More keeps the segments of a lossier feed tested.
SEGMENT_BIAS = 0.15
# So many labels say nothing, of a class or of a segment. A segment's count stops at MOST, so that it recovers
# from an outage. Both trade blind spells against bias in small segments.
TOO_FEW, MOST = 3.0, 20.0
ROWS_BETWEEN_READINGS = 1024  # of the alarm's error, each of which interrupts the compiled loops


class Screening:
    """After a row is passed on as missing, a stretch with none may be luck, and is then biased too.

    The class changes at a rate of 2p(1-p), so changes measure its length without trusting any map.
    """

    changes_needed: int
    last_outcome: int
    rows_to_reading: int
    accepted_bias: float
    mean_weight: float
    grace: float  # information left in which a stop may be chance, since labels were missing at random


class ClassScores:
    """Fading sums for one class against the rest. A score is on a scale that steadies its variance."""

    rows: float
    total: float
    squares: float
    own_rows: float
    own_total: float
    forecast: float  # of own rows, by the raw scores
    shortfall: float  # of own rows in the shortest span, against the forecast as it usually turns out
    information: Annotated[Floats, "<f8", (len(SPANS),)]
    missing: Annotated[Floats, "<f8", (len(SPANS),)]
    excess: Annotated[Floats, "<f8", (len(SPANS),)]  # of the missing rows' scores over the others'


SCREENING, CLASS_SCORES = dtype_of(Screening), dtype_of(ClassScores)


class ScreenedRows(NamedTuple):
    """``logits`` is [row, width]. The last three are written to."""

    logits: Floats
    outcomes: Ints
    weights: Floats
    timing: Ints
    segments: Records
    may_be_biased: Bools


class MissingLabels(msgspec.Struct):
    """``classes`` is empty until a label has gone missing. ``segments`` has how many each one lacks."""

    screening: Records
    classes: Records
    segments: Floats

    @staticmethod
    def start() -> "MissingLabels":
        return MissingLabels(np.zeros(1, SCREENING), np.zeros(0, CLASS_SCORES), np.zeros(0))

    @property
    def matter(self) -> bool:
        return first(self.screening, Screening).changes_needed > 0

    @property
    def may_be_random(self) -> bool:
        return first(self.screening, Screening).grace > 0

    def screen(self, rows: ScreenedRows, start: int, watch: Watch) -> int:
        """Returns the row at which it stopped. The watch must have had those before ``start``."""
        screening, size = first(self.screening, Screening), len(rows.outcomes)
        if not len(self.classes):
            is_missing = rows.outcomes[start:] == MISSING
            if not is_missing[0] and not self.matter and not np.count_nonzero(self.segments):
                return start + int(is_missing.argmax()) if np.count_nonzero(is_missing) else size
            self.classes = np.zeros(rows.logits.shape[1], CLASS_SCORES)
        if rows.segments.size and rows.segments.max() >= len(self.segments):
            self.segments = lengthened(self.segments, int(rows.segments.max()) + 1)
        if screening.rows_to_reading == 0:
            standing = (each for each in watch.incidents if each.kind == "drift" and each.cleared_at is None)
            error = max((abs(each.size.get("logit_error", 0)) for each in standing), default=0)
            screening.accepted_bias, screening.rows_to_reading = ERROR_SHARE * error, ROWS_BETWEEN_READINGS
        part = ScreenedRows._make(column[start : start + screening.rows_to_reading] for column in rows)
        scores = to_probabilities(part.logits[:, 0] if len(self.classes) == 1 else part.logits)
        _screen(self.screening, self.classes, self.segments, part, scores.reshape(part.logits.shape))
        screening.rows_to_reading -= len(scores)
        return start + len(scores)


@compiled
def _screen(
    screenings: Table[Screening],
    classes: Table[ClassScores],
    lacking: Floats,
    rows: ScreenedRows,
    scores: Floats,
) -> None:
    screening, width = screenings[0], len(classes)
    for i in range(len(rows.outcomes)):
        outcome, weight = rows.outcomes[i], rows.weights[i]
        screening.mean_weight += (weight - screening.mean_weight) * (NEGLIGIBLE if classes[0].rows else 1)
        if outcome == MISSING:
            is_random, worst_bias = True, 0.0
            for k in range(width):
                count = max(weight / screening.mean_weight, 1.0)
                is_random &= _note_missing(classes[k], _steadied(scores[i, k]), count)
                worst_bias = max(worst_bias, _worst_bias(classes[k]))
            if worst_bias < screening.accepted_bias or (is_random and not screening.changes_needed):
                rows.timing[i], screening.grace = LEFT_OUT, SPANS[1] * is_random
            elif not is_random and rows.timing[i] != LEFT_OUT:
                screening.changes_needed = int(2 / NEGLIGIBLE)
        else:
            for k in range(width):
                _note_label(classes[k], scores[i, k], outcome == k + (width == 1))
            if outcome != screening.last_outcome:
                screening.changes_needed = max(screening.changes_needed - 1, 0)
                screening.last_outcome = outcome
        screening.grace -= _information_of_a_row(classes[0])
        rows.may_be_biased[i] = screening.changes_needed > 0
        _hide_incomplete_segments(classes[0], lacking, rows, scores, i)


@compiled_step
def _steadied(score: float) -> float:
    return math.sqrt(score) - math.sqrt(1 - score)


@compiled_step
def _information_of_a_row(sums: ClassScores) -> float:
    share = (sums.own_rows + 0.5) / (sums.rows + 1)
    return share * (1 - share)


@compiled_step
def _note_label(sums: ClassScores, probability: float, is_own: bool) -> None:
    information, score = _information_of_a_row(sums), _steadied(probability)
    expected = probability * (sums.own_rows + 1) / (sums.forecast + 1)
    sums.shortfall = (1 - information / SPANS[0]) * sums.shortfall + expected - is_own
    for place in range(len(SPANS)):
        kept = 1 - information / SPANS[place]
        sums.information[place] = kept * sums.information[place] + information
        sums.missing[place] *= kept
        sums.excess[place] *= kept
    kept = 1 - information / SPANS[1]
    sums.rows, sums.own_rows = kept * sums.rows + 1, kept * sums.own_rows + is_own
    sums.total, sums.own_total = kept * sums.total + score, kept * sums.own_total + score * is_own
    sums.squares, sums.forecast = kept * sums.squares + score**2, kept * sums.forecast + probability


@compiled_step
def _note_missing(sums: ClassScores, score: float, count: float) -> bool:
    """Returns whether the missing rows hold about their share of this class."""
    mean, others = sums.total / sums.rows if sums.rows else score, sums.rows - sums.own_rows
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
    is_sudden = abs(sums.shortfall) > STANDARD_ERRORS * math.sqrt(sums.information[0] / 2)
    most_hidden = sums.missing[0] * (others if sums.shortfall > 0 else sums.own_rows) / sums.rows
    return is_random and not (is_sudden and most_hidden > abs(sums.shortfall) / 2)


@compiled_step
def _worst_bias(sums: ClassScores) -> float:
    """On the logit, if every missing label were of this class, or none."""
    recent = (sums.missing[0] - TOO_FEW) / sums.information[0]
    return float(max(recent, sums.missing[1] / sums.information[1])) if sums.rows else math.inf


@compiled_step
def _hide_incomplete_segments(
    sums: ClassScores, lacking: Floats, rows: ScreenedRows, scores: Floats, i: int
) -> None:
    """Labels that do not matter overall may all be one segment's. Its rows are then judged overall alone."""
    if not rows.segments.shape[1]:
        return
    score, width = scores[i, 0], scores.shape[1]
    information = score * (1 - score) if width == 1 else 1 / width
    usual_share = sums.missing[1] / sums.information[1] * _information_of_a_row(sums) if sums.rows else 0.0
    allowed = 2 * NEGLIGIBLE * information + min(usual_share, SEGMENT_BIAS * information)
    for column in range(rows.segments.shape[1]):
        segment = rows.segments[i, column]
        if rows.timing[i] == LEFT_OUT:
            lacking[segment] = min(lacking[segment] + 1, MOST)
        elif lacking[segment] > 0:
            lacking[segment] = max(lacking[segment] - allowed, 0)
            if lacking[segment] > TOO_FEW:
                rows.segments[i, column] = 0
