"""The request path. Nothing here does I/O, waits for the service, or lets an exception out."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators import Calibrator
from calib_core.calibrators.base import serve_one
from calib_core.calibrators.offsets import shifted
from calibwatch.client import values
from calibwatch.client.background import Background
from calibwatch.client.maps import UNCALIBRATED

ROW_BYTES = 300
SEGMENT_BYTES = 250
ARRAY_BYTES = 120
# A smaller logit survives the trip through a probability to 1e-10, so it can take the quick scalar path.
EXACT_AS_SCORE_LOGIT = 12

Segments = Mapping[str, Any] | None
Timestamp = float | datetime | None
_Output = tuple[float | None, float | None, Floats | None, Floats | None]
_NO_OUTPUT: _Output = (None, None, None, None)


class WithOffsets(int):
    """A version that was applied with its offsets, which ``log_prediction`` can tell from it."""

    __slots__ = ()


class Calibrated(NamedTuple):
    """``probability`` is a float, or an array for K classes. ``version`` is the calibrator that gave it."""

    probability: Any
    version: int


class Model:
    """Made by ``Client.model``. The model's output is one of ``score``, ``logit``, ``scores``, ``logits``."""

    def __init__(self, name: str, version: str | None, background: Background) -> None:
        self._name = name
        self._version = version
        self._background = background
        self._map = background.follow(name, version)

    @property
    def calibrator_version(self) -> int:
        return self._map.current[0]

    def wait_for_calibrator(self, timeout_seconds: float = 5) -> bool:
        """For start-up: block until the first map is here. Until then scores are served as they are."""
        return self._background.wait_for(self._map, timeout_seconds)

    def serve(
        self,
        id: Any,
        score: Any = None,
        *,
        logit: Any = None,
        scores: Any = None,
        logits: Any = None,
        segments: Segments = None,
        weight: float | None = None,
        amount: Any = None,
        expects_outcome: bool = True,
    ) -> Any:
        """Calibrate, log the prediction with the version that was applied, and return the probability."""
        try:
            output = _checked(score, logit, scores, logits)
            named = None if segments is None else values.segments(segments)
            probability, version, with_offsets = self._apply(output, named)
        except Exception as error:
            self._background.outbox.count_invalid(error)
            return self.calibrate(score, logit=logit, scores=scores, logits=logits).probability
        self._log(id, None, output, version, with_offsets, named, weight, amount, expects_outcome, None)
        return probability

    def calibrate(
        self,
        score: Any = None,
        *,
        logit: Any = None,
        scores: Any = None,
        logits: Any = None,
        segments: Segments = None,
    ) -> Calibrated:
        """Apply the current map and log nothing. Without usable ``segments``, that is the base map."""
        try:
            named = None if segments is None else values.segments(segments)
            probability, version, with_offsets = self._apply(_checked(score, logit, scores, logits), named)
            return Calibrated(probability, WithOffsets(version) if with_offsets else version)
        except Exception as error:
            self._background.outbox.note(f"cannot calibrate: {error}")
            if segments is not None:
                return self.calibrate(score, logit=logit, scores=scores, logits=logits)
            return Calibrated(_unchanged(score, scores), 0)

    def log_prediction(
        self,
        id: Any,
        score: Any = None,
        *,
        logit: Any = None,
        scores: Any = None,
        logits: Any = None,
        calibrator_version: int = 0,
        offsets_applied: bool | None = None,
        outcome: Any = None,
        segments: Segments = None,
        weight: float | None = None,
        amount: Any = None,
        expects_outcome: bool = True,
        timestamp: Timestamp = None,
    ) -> None:
        """Log the output from before calibration. Version 0 says that it was served as it is."""
        try:
            output = _checked(score, logit, scores, logits)
            version = values.index("calibrator_version", calibrator_version)
            named = None if segments is None else values.segments(segments)
            applied = (
                isinstance(calibrator_version, WithOffsets)
                if offsets_applied is None
                else bool(offsets_applied)
            )
        except Exception as error:
            self._background.outbox.count_invalid(error)
        else:
            self._log(
                id, outcome, output, version, applied, named, weight, amount, expects_outcome, timestamp
            )

    def log_outcome(self, id: Any, outcome: Any, *, timestamp: Timestamp = None) -> None:
        """Any process can log it, under any version of the model. A later one is a correction."""
        self._log(id, outcome, _NO_OUTPUT, None, False, None, None, None, True, timestamp)

    def _apply(self, output: _Output, segments: dict[str, str] | None) -> tuple[Any, int, bool]:
        """The probability, the version that gave it, and whether that was with its offsets."""
        if not self._background.started:
            self._background.start()
        version, calibrator = self._map.current
        score, logit, scores, logits = output
        row = scores if logits is None else logits
        if not calibrator.takes(1 if row is None else len(row)):
            self._background.outbox.note(f"calibrator {version} is for another number of classes")
            version, calibrator = UNCALIBRATED
        if logit is not None and abs(logit) < EXACT_AS_SCORE_LOGIT:
            score = serve_one(logit)
        served = _apply_to_arrays(calibrator, output) if score is None else calibrator.apply_one(score)
        if (offsets := calibrator.offsets) is None or not segments:
            return served, version, False
        total = offsets.total(segments)
        if row is None and offsets.width == 1:
            return shifted(served, total), version, True
        served = shifted(np.array([served]), np.array([total]))[0]
        return float(served) if row is None else served, version, True

    def _log(
        self,
        id: Any,
        outcome: Any,
        output: _Output,
        calibrator_version: int | None,
        with_offsets: bool,
        segments: dict[str, str] | None,
        weight: float | None,
        amount: Any,
        expects_outcome: bool,
        timestamp: Timestamp,
    ) -> None:
        background = self._background
        try:
            if not background.started:
                background.start()
            score, logit, scores, logits = output
            predicts = output is not _NO_OUTPUT
            size_bytes = ROW_BYTES
            if id is not None or outcome is None or not predicts:
                id = values.text("id", id)
                size_bytes += len(id)
            if outcome is not None or not predicts:
                outcome = values.outcome(outcome)
            if segments is not None:
                size_bytes += SEGMENT_BYTES * len(segments)
            if (array := scores if logits is None else logits) is not None:
                size_bytes += ARRAY_BYTES + array.nbytes
            row = (
                self._name,
                self._version if predicts else None,
                id,
                time.time() if timestamp is None else values.instant(timestamp),
                outcome,
                score,
                logit,
                scores,
                logits,
                calibrator_version,
                with_offsets or None,
                None if amount is None else values.amount(amount),
                None if weight is None else values.number("weight", weight),
                None if expects_outcome else False,
                segments or None,
            )
        except Exception as error:
            background.outbox.count_invalid(error)
        else:
            background.outbox.put(row, size_bytes)


def _checked(score: Any, logit: Any, scores: Any, logits: Any) -> _Output:
    if (score is None) + (logit is None) + (scores is None) + (logits is None) != 3:
        raise ValueError("give exactly one of score, logit, scores and logits")
    if score is not None:
        return values.probability(score), None, None, None
    if logit is not None:
        return None, values.number("logit", logit), None, None
    if scores is not None:
        return None, None, values.probabilities(scores), None
    return None, None, None, values.vector("logits", logits)


def _apply_to_arrays(calibrator: Calibrator, output: _Output) -> Any:
    _, logit, scores, logits = output
    if scores is not None:
        return calibrator.apply_row(scores)
    if logits is not None:
        return calibrator.apply_row_logits(logits)
    return float(calibrator.apply_logits(np.array([logit]))[0])


def _unchanged(score: Any, scores: Any) -> Any:
    """A bad probability goes back as it came, as if calibwatch were not there. A bad logit gives NaN."""
    return score if score is not None else scores if scores is not None else float("nan")
