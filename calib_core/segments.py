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
    if not isinstance(segments, Mapping) and not hasattr(segments, "columns"):
        return list(_of_column(segments, rows))
    return [
        (f"{dimension}:{value}", indexes)
        for dimension in getattr(segments, "columns", segments)
        for value, indexes in _of_column(segments[dimension], rows)
    ]


def _of_column(column: ArrayLike, rows: int) -> Iterator[tuple[str, Ints]]:
    """A row whose label is None or NaN is in no segment."""
    labels = np.asarray(column, dtype=object if isinstance(column, list | tuple) else None)
    if labels.ndim > 1:
        raise ValueError('several columns of segments need names: pass a data frame, or {"country": [...]}')
    check_length("segments", labels.shape, rows)
    if labels.dtype.kind in "biuf":
        distinct = np.unique(labels)
        values, codes = distinct.tolist(), distinct.searchsorted(labels)
    else:
        seen: dict[object, int] = {}
        codes = np.fromiter((seen.setdefault(label, len(seen)) for label in labels), np.intp, rows)
        values = list(seen)
    order = codes.astype(np.min_scalar_type(len(values))).argsort(kind="stable")
    indexes = np.split(order, np.bincount(codes).cumsum())
    return ((str(value), indexes[code]) for code, value in enumerate(values) if not is_missing(value))


def lookalike_warning(names: Iterable[str]) -> str | None:
    """Such names are not merged, since codes like "kb" and "Kb" may mean different things."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(
            unicodedata.normalize("NFKC", name).casefold().translate(_TYPED).strip(), []
        ).append(name)
    groups = [" and ".join(map(repr, each[:4])) for each in spellings.values() if len(each) > 1]
    if not groups:
        return None
    listing = "; ".join(groups[:_LOOKALIKES_SHOWN]) + "; ..." * (len(groups) > _LOOKALIKES_SHOWN)
    return f"Names that differ only in letter case, width or typography are counted apart: {listing}."
