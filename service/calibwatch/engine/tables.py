"""Arrays of records, as compiled code and mypy see them."""

from typing import Any, Protocol, TypeVar, cast

import numpy as np

from calib_core.arrays import Records

Record = TypeVar("Record")
Item_co = TypeVar("Item_co", covariant=True)


class Table(Protocol[Item_co]):
    """An array whose dtype is ``dtype_of`` the item's class."""

    def __getitem__(self, place: int, /) -> Item_co: ...

    def __len__(self) -> int: ...


def record_at(array: Records, place: int, kind: type[Record]) -> Record:
    """One record for plain Python, which reads and writes the array through it."""
    view: Any = array.view((np.record, array.dtype))
    return cast(Record, view[place])
