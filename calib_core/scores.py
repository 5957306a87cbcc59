"""Probabilities and logits: checking them, and going from one to the other."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from calib_core.arrays import Floats

EPSILON = 2.0**-52
"""No probability is taken to be, or served, nearer than this to 0 or 1."""
EPSILON_LOGIT = 52 * math.log(2)
CERTAIN_LOGIT = EPSILON_LOGIT - 1e-9
"""What a score of 0 or 1 reaches, whichever way its logit is rounded."""
LOGIT_LIMIT = 1e15
"""Larger logits are clipped, so that no product with a parameter overflows."""
SUM_TOLERANCE = 0.01
_FLOAT32_SUM_ERROR = 1e-6
_CHUNK_VALUES = 1 << 15


def chunks(rows: int, width: int = 1) -> Iterator[slice]:
    """Row ranges small enough to stay in the CPU's cache, which also bounds every temporary."""
    step = max(_CHUNK_VALUES // width, 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def width_of(values: Floats) -> int:
    """1 for a binary column, else the number of classes."""
    return 1 if values.ndim == 1 else int(values.shape[1])


def as_positive(columns: Floats, *, logits: bool) -> Floats:
    """A binary model's two columns as the one of its second class."""
    return columns[:, 1] - columns[:, 0] if logits else np.ascontiguousarray(columns[:, 1])


def as_classes(positive: Floats, *, logits: bool) -> Floats:
    """A binary model's one column as two."""
    return np.column_stack([np.zeros(len(positive)) if logits else 1 - positive, positive])


def decisive(probabilities: Floats) -> Floats:
    """What thresholds and money go by: the positive class's, or for three or more classes the top label's."""
    if probabilities.ndim == 1:
        return probabilities
    return probabilities[:, -1] if probabilities.shape[1] <= 2 else probabilities.max(axis=1)


def for_row_sums(values: Floats) -> Floats:
    """numpy reduces short rows several times faster when the columns are contiguous."""
    return np.asfortranarray(values) if width_of(values) <= 32 else values


def clipped(probabilities: Floats) -> Floats:
    return probabilities.clip(EPSILON, 1 - EPSILON)


def to_logits(probabilities: ArrayLike) -> Floats:
    """The logit of a binary column, or the log of K columns, after clipping at EPSILON."""
    inside = clipped(np.asarray(probabilities, dtype=np.float64))
    return np.log(inside if inside.ndim == 2 else inside / (1 - inside))


def to_probabilities(logits: ArrayLike) -> Floats:
    """The logistic function of a binary column, or the softmax of K columns."""
    values = np.asarray(logits, dtype=np.float64)
    if values.ndim < 2:
        odds_against: Floats = np.exp(np.minimum(-values, 709.0))
        return 1 / (1 + odds_against)
    powers: Floats = np.exp(_below_row_maximum(values))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def log_softmax(logits: Floats) -> Floats:
    shifted = _below_row_maximum(logits)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def _below_row_maximum(logits: Floats) -> Floats:
    shifted = logits.clip(-1e300, 1e300)
    shifted -= shifted.max(axis=1, keepdims=True)
    return shifted


def row_probabilities(logits: Floats) -> Floats:
    """The softmax of one row of finite logits, in as few calls to numpy as can be."""
    powers: Floats = np.exp(logits - logits[logits.argmax()])
    powers /= _row_sum(powers)
    return powers


def _row_sum(row: Floats) -> float:
    """Python has added up a short row before numpy has begun."""
    return float(sum(row.tolist()) if len(row) <= 32 else np.add.reduce(row))


def row_extremes(row: Floats) -> tuple[float, float]:
    """NaN if the row holds one. On a short row this is four times as quick as ``min`` and ``max``."""
    return row.item(row.argmin()), row.item(row.argmax())


def sound_row_total(row: Floats) -> float | None:
    """The sum of one row of K probabilities, unless ``checked_scores`` might change or refuse it."""
    if row.ndim != 1 or len(row) < 2:
        return None
    least, most = row_extremes(row)
    if not (least >= 0 and most <= 1):
        return None
    total = _row_sum(row)
    return total if abs(total - 1) <= _FLOAT32_SUM_ERROR else None


def checked_logits(logits: ArrayLike) -> Floats:
    """Any reals, shaped (n,) or (n, K)."""
    values = _shaped(logits, "logits")
    if values.size and not (values.min() >= -LOGIT_LIMIT and values.max() <= LOGIT_LIMIT):
        refuse_first(np.isnan(values), values, "logits must be numbers")
        return values.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    return values


def checked_scores(scores: ArrayLike) -> Floats:
    """Probabilities, shaped (n,) or (n, K). Rows that sum to nearly 1 are renormalised.

    A row that is off by no more than float32 rounding is left alone: dividing it would move a score
    that sits on a bin's edge into the bin below.
    """
    values = _shaped(scores, "scores")
    if values.size and not (values.min() >= 0 and values.max() <= 1):
        outside = ~((values >= 0) & (values <= 1))
        refuse_first(outside, values, "scores must be probabilities from 0 to 1 (pass other reals as logits)")
    if values.ndim == 1:
        return values
    totals = values @ np.ones(values.shape[1])
    error = np.abs(totals - 1)
    if not (error > _FLOAT32_SUM_ERROR).any():
        return values
    rule = f"each row of scores must sum to 1 within {SUM_TOLERANCE}"
    refuse_first(error > SUM_TOLERANCE + 1e-12, totals, rule)
    return values / np.where(error > _FLOAT32_SUM_ERROR, totals, 1.0)[:, None]


def refuse_first(bad: ArrayLike, values: ArrayLike, rule: str) -> None:
    """Raise a ValueError that shows the first bad value, if there is one."""
    if np.any(bad):
        shown = np.asarray(values)
        first = int(np.argmax(bad))
        row = np.unravel_index(first, shown.shape)[0]
        raise ValueError(f"{rule}, but row {row} has {shown.item(first)!r:.60}")


def as_floats(values: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error


def _shaped(values: ArrayLike, name: str) -> Floats:
    array = as_floats(values, name)
    if array.ndim != 1 and (array.ndim != 2 or array.shape[1] < 2):
        raise ValueError(f"{name} must have shape (n,), or (n, K) for K >= 2 classes, not {array.shape}")
    return array
