"""A topic, stream or HTTP feed, whose messages may have field names of their own."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, TypedDict

import msgspec

from calibwatch.intake import decode
from calibwatch.intake.decode import Malformed, Message
from calibwatch.intake.mapping import FeedSettings
from calibwatch.intake.schema import FIELD_TYPES, SCORE_FIELDS, SEGMENT, SEGMENT_VALUE, Columns
from calibwatch.parsing import near_misses
from calibwatch.parsing.paths import pluck, steps_of

_KEYS_LOOKED_AT = 64
_KEY_AT_END = re.compile(rb'"([\w@ -]{2,40})"\s*$')
_KEY, _START_BYTES = re.compile(rb'"([\w@ -]{2,40})"\s*:'), 2048
_CONSEQUENCES = {"model": "they go to the model 'default'", "timestamp": "they are dated on receipt"}


class Feed:
    """Reads events by their own names. ``name`` is "" for requests that name no feed."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self._watched: Sequence[str] = near_misses.FIELDS
        self._shape = decode.EVENTS

    def events(self, body: bytes) -> Columns:
        return self.columns_of(self.parse(body), body)

    def parse(self, body: bytes) -> list[Any]:
        """One object, an array of them, or lines of them."""
        return decode.parse(body, self._shape)

    def columns_of(self, parsed: list[Any], first_body: bytes) -> Columns:
        return self._with_warnings(self._transposed(parsed), first_body)

    def columns(self, body: bytes) -> Columns:
        return self._with_warnings(decode.decode_columns(body), body)

    def messages(self, messages: Sequence[Message], max_bytes: int) -> tuple[Columns, list[int]]:
        """Also how many events each held."""
        columns, sizes = self._messages(messages, max_bytes)
        return self._with_warnings(columns, messages[0] if messages else {}), sizes

    def _transposed(self, objects: list[Any]) -> Columns:
        return decode.transposed(objects)

    def _messages(self, messages: Sequence[Message], max_bytes: int) -> tuple[Columns, list[int]]:
        return decode.decode_messages(messages, max_bytes)

    def _with_warnings(self, columns: Columns, first: Message) -> Columns:
        absent = [field for field in self._watched if field not in columns.fields]
        if not absent or not columns.size:
            return columns
        dimensions = dict(columns.fields.get("segments", [()])[0])
        names = [name for name in _keys(first) if name not in dimensions]
        where, table = (f"of the feed {self.name!r}", self.name) if self.name else ("over HTTP", "NAME")
        warnings = tuple(
            f"Events {where} give no {field} but have {name!r}, so {_CONSEQUENCES[field]}. "
            f"Rename it, or give its path as {field} under [feeds.{table}.fields]."
            for field in absent
            if (name := near_misses.near_miss(field, names))
        )
        return columns._replace(warnings=warnings)


class MappedFeed(Feed):
    """A field that the settings leave out is read under its own name, unless that is put to other use."""

    def __init__(self, name: str, settings: FeedSettings) -> None:
        super().__init__(name)
        named = {*settings.fields, *settings.constants}
        used = {steps_of(path)[0] for field, path in settings.fields.items() if path} | named
        if any(settings.fields.get(field) for field in SCORE_FIELDS):
            used.update(SCORE_FIELDS)
        paths = {field: field for field in FIELD_TYPES if field not in used} | settings.fields
        self._paths = {field: path for field, path in paths.items() if path}
        self._settings = settings
        self._watched = [field for field in self._watched if settings.fields.get(field) != ""]
        wanted = _skeleton([way for path in self._paths.values() for way in (steps_of(path), (path,))])
        self._shape = decode.Shape.of(wanted, _as_object, _as_object)

    def _messages(self, messages: Sequence[Message], max_bytes: int) -> tuple[Columns, list[int]]:
        objects, sizes = decode.parse_messages(messages, max_bytes, self._shape)
        return self._transposed(objects), sizes

    def _transposed(self, objects: list[Any]) -> Columns:
        size, broken = len(objects), {}
        if Malformed in set(map(type, objects)):
            broken = {at: each for at, each in enumerate(objects) if isinstance(each, Malformed)}
            objects = [{} if at in broken else each for at, each in enumerate(objects)]
        values = {field: [value] * size for field, value in self._settings.constants.items()}
        keys, empty = set().union(*objects), [None] * size
        for field, path in self._paths.items():
            ways = [way for way in {steps_of(path): 0, (path,): 0} if way[0] in keys]
            if ways:
                first, *flat = (pluck(objects, way) for way in ways)
                column = [b if a is None else a for a, b in zip(first, *flat, strict=True)] if flat else first
                if column != empty:
                    values[field] = column
        columns = None
        if not broken:
            with contextlib.suppress(ValueError, OverflowError):
                columns = Columns(size, _typed(values), {})
        if columns is None:
            events = [broken.get(at) or decode.from_text_fields(_row(values, at)) for at in range(size)]
            columns = decode.transposed(events)
        return columns._replace(day_first=self._settings.day_first)


