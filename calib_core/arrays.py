"""Names for the array types used throughout."""

from typing import Any, get_type_hints

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Records = NDArray[Any]


def lengthened(array: Records, rows: int) -> Records:
    """A copy with zeros after it."""
    longer = np.zeros((rows, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def dtype_of(record: type) -> np.dtype[Any]:
    """The layout of a class whose annotated fields compiled code reads and writes by name.

    The class is never instantiated: it is the type of an array's items, so that mypy checks their fields.
    A field is a float, int or bool, or ``Annotated[int, "<u4"]``, or ``Annotated[Floats, "f8", SHAPE]``.
    """
    plain = {float: ("<f8",), int: ("<i8",), bool: ("?",)}
    hints = get_type_hints(record, include_extras=True)
    return np.dtype([(name, *(plain.get(hint) or hint.__metadata__)) for name, hint in hints.items()])
