"""Names for the array types used throughout."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Records = NDArray[Any]
Kind = TypeVar("Kind")


def lengthened(array: Records, rows: int) -> Records:
    """A copy with zeros after it."""
    longer = np.zeros((rows, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def concatenated(parts: Sequence[Records]) -> Records:
    """Records of one dtype, copied as bytes where numpy would go field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


@cache
def dtype_of(record: type) -> np.dtype[Any]:
    """The layout of a class whose annotated fields compiled code reads and writes by name.

    The class is never instantiated: it is the type of an array's items, so that mypy checks their fields.
    A field is a float, int or bool, or ``Annotated[int, "<u4"]``, or ``Annotated[Floats, "f8", SHAPE]``.
    """
    plain = {float: ("<f8",), int: ("<i8",), bool: ("?",)}
    hints = get_type_hints(record, include_extras=True)
    return np.dtype([(name, *(plain.get(hint) or hint.__metadata__)) for name, hint in hints.items()])


def record_at(records: Records, place: int, kind: type[Kind]) -> Kind:
    """One record, whose fields Python can then read and write by name as compiled code does."""
    layout = _layout(cast(type, kind))
    return cast(Kind, layout.from_buffer(records.view(np.uint8), place * records.itemsize))


def first(records: Records, kind: type[Kind]) -> Kind:
    return record_at(records, 0, kind)


@cache
def _layout(kind: type) -> Any:
    """A ctypes structure, whose fields are many times quicker to reach than those of numpy's records."""
    return np.ctypeslib.as_ctypes_type(dtype_of(kind))


def cap(array: Records, most: float, *fields: str) -> None:
    """Lower in place the values above ``most``, in these fields if it has any. Infinity stays."""
    for values in [array[name] for name in fields] or [array]:
        values[(values > most) & (values < np.inf)] = most
