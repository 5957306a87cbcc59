"""What every calibration map can do."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from calib_core.arrays import Floats
from calib_core.calibrators.offsets import Offsets, shifted
from calib_core.calibrators.sample import Sample
from calib_core.scores import (
    EPSILON,
    LOGIT_LIMIT,
    as_classes,
    as_positive,
    checked_logits,
    checked_scores,
    chunks,
    clipped,
    for_row_sums,
    log_softmax,
    row_extremes,
    sound_row_total,
    to_logits,
    width_of,
)
from calib_core.segments import Segments

_ALMOST_ONE = 1 - EPSILON


class Calibrator(ABC):
    """An immutable map from a model's output to probabilities, none of which is exactly 0 or 1."""

    method: ClassVar[str]
    param_names: ClassVar[tuple[str, ...]]
    """The constructor's arguments, which are also attributes and the keys of `params`."""
    needs_columns: ClassVar[bool] = False
    """Whether even a binary model must come as a column for each class."""
    classes: int | None = None
    """1 for a binary column, K for K columns, None for any shape."""
    keeps_ranking: bool = True
    """False if the map turns the order of the scores round, or gives them all one value."""
    offsets: Offsets | None = None
    """What is added by segment. `method` and `params` are the base map, which rows without segments get."""
    _base: "Calibrator | None" = None

    @classmethod
    @abstractmethod
    def fit(cls, sample: Sample) -> "Calibrator": ...

    @abstractmethod
    def transform(self, logits: Floats) -> Floats:
        """Unchecked and unclipped: probabilities from a binary column of logits, or K log-probabilities."""

    def transform_row(self, logits: Floats) -> Floats:
        """The same for one row of K log-probabilities."""
        served: Floats = self.transform(logits[np.newaxis])[0]
        return served

    @classmethod
    def from_params(cls, params: dict[str, Any], parse: Callable[[object], "Calibrator"]) -> Self:
        """`parse` is for maps that hold other maps."""
        return cls(**params)

    @property
    def base(self) -> "Calibrator":
        """The same map without offsets."""
        return self._base or self

    def with_offsets(self, offsets: Offsets | None) -> "Calibrator":
        """The same map with these offsets in place of its own."""
        base = self.base
        if offsets is None:
            return base
        if base.classes not in (None, offsets.width):
            wanted = "one number" if base.classes == 1 else f"a list of {base.classes} numbers"
            raise ValueError(f"each offset of this {self.method} map must be {wanted}")
        other = copy.copy(base)
        other._set(offsets=offsets, classes=offsets.width, _base=base)
        return other

    def apply(self, scores: ArrayLike, segments: Segments = None) -> Floats:
        """Calibrate probabilities, shaped (n,) or (n, K). Offsets need `segments`, as named columns."""
        return self._by_segment(self._serve(checked_scores(scores), to_logits), segments)

    def apply_logits(self, logits: ArrayLike, segments: Segments = None) -> Floats:
        """Calibrate logits or margins, shaped (n,) or (n, K)."""
        return self._by_segment(self._serve(checked_logits(logits), np.asarray), segments)

    def _by_segment(self, served: Floats, segments: Segments) -> Floats:
        if self.offsets is None or segments is None:
            return served
        if not self.takes(width_of(served)):
            raise ValueError(
                f"these offsets are for {max(self.offsets.width, 2)} classes, not {served.shape}"
            )
        return shifted(served, self.offsets.totals(segments, len(served)))

    def apply_one(self, score: float) -> float:
        """Calibrate one binary probability."""
        return float(self.apply([score])[0])

    def apply_row(self, scores: Floats) -> Floats:
        """Calibrate one row of K probabilities."""
        if self.classes not in (None, len(scores)) or (total := sound_row_total(scores)) is None:
            served: Floats = self.apply(scores[np.newaxis])[0]
            return served
        return clipped_row(self.transform_row(np.log(np.maximum(scores, EPSILON) / total)))

    def apply_row_logits(self, logits: Floats) -> Floats:
        """Calibrate one row of K logits."""
        least, most = row_extremes(logits)
        is_usual = logits.ndim == 1 and least >= -LOGIT_LIMIT and most <= LOGIT_LIMIT
        if not is_usual or len(logits) < 2 or self.classes not in (None, len(logits)):
            served: Floats = self.apply_logits(logits[np.newaxis])[0]
            return served
        shifted = logits - most
        return clipped_row(self.transform_row(shifted - math.log(np.add.reduce(np.exp(shifted)))))

    def takes(self, width: int) -> bool:
        """Whether it applies to rows of that many values. A binary model may have one column or two."""
        return self.classes in (None, width) or {self.classes, width} == {1, 2}

    def _serve(self, values: Floats, as_logits: Callable[[Floats], Floats]) -> Floats:
        width = width_of(values)
        if not self.takes(width):
            wanted = "(n,)" if self.classes == 1 else f"(n, {self.classes})"
            raise ValueError(f"this {self.method} map takes shape {wanted}, not {values.shape}")
        if self.classes not in (None, width):
            are_logits = as_logits is not to_logits
            if width == 1:
                return self._serve(as_classes(values, logits=are_logits), as_logits)[:, 1]
            return as_classes(self._serve(as_positive(values, logits=are_logits), as_logits), logits=False)
        served = np.empty(values.shape)
        for chunk in chunks(len(values), width):
            logits = as_logits(for_row_sums(values[chunk]))
            served[chunk] = clipped(self.transform(logits if width == 1 else log_softmax(logits)))
        return served

    @property
    def params(self) -> dict[str, Any]:
        return {name: _plain(getattr(self, name)) for name in self.param_names}

    @property
    def size(self) -> int:
        """How many numbers the map holds."""
        return self._base_size + (len(self.offsets) * self.offsets.width if self.offsets else 0)

    @property
    def _base_size(self) -> int:
        return sum(int(np.size(getattr(self, name))) for name in self.param_names)

    def to_dict(self) -> dict[str, Any]:
        form = {"method": self.method, "params": self.params}
        return form | {"offsets": self.offsets.to_dict()} if self.offsets else form

    def _set(self, **attributes: object) -> None:
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a calibrator cannot be changed; make a new one")

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Calibrator) and self.to_dict() == other.to_dict())

    def __hash__(self) -> int:
        return hash((self.method, self.size))

    def __repr__(self) -> str:
        base = f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.params.items())})"
        return f"{base} with {len(self.offsets)} offset(s)" if self.offsets else base


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [member.to_dict() for member in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def clip_one(score: float) -> float:
    score = float(score)  # in 32 bits, the upper bound would be 1
    if EPSILON <= score <= _ALMOST_ONE:
        return score
    if 0 <= score <= 1:
        return EPSILON if score < 0.5 else _ALMOST_ONE
    raise ValueError(f"a score must be a probability from 0 to 1, not {score!r}")


def clipped_row(row: Floats) -> Floats:
    least, most = row_extremes(row)
    return row if least >= EPSILON and most <= _ALMOST_ONE else clipped(row)


def serve_one(logit: float) -> float:
    if -36.0 < logit < 36.0:
        return 1.0 / (1.0 + math.exp(-logit))
    return EPSILON if logit < 0 else _ALMOST_ONE
