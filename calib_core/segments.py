"""Which rows belong to which segment."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_core.arrays import Ints
from calib_core.rows import check_length, is_missing

Segments = ArrayLike | Mapping[str, ArrayLike] | None
_LOOKALIKES_SHOWN = 3
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")


def members(segments: Any, rows: int) -> list[tuple[str, Ints]]:
    """Each segment's name and row indexes. Of several named columns, each splits the rows on its own."""
    if not _is_named(segments):
        return list(_of_column(segments, rows))
    return [
        (f"{dimension}:{value}", indexes)
        for dimension in getattr(segments, "columns", segments)
        for value, indexes in _of_column(segments[dimension], rows)
    ]


def numbered(segments: Any, rows: int) -> tuple[dict[str, int], Ints]:
    """A number from 1 for each "dimension:value", and for each dimension a column of them, or 0 for none."""
    if not _is_named(segments):
        raise ValueError('offsets go by dimension: pass segments as a data frame, or {"country": [...]}')
    numbers: dict[str, int] = {}
    dimensions = list(getattr(segments, "columns", segments))
    table = np.zeros((rows, len(dimensions)), np.intp)
    for column, dimension in zip(table.T, dimensions, strict=True):
        if ":" in str(dimension):
            raise ValueError(f"a dimension's name cannot hold a colon, as {dimension!r} does")
        values, codes = _coded(segments[dimension], rows)
        names = [None if is_missing(value) else f"{dimension}:{as_text(value)}" for value in values]
        column[:] = np.take(
            [numbers.setdefault(name, len(numbers) + 1) if name else 0 for name in names], codes
        )
    return numbers, table


def as_text(value: object) -> str:
    """A segment's value as events spell it: 7.0 is 7, and True is true."""
    value = value.item() if isinstance(value, np.generic) else value
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_named(segments: object) -> bool:
    return isinstance(segments, Mapping) or hasattr(segments, "columns")


def _of_column(column: ArrayLike, rows: int) -> Iterator[tuple[str, Ints]]:
    """A row whose label is None or NaN is in no segment."""
    values, codes = _coded(column, rows)
    order = codes.astype(np.min_scalar_type(len(values))).argsort(kind="stable")
    indexes = np.split(order, np.bincount(codes).cumsum())
    return ((str(value), indexes[code]) for code, value in enumerate(values) if not is_missing(value))


def _coded(column: ArrayLike, rows: int) -> tuple[list[object], Ints]:
    """The different labels, and each row's place among them."""
    labels = np.asarray(column, dtype=object if isinstance(column, list | tuple) else None)
    if labels.ndim > 1:
        raise ValueError('several columns of segments need names: pass a data frame, or {"country": [...]}')
    check_length("segments", labels.shape, rows)
    if labels.dtype.kind in "biuf":
        distinct = np.unique(labels)
        return distinct.tolist(), distinct.searchsorted(labels)
    seen: dict[object, int] = {}
    codes = np.fromiter((seen.setdefault(label, len(seen)) for label in labels), np.intp, rows)
    return list(seen), codes


def lookalike_warning(names: Iterable[str]) -> str | None:
    """Such names are not merged, since codes like "kb" and "Kb" may mean different things."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(
            unicodedata.normalize("NFKC", name).casefold().translate(_TYPED).strip().rstrip("."), []
        ).append(name)
    groups = [" and ".join(map(repr, each[:4])) for each in spellings.values() if len(each) > 1]
    if not groups:
        return None
    listing = "; ".join(groups[:_LOOKALIKES_SHOWN]) + "; ..." * (len(groups) > _LOOKALIKES_SHOWN)
    return f"Names that differ only in letter case, width or typography are counted apart: {listing}."
