"""The terms in which a stored format is declared."""

from functools import cache
from types import EllipsisType
from typing import Any, ClassVar, TypeVar, get_type_hints

import msgspec
import numpy as np

Note = TypeVar("Note")


class Array:
    """Annotates a stored array. A dimension is a length, or a name for one length throughout the structure.

    A last dimension of ``...`` stands for any more. For records, ``working`` is the dtype that the engine
    uses, whose fields may have another order, and ``renamed`` maps a stored name to its name there.
    """

    def __init__(
        self,
        dtype: Any,
        *shape: int | str | EllipsisType,
        working: np.dtype[Any] | None = None,
        renamed: dict[str, str] | None = None,
    ) -> None:
        self.dtype, self.working, self.renamed = np.dtype(dtype), working, renamed or {}
        self.shape, self._is_open = tuple(each for each in shape if each is not ...), ... in shape
        self._axes = list(enumerate(self.shape))

    def check(self, name: str, array: Any, lengths: dict[Any, int]) -> None:
        if array.dtype is not self.dtype and array.dtype != self.dtype:
            raise ValueError(f"{name} holds {array.dtype}, not {self.dtype}")
        shape = array.shape
        if len(shape) == len(self.shape) or (self._is_open and len(shape) > len(self.shape)):
            for axis, wanted in self._axes:
                if shape[axis] != (
                    wanted if type(wanted) is int else lengths.setdefault(wanted, shape[axis])
                ):
                    break
            else:
                return
        raise ValueError(f"{name} has the shape {shape}, not {self.shape} with {lengths}")


class Stored(msgspec.Struct, forbid_unknown_fields=True):
    """Checked whenever one is decoded or made. Its fields have no defaults, so that a missing one shows."""

    renamed: ClassVar[dict[str, str]] = {}
    """From a stored field's name to its name in the working state, where they differ."""

    def __post_init__(self) -> None:
        lengths: dict[str, int] = {}
        for name, array in _arrays(type(self)):
            array.check(name, getattr(self, name), lengths)

    def verify(self) -> None:
        """Raises ValueError if the fields do not fit one another. Called before they become working state."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def numbers(dtype: str, names: str) -> list[tuple[str, str]]:
    """Fields of a record that have one type."""
    return [(name, dtype) for name in names.split()]


@cache
def field_types(struct: Any) -> dict[str, Any]:
    hints = get_type_hints(struct, include_extras=True)
    return {name: hints[name] for name in getattr(struct, "_fields", None) or struct.__struct_fields__}


def annotation(kind: Any, wanted: type[Note]) -> Note | None:
    """What of this class stands in ``Annotated[...]``, if anything."""
    return next((each for each in getattr(kind, "__metadata__", ()) if isinstance(each, wanted)), None)


@cache
def _arrays(struct: type[Stored]) -> list[tuple[str, Array]]:
    return [(name, array) for name, kind in field_types(struct).items() if (array := annotation(kind, Array))]
