"""The one door through which labelled data enters the library."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calib_core.arrays import Bools, Floats, Ints
from calib_core.class_names import class_order
from calib_core.money import MAX_AMOUNT
from calib_core.scores import (
    as_floats,
    as_positive,
    checked_logits,
    checked_scores,
    for_row_sums,
    refuse_first,
    to_logits,
    to_probabilities,
    width_of,
)

MISSING = -1
_WEIGHT_LIMIT = 1e60
Classes = Sequence[Hashable] | None


@dataclass(frozen=True)
class Rows:
    """Checked scores or logits with their class indexes; `weights` is None when all are 1."""

    values: Floats
    are_logits: bool
    outcomes: Ints
    weights: Floats | None
    amounts: Floats | None = None

    def __len__(self) -> int:
        return len(self.outcomes)

    def __getitem__(self, which: slice | Ints | Bools) -> Self:
        weights, amounts = (None if each is None else each[which] for each in (self.weights, self.amounts))
        return type(self)(self.values[which], self.are_logits, self.outcomes[which], weights, amounts)

    @property
    def width(self) -> int:
        return width_of(self.values)

    def probabilities(self) -> Floats:
        return to_probabilities(for_row_sums(self.values)) if self.are_logits else self.values

    def logits(self) -> Floats:
        return self.values if self.are_logits else to_logits(self.values)

    def binary_if_two(self) -> Self:
        """Judged by its top label, a binary model that is too high or too low would hide it."""
        if self.width != 2:
            return self
        return replace(self, values=as_positive(self.values, logits=self.are_logits))

    def is_usable(self) -> Bools:
        """False for the rows that have no outcome or no weight."""
        keep: Bools = self.outcomes != MISSING
        if self.weights is not None:
            keep &= self.weights > 1 / _WEIGHT_LIMIT
        return keep

    def usable(self) -> Self:
        keep = self.is_usable()
        return self if keep.all() else self[keep]


def checked_rows(
    outcomes: ArrayLike,
    scores: ArrayLike | None,
    logits: ArrayLike | None,
    weights: ArrayLike | None,
    classes: Classes,
    amounts: ArrayLike | None = None,
) -> Rows:
    if scores is not None and logits is None:
        values = checked_scores(scores)
    elif logits is not None and scores is None:
        values = checked_logits(logits)
    else:
        raise ValueError("pass exactly one of scores= (probabilities) and logits= (any reals)")
    for table in (scores, logits, outcomes):
        _check_column_order(table, classes)
    indexes = _class_indexes(outcomes, len(values), max(width_of(values), 2), classes)
    rows = Rows(values, scores is None, indexes, None if weights is None else _weights(weights, len(values)))
    return rows if amounts is None else replace(rows, amounts=_amounts(amounts, len(values)))


def check_length(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape != (rows,):
        raise ValueError(f"{name} must have one value for each of the {rows} rows, not shape {shape}")


def is_missing(label: object) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas' NA, which will not say
        return True


def _check_column_order(table: object, classes: Classes) -> None:
    """A map takes columns by position, so a data frame is refused and not put in order."""
    names = list(getattr(table, "columns", ()))
    declared = [] if classes is None else [tuple(map(str, classes))]
    order = class_order(list(map(str, names)), declared) if names else None
    if order and order != sorted(order):
        raise ValueError(
            "by their names, the columns are not in class order: select them as "
            f"{[names[at] for at in order]}, or pass an array if their order is meant"
        )


def _weights(weights: ArrayLike, rows: int) -> Floats:
    values = as_floats(weights, "weights")
    check_length("weights", values.shape, rows)
    bad = ~((values >= 0) & (values <= _WEIGHT_LIMIT))
    refuse_first(bad, values, f"weights must be from 0 to {_WEIGHT_LIMIT:g}")
    return values


def _amounts(amounts: ArrayLike, rows: int) -> Floats:
    """None and NaN are no amount."""
    values = as_floats(amounts, "amounts")
    check_length("amounts", values.shape, rows)
    refuse_first((values < 0) | (values > MAX_AMOUNT), values, f"amounts must be from 0 to {MAX_AMOUNT:g}")
    return np.nan_to_num(values)


def _hot_columns(table: Floats) -> Ints:
    """A row with no 1 has no outcome."""
    ones = table == 1
    rule = "one-hot outcomes must be 0 but for one 1 in a row (report several labels one by one)"
    refuse_first(~(ones | (table == 0) | np.isnan(table)) | (ones & (ones.cumsum(axis=1) > 1)), table, rule)
    return np.where(ones.any(axis=1), ones.argmax(axis=1), MISSING)


def _class_indexes(outcomes: ArrayLike, rows: int, count: int, classes: Classes) -> Ints:
    labels = np.asarray(outcomes, dtype=None if classes is None else object)
    if labels.shape == (rows, count):
        return _hot_columns(as_floats(labels, "one-hot outcomes"))
    check_length("outcomes", labels.shape, rows)
    if classes is not None and (len(classes) != count or len(set(classes)) != count):
        raise ValueError(f"classes must be {count} different names, in the order of the scores' classes")
    if labels.dtype.kind == "b":
        return labels.view(np.int8)
    if labels.dtype.kind in "iu" and (not rows or (labels.min() >= 0 and labels.max() < count)):
        return labels.astype(np.intp, copy=False)
    rule = (
        f'outcomes must be class indexes from 0 to {count - 1}; declare names as classes=["ok", "fraud"]'
        if classes is None
        else "outcomes must be among the declared classes"
    )
    if labels.dtype.kind in "iuf":
        absent = np.isnan(labels)
        refuse_first(
            ~(absent | ((labels >= 0) & (labels < count) & (labels == labels.round()))), labels, rule
        )
        return np.where(absent, MISSING, labels).astype(np.intp)
    known = {name: index for index, name in enumerate(range(count) if classes is None else classes)}
    found = (MISSING if is_missing(label) else known.get(label, count) for label in labels.tolist())
    try:
        indexes = np.fromiter(found, np.intp, rows)
    except TypeError as error:
        raise ValueError(f"{rule}: {error}") from error
    refuse_first(indexes == count, labels, rule)
    return indexes
