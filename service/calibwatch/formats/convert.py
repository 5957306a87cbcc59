"""Makes one type's values from another's, field by field: working state to stored, back, and old to new.

Types are compared once, when a converter is built, so a field without a counterpart is found before any value
is lost. What needs no change is passed on as it is, arrays included.
"""

from collections.abc import Callable, Iterable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import msgspec
import numpy as np

from calib_core.arrays import Records
from calibwatch.formats.schema import Array, Stored, annotation, field_types

Convert = Callable[[Any], Any]
New = TypeVar("New", bound=Stored)


class SchemaError(TypeError):
    """The code and a declared format disagree. It is a fault of this program, not of the stored data."""


class OnLoad(NamedTuple):
    """Annotates a stored field whose working value is what this function makes of it."""

    function: Convert


def carried(old: Stored, kind: type[New], **new: Any) -> New:
    """An upgraded structure: the fields given, and the rest from the old one's of the same name."""
    before = field_types(type(old))
    _require_none(
        field_types(kind).keys() - new.keys() - before.keys(), f"the upgrade to {_name(kind)} lacks"
    )
    kept = {
        name: converter(before[name], wanted)(getattr(old, name))
        for name, wanted in field_types(kind).items()
        if name not in new
    }
    return kind(**kept, **new)


def carried_records(old: Records, dtype: np.dtype[Any], **new: Any) -> Records:
    """The same for an array of records. A new field takes one value for all, or an array."""
    if not new and old.dtype == dtype:
        return old
    _require_none({*(dtype.names or ())} - {*new, *(old.dtype.names or ())}, "the upgrade of a record lacks")
    records = np.zeros(old.shape, dtype)
    for name in {*(dtype.names or ()), *new}:
        records[name] = new[name] if name in new else old[name]
    return records


@cache
def converter(source: Any, target: Any) -> Convert:
    if on_load := annotation(source, OnLoad):
        return on_load.function
    if annotation(source, Array) or annotation(target, Array):
        return _array_converter(annotation(source, Array), annotation(target, Array))
    source, target = (
        get_args(kind)[0] if get_origin(kind) is Annotated else kind for kind in (source, target)
    )
    origin = get_origin(source)
    if source == target or (
        origin is get_origin(target) is Literal and {*get_args(source)} <= {*get_args(target)}
    ):
        return _same
    if structs_of(source) and structs_of(target):
        return _union_converter(source, target)
    if origin in (list, dict, tuple) and origin is get_origin(target):
        return _collection_converter(origin, get_args(source), get_args(target))
    raise SchemaError(f"{source} cannot become {target}")


def structs_of(kind: Any) -> list[type[msgspec.Struct]]:
    """Compiled code takes its state as named tuples, which count as structures."""
    classes: list[Any] = [each for each in _members(kind) if isinstance(each, type)]
    return [each for each in classes if issubclass(each, msgspec.Struct) or hasattr(each, "_fields")]


def _members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _same(value: Any) -> Any:
    return value


def _union_converter(source: Any, target: Any) -> Convert:
    """Where there are several structures to choose from, their names decide."""
    choices = {each.__name__: each for each in structs_of(target)}
    by_type: dict[type, Convert] = {}
    for member in _members(source):
        if member is NoneType and member in _members(target):
            by_type[member] = _same
        elif member in structs_of(source) and (len(choices) == 1 or member.__name__ in choices):
            by_type[member] = _struct_converter(member, choices.get(member.__name__) or structs_of(target)[0])
        else:
            raise SchemaError(f"{member} has no counterpart in {target}")
    return by_type[source] if source in by_type else lambda value: by_type[type(value)](value)


def _struct_converter(source: type[msgspec.Struct], target: type[msgspec.Struct]) -> Convert:
    if issubclass(source, Stored) and issubclass(target, Stored):
        return lambda old: carried(old, target)
    renamed = source.renamed if issubclass(source, Stored) else _inverse(getattr(target, "renamed", {}))
    names = _paired(field_types(source), field_types(target), renamed, _name(source), _name(target))
    steps = []
    for name, old_name in names.items():
        try:
            steps.append(
                (name, old_name, converter(field_types(source)[old_name], field_types(target)[name]))
            )
        except SchemaError as error:
            raise SchemaError(f"{source.__name__}.{old_name}: {error}") from None

    is_loading = issubclass(source, Stored)

    def convert(value: Any) -> Any:
        if is_loading:
            value.verify()
        fields = {}
        for name, old_name, step in steps:
            fields[name] = getattr(value, old_name) if step is _same else step(getattr(value, old_name))
        return target(**fields)

    return convert


def _collection_converter(origin: Any, sources: tuple[Any, ...], targets: tuple[Any, ...]) -> Convert:
    if len(sources) != len(targets):
        raise SchemaError(f"{origin[sources]} cannot become {origin[targets]}")
    steps = [converter(*pair) for pair in zip(sources, targets, strict=True)]
    if all(step is _same for step in steps):
        return _same
    if origin is dict:
        return lambda items: {key: steps[1](value) for key, value in items.items()}
    if origin is list or ... in sources:
        return lambda items: origin(map(steps[0], items))
    return lambda items: tuple(step(item) for step, item in zip(steps, items, strict=True))


def _array_converter(source: Array | None, target: Array | None) -> Convert:
    """The working state's side has no ``Array``."""
    declared = target or source
    assert declared
    dtype = declared.dtype
    if not dtype.names:
        return (lambda array: array.astype(dtype, casting="safe", copy=False)) if target else _same
    if source and target:
        return lambda old: carried_records(old, dtype)
    if declared.working is None:
        raise SchemaError("stored records must name their working dtype")
    old, new = (declared.working, dtype) if target else (dtype, declared.working)
    renamed = _inverse(declared.renamed) if target else declared.renamed
    sides = ("the stored record", "the working record")[:: -1 if target else 1]
    names = _paired(old.names or (), new.names or (), renamed, *sides)
    for name, old_name in names.items():
        if old[old_name].shape != new[name].shape or not np.can_cast(old[old_name].base, new[name].base):
            raise SchemaError(f"{old_name}: {old[old_name]} cannot become {new[name]}")
    if old == new and not renamed:
        return _same
    if old == np.dtype([(old_name, new[name]) for name, old_name in names.items()]):
        return lambda records: records.view(new)
    return lambda records: carried_records(records, new, **{a: records[b] for a, b in names.items()})


def _paired(
    sources: Iterable[str], targets: Iterable[str], renamed: dict[str, str], source: str, target: str
) -> dict[str, str]:
    """For each of the target's fields in turn, the source's."""
    origins = {renamed.get(name, name): name for name in sources}
    _require_none(origins.keys() - {*targets}, f"{target} lacks these fields of {source}:")
    _require_none({*targets} - origins.keys(), f"{source} lacks these fields of {target}:")
    return {name: origins[name] for name in targets}


def _require_none(names: set[str], complaint: str) -> None:
    if names:
        raise SchemaError(f"{complaint} {', '.join(sorted(names))}")


def _inverse(names: dict[str, str]) -> dict[str, str]:
    return {new: old for old, new in names.items()}


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
