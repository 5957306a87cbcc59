"""Offsets by segment: what a map adds to its logit, or to its log probabilities, for a row's segments."""

import math
from collections.abc import Mapping
from typing import Any, Self, overload

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.calibrators.parameters import MAX_CLASSES, MAX_NUMBERS, listed, number, shown
from calib_core.scores import EPSILON, as_classes, as_positive, clipped, width_of
from calib_core.segments import Segments, numbered

# Together these keep the exponential of a row's total finite.
MAX_DIMENSIONS, OFFSET_LIMIT = 8, 50.0
_DECIMALS, _ALMOST_ONE = 4, 1 - EPSILON


class Offsets:
    """Immutable, and never empty. A segment is named "dimension:value", and one that is not listed adds 0.

    ``by_dimension`` is the JSON form, ``{"carrier": {"DL": 0.31}}``, with K numbers a value for K classes.
    """

    def __init__(self, by_dimension: dict[str, dict[str, Any]]) -> None:
        """Unchecked: see ``from_dict`` and ``from_table``."""
        self.by_dimension = by_dimension
        first = next(iter(next(iter(by_dimension.values())).values()))
        self.width = len(first) if isinstance(first, list) else 1

    @classmethod
    def from_dict(cls, form: object) -> Self | None:
        """Safe on any input. None if it lists no segment."""
        if not isinstance(form, dict) or not all(isinstance(each, dict) for each in form.values()):
            raise ValueError('offsets must be an object of objects, such as {"carrier": {"DL": 0.31}}')
        if len(form) > MAX_DIMENSIONS:
            raise ValueError(f"offsets may have up to {MAX_DIMENSIONS} dimensions, not {len(form)}")
        given = [offset for each in form.values() for offset in each.values()]
        widths = {len(offset) if isinstance(offset, list) else None for offset in given}
        if len(widths) > 1:
            raise ValueError("offsets must all be numbers, or all be lists with a number for each class")
        if len(given) * (next(iter(widths), 1) or 1) > MAX_NUMBERS:
            raise ValueError(f"offsets may hold up to {MAX_NUMBERS} numbers in all")
        checked = {_dimension(name): _checked(each) for name, each in form.items() if each}
        return cls(checked) if checked else None

    @classmethod
    def from_table(cls, table: Floats, numbers: Mapping[str, int]) -> Self | None:
        """The inverse of ``table``. It rounds to four decimals, and leaves out the segments that add 0."""
        rounded = table.clip(-OFFSET_LIMIT, OFFSET_LIMIT).round(_DECIMALS) + 0.0
        if np.isnan(rounded).any():
            raise ValueError("offsets must be numbers")
        rows = rounded.tolist()
        adds = (rounded.any(axis=1) if table.ndim == 2 else rounded != 0).tolist()
        by_dimension: dict[str, dict[str, Any]] = {}
        for name, place in sorted(numbers.items()):
            if place < len(rows) and adds[place]:
                dimension, _, value = name.partition(":")
                by_dimension.setdefault(dimension, {})[value] = rows[place]
        return cls(by_dimension) if by_dimension else None

    def to_dict(self) -> dict[str, dict[str, Any]]:
        if self.width == 1:
            return {name: dict(each) for name, each in self.by_dimension.items()}
        return {name: {k: list(v) for k, v in each.items()} for name, each in self.by_dimension.items()}

    def by_name(self) -> dict[str, Any]:
        return {
            f"{dimension}:{value}": offset
            for dimension, each in self.by_dimension.items()
            for value, offset in each.items()
        }

    def __len__(self) -> int:
        return sum(map(len, self.by_dimension.values()))

    def table(self, numbers: Mapping[str, int]) -> Floats:
        """The offsets by segment number, shaped (n,) or (n, K). Numbers start at 1; row 0 is none."""
        rows = max(numbers.values(), default=0) + 1
        table = np.zeros(rows if self.width == 1 else (rows, self.width))
        for name, offset in self.by_name().items():
            if name in numbers:
                table[numbers[name]] = offset
        return table

    def total(self, segments: Mapping[str, str]) -> Any:
        """What one row's segments add: a float, or an array for K classes."""
        total: Any = 0.0 if self.width == 1 else np.zeros(self.width)
        for dimension, each in self.by_dimension.items():
            total += each.get(segments.get(dimension), 0.0)  # type: ignore[arg-type]
        return total

    def totals(self, segments: Segments, rows: int) -> Floats:
        """What each row's segments add. They are a data frame, or a column of labels for each dimension."""
        numbers, columns = numbered(segments, rows)
        return row_totals(self.table(numbers), columns)

    def plus(self, other: "Offsets") -> "Offsets":
        total = other.to_dict()
        for dimension, each in self.by_dimension.items():
            theirs = total.setdefault(dimension, {})
            for value, offset in each.items():
                theirs[value] = (
                    np.add(offset, theirs.get(value, 0.0)).clip(-OFFSET_LIMIT, OFFSET_LIMIT).tolist()
                )
        return Offsets(total)

    def within(self, dimensions: set[str]) -> "Offsets | None":
        kept = {name: each for name, each in self.by_dimension.items() if name in dimensions}
        return Offsets(kept) if kept else None

    def in_two_columns(self) -> "Offsets":
        """A binary map's offsets, for the same map written with a column for each class."""
        if self.width != 1:
            return self
        return Offsets(
            {name: {k: [0.0, v] for k, v in each.items()} for name, each in self.by_dimension.items()}
        )


def row_totals(table: Floats, segments: Ints) -> Floats:
    """What each row's segments add. ``segments`` has a column of segment numbers for each dimension."""
    totals = np.zeros((len(segments), *table.shape[1:]))
    for column in segments.T:
        totals += table.take(column, axis=0)
    return totals


@overload
def shifted(served: float, totals: float) -> float: ...
@overload
def shifted(served: Floats, totals: Floats) -> Floats: ...
def shifted(served: Any, totals: Any) -> Any:
    """Add offsets to what the base map gave: to one probability, a binary column, or K columns.

    It multiplies the odds, so a binary row that adds 0 keeps its probability to the last bit.
    """
    if isinstance(served, float):
        raised = served * math.exp(totals)
        served = raised / (raised + (1.0 - served))
        return EPSILON if served < EPSILON else _ALMOST_ONE if served > _ALMOST_ONE else served
    if served.ndim != totals.ndim:
        is_binary = width_of(served) == 1
        totals = as_positive(totals, logits=True) if is_binary else as_classes(totals, logits=True)
    raised = served * np.exp(totals)
    return clipped(raised / (raised + (1.0 - served) if served.ndim == 1 else raised.sum(1, keepdims=True)))


def _dimension(name: object) -> str:
    if not isinstance(name, str) or ":" in name:
        raise ValueError(f"a dimension of offsets must be text without a colon, not {shown(name)}")
    return name


def _checked(offsets: dict[object, object]) -> dict[str, Any]:
    def one(offset: object) -> float:
        return number("an offset", offset, -OFFSET_LIMIT, OFFSET_LIMIT)

    checked: dict[str, Any] = {}
    for value, offset in offsets.items():
        if not isinstance(value, str):
            raise ValueError(f"a segment's value must be text, not {shown(value)}")
        is_list = isinstance(offset, list)
        checked[value] = [*map(one, listed("an offset", offset, 2, MAX_CLASSES))] if is_list else one(offset)
    return checked