def open_feeds(settings: dict[str, FeedSettings]) -> dict[str, Feed]:
    return {name: MappedFeed(name, own) for name, own in settings.items()}


def suspect_names(body: bytes) -> frozenset[bytes]:
    """The keys at the start of a body that may be another name for a field. Quick enough for each request."""
    return _suspect(frozenset(_KEY.findall(body, 0, _START_BYTES)))


@lru_cache(maxsize=256)
def _suspect(keys: frozenset[bytes]) -> frozenset[bytes]:
    others = {key.decode() for key in keys} - FIELD_TYPES.keys()
    return frozenset(
        name.encode()
        for name in others
        for field in near_misses.FIELDS
        if near_misses.near_miss(field, [name])
    )


def _as_object(item: Any) -> Any:
    if isinstance(item, dict):
        return item
    return Malformed("", "expected a JSON object", decode.excerpt(item))


def _skeleton(paths: list[tuple[str, ...]]) -> Any:
    """A type that keeps only what the paths lead to, so that the decoder skips a message's other fields."""
    below: dict[str, list[tuple[str, ...]]] = {}
    for first, *rest in paths:
        below.setdefault(first, []).append(tuple(rest))
    fields = {
        key: _skeleton(rests) | str | None if all(rest and not rest[0].isdecimal() for rest in rests) else Any
        for key, rests in below.items()
    }
    return TypedDict("Fields", fields, total=False)  # type: ignore[operator]


def _typed(values: dict[str, list[Any]]) -> dict[str, Any]:
    """Raises unless every value has, or is the text of, its field's type."""
    fields, segments = {}, []
    for field, column in values.items():
        kind: Any = FIELD_TYPES.get(field, SEGMENT_VALUE)
        typed = msgspec.convert(column, list[kind], strict=False)
        if field == "segments":
            fields[field] = [tuple(each.items()) if each else () for each in typed]
        elif field.startswith(SEGMENT):
            segments.append(zip(repeat(field.removeprefix(SEGMENT)), typed))
        else:
            fields[field] = typed
    if segments:
        mapped = list(zip(*segments, strict=True))
        own = fields.get("segments")
        fields["segments"] = (
            [tuple(dict(a + b).items()) for a, b in zip(own, mapped, strict=True)] if own else mapped
        )
    return fields


def _row(values: dict[str, list[Any]], at: int) -> dict[str, Any]:
    row = {field: column[at] for field, column in values.items()}
    if mapped := {
        field.removeprefix(SEGMENT): row.pop(field) for field in values if field.startswith(SEGMENT)
    }:
        own = row.get("segments")
        row["segments"] = (own if isinstance(own, dict) else {}) | mapped
    return row


def _keys(message: Message) -> Iterator[str]:
    """The first few, at any depth. Going from colon to colon is quick even in megabytes of columns."""
    if isinstance(message, dict):
        yield from message
        return
    at = 0
    for _ in range(_KEYS_LOOKED_AT):
        if not (at := message.find(b":", at) + 1):
            return
        key = _KEY_AT_END.search(message, max(at - 48, 0), at - 1)
        if key and not message[at : at + 8].lstrip().startswith(b"null"):
            yield key[1].decode()
