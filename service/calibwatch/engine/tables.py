"""Arrays of records, as compiled code and mypy see them."""

from typing import Protocol, TypeVar

Item_co = TypeVar("Item_co", covariant=True)


class Table(Protocol[Item_co]):
    """An array whose dtype is ``dtype_of`` the item's class."""

    def __getitem__(self, place: int, /) -> Item_co: ...

    def __len__(self) -> int: ...
