"""Decides which missing labels can be left out, and keeps the others from faking a drift.

A row that is passed on as missing counts against any alarm, and stops refits. It is left out if labels
are missing `at_random`, or if an alarm stands and they are too few to matter beside its error.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from calib_core.arrays import Bools, Floats, Ints, Records, dtype_of, first, lengthened
from calib_core.compiled import compiled
from calib_core.scores import to_probabilities
from calib_core.watch import MISSING, Watch
from calibwatch.engine.join.layout import LEFT_OUT
from calibwatch.engine.labels import at_random
from calibwatch.engine.labels.at_random import CLASS_SCORES, SPANS, TOO_FEW, ClassScores
from calibwatch.engine.tables import Table

# Labels that are missing or wrong for this share of the rarer class move the logit by a fifth of the default
# tolerance. More lets lossy feeds be judged, with more bias.
NEGLIGIBLE = 0.01
# Beside an alarm's error, a bias of this share of it is accepted. More refits lossier feeds, less exactly.
ERROR_SHARE = 1 / 3
# A segment may lack the model's usual share of labels, while that could bias it by no more than this.
# More keeps the segments of a lossier feed tested.
SEGMENT_BIAS = 0.15
# A segment's count of labels lacking stops here. Less recovers sooner from an outage, with more bias.
MOST_LACKING = 20.0
ROWS_BETWEEN_READINGS = 1024  # of the watch's map and error, each of which interrupts the compiled loops


class Screening:
    """After a row is passed on as missing, a stretch with none may be luck, and is then biased too.

    The class changes at a rate of 2p(1-p), so changes measure its length without trusting any map.
    """

    changes_needed: int
    last_outcome: int
    rows_to_reading: int
    version: int  # of the map, as last read
    tolerance: float
    accepted_bias: float
    usual_share: float  # of labels that are missing
    grace: float  # information left in which a stop may be chance, since labels were missing at random


SCREENING = dtype_of(Screening)


class ScreenedRows(NamedTuple):
    """``logits`` is [row, width]. The last three are written to."""

    logits: Floats
    outcomes: Ints
    weights: Floats
    timing: Ints
    segments: Records
    may_be_biased: Bools


class MissingLabels(msgspec.Struct):
    """``classes`` is empty while no label is missing. ``segments`` has how many each one lacks."""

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

    def screen(self, rows: ScreenedRows, start: int, watch: Watch, tolerance: float) -> int:
        """Returns the row at which it stopped. The watch must have had those before ``start``."""
        screening = first(self.screening, Screening)
        is_passed_on = rows.outcomes[start:] == MISSING
        if np.count_nonzero(is_passed_on):
            is_passed_on &= rows.timing[start:] != LEFT_OUT
        elif not (len(self.classes) or rows.segments.size or screening.changes_needed):
            return len(rows.outcomes)
        if screening.rows_to_reading == 0:
            self._read(watch, tolerance, rows.logits.shape[1], is_needed=is_passed_on[0] or self.matter)
        size = screening.rows_to_reading or int(is_passed_on.argmax()) or len(is_passed_on)
        if size < len(rows.outcomes) or start:
            rows = ScreenedRows._make(column[start : start + size] for column in rows)
        if len(self.classes):
            logits = rows.logits[:, 0] if rows.logits.shape[1] == 1 else rows.logits
            calibrator = (watch.version(screening.version) or watch.current).calibrator
            scores = np.array([to_probabilities(logits), calibrator.apply_logits(logits)])
            scores = scores if scores.ndim == 3 else np.stack([1 - scores, scores], axis=2)
            _screen(self.screening, self.classes, rows, scores)
            screening.rows_to_reading -= len(logits)
        if rows.segments.size:
            if (needed := int(rows.segments.max()) + 1) > len(self.segments):
                self.segments = lengthened(self.segments, needed)
            _hide_incomplete_segments(self.segments, rows, screening.usual_share)
        return start + len(rows.outcomes)

    def _read(self, watch: Watch, tolerance: float, width: int, *, is_needed: bool) -> None:
        """At fixed rows, so that it cannot matter how they arrive. Counting stops once losses have faded."""
        screening = first(self.screening, Screening)
        if not len(self.classes):
            if not is_needed:
                return
            self.classes = np.zeros(max(width, 2), CLASS_SCORES)
        lacking, labelled = self.classes["missing"][0, 1], self.classes["rows"][0]
        if lacking < 1 and not is_needed:
            self.classes, screening.usual_share, screening.grace = self.classes[:0].copy(), 0, 0
            return
        standing = watch.alarms.incidents.standing("drift")
        error = max((abs(each.size.get("logit_error", 0)) for each in standing), default=0)
        screening.accepted_bias, screening.usual_share = ERROR_SHARE * error, lacking / (labelled + 1)
        self.classes["shortfall"] *= screening.version == watch.current.version
        screening.version, screening.tolerance = watch.current.version, tolerance
        screening.rows_to_reading = ROWS_BETWEEN_READINGS


@compiled
def _screen(
    screenings: Table[Screening], classes: Table[ClassScores], rows: ScreenedRows, scores: Floats
) -> None:
    """``scores`` is [raw or served, row, class]."""
    screening = screenings[0]
    for i in range(len(rows.outcomes)):
        outcome, weight = rows.outcomes[i], rows.weights[i]
        is_random, worst_bias = True, 0.0
        for k in range(len(classes)):
            sums, score, served = classes[k], scores[0, i, k], scores[1, i, k]
            if outcome == MISSING:
                is_random &= at_random.note_missing(sums, score, weight)
                is_random &= not at_random.may_hide_a_shortfall(sums, screening.tolerance)
                worst_bias = max(worst_bias, at_random.worst_bias(sums))
            else:
                at_random.note_label(sums, score, served, weight, outcome == k)
            at_random.note_if_high(sums, served, weight, outcome in (k, MISSING))
        if outcome != MISSING:
            screening.changes_needed = max(screening.changes_needed - (outcome != screening.last_outcome), 0)
            screening.last_outcome = outcome
        elif worst_bias < screening.accepted_bias or (is_random and not screening.changes_needed):
            rows.timing[i], screening.grace = LEFT_OUT, SPANS[1] * is_random
        elif not is_random and rows.timing[i] != LEFT_OUT:
            screening.changes_needed = int(2 / NEGLIGIBLE)
        screening.grace -= at_random.information_of_a_row(classes[0])
        rows.may_be_biased[i] = screening.changes_needed > 0


@compiled
def _hide_incomplete_segments(lacking: Floats, rows: ScreenedRows, usual_share: float) -> None:
    """Labels that do not matter overall may all be one segment's. Its rows are then judged overall alone."""
    width = rows.logits.shape[1]
    for i in range(len(rows.timing)):
        for column in range(rows.segments.shape[1]):
            segment = rows.segments[i, column]
            if rows.timing[i] == LEFT_OUT:
                lacking[segment] = min(lacking[segment] + 1, MOST_LACKING)
            elif lacking[segment] > 0:
                information = 1 / (2 + 2 * math.cosh(rows.logits[i, 0])) if width == 1 else 1 / width
                allowed = 2 * NEGLIGIBLE * information + min(usual_share, SEGMENT_BIAS * information)
                lacking[segment] = max(lacking[segment] - allowed, 0)
                if lacking[segment] > TOO_FEW:
                    rows.segments[i, column] = 0
