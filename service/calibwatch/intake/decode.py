"""JSON to columns. A whole message is decoded in one call; only one that fails is taken event by event."""

import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple
from pydantic_core import from_json, to_json

from calibwatch.errors import CalibwatchError, TooLargeError
from calibwatch.intake.schema import (
    FIELD_TYPES,
    MAX_EVENTS_PER_MESSAGE,
    SEGMENT_VALUE,
    Columns,
    Event,
    UsualEvent,
)

EXCERPT_BYTES = 500
_WORTH_A_TRY_BYTES = 4096  # in a shorter message, a try at the usual fields that fails costs too much
_UNDECODABLE = (ValueError, RecursionError)
_ONE_FOR_ALL = ("model", "model_version", "calibrator_version", "offsets_applied")
_JSON_IN_TEXT_FIELDS = frozenset({"scores", "logits", "segments"})


def _column_type(name: str, kind: Any) -> Any:
    if name == "segments":
        return dict[str, list[SEGMENT_VALUE]] | None
    return list[kind] | (kind if name in _ONE_FOR_ALL else None)


ColumnBatch = msgspec.defstruct(
    "ColumnBatch", [(name, _column_type(name, kind), None) for name, kind in FIELD_TYPES.items()]
)
_COLUMNS = msgspec.json.Decoder(ColumnBatch)


class Malformed(NamedTuple):
    model: str | None
    reason: str
    text: str


Decoded = Event | Malformed
Message = bytes | dict[str, str]
"""JSON, or the text fields of one event."""


class Shape(NamedTuple):
    """What an event is decoded to: quickly with many others, or else alone, perhaps to a ``Malformed``."""

    array: msgspec.json.Decoder[Any]
    lines: msgspec.json.Decoder[Any]
    from_json: Callable[[Any], Any]
    from_text: Callable[[Any], Any]

    @staticmethod
    def of(kind: Any, from_json: Callable[[Any], Any], from_text: Callable[[Any], Any]) -> "Shape":
        return Shape(msgspec.json.Decoder(list[kind]), msgspec.json.Decoder(kind), from_json, from_text)


def decode_events(body: bytes) -> Columns:
    """One object, an array of them, or lines of them."""
    return transposed(parse(body, EVENTS))


def decode_messages(messages: Sequence[Message], max_bytes: int) -> tuple[Columns, list[int]]:
    """A stream's messages, and how many events each held."""
    with contextlib.suppress(ValueError):
        return transposed(msgspec.convert(messages, list[Event], strict=False)), [1] * len(messages)
    events, sizes = parse_messages(messages, max_bytes, EVENTS)
    return transposed(events), sizes


def parse_messages(messages: Sequence[Message], max_bytes: int, shape: Shape) -> tuple[list[Any], list[int]]:
    """No message can make this fail."""
    events: list[Any] = []
    sizes = []
    for message in messages:
        if isinstance(message, dict):
            events.append(shape.from_text(message))
            sizes.append(1)
            continue
        try:
            if len(message) > max_bytes:
                raise TooLargeError(f"the message is over the limit of {max_bytes} bytes")
            if message[:1] == b"\0":
                raise CalibwatchError(
                    "not JSON: it looks like Avro or Protobuf from a Schema Registry serializer"
                )
            parsed = parse(message, shape)
        except CalibwatchError as error:
            parsed = [Malformed("", str(error), excerpt(message))]
        events += parsed
        sizes.append(len(parsed))
    return events, sizes


def decode_columns(body: bytes) -> Columns:
    """One object whose fields are columns."""
    try:
        fields = msgspec.structs.asdict(_COLUMNS.decode(body))
    except _UNDECODABLE:
        return transposed([_convert(row) for row in _rows_of(_load(body))])
    return columns_of(fields)


def columns_of(fields: dict[str, Any]) -> Columns:
    """Columns that already have the schema's types."""
    fields = {name: column for name, column in fields.items() if column is not None}
    size = _common_length(fields)
    if segments := fields.pop("segments", None):
        pairs = (zip(repeat(dimension), values) for dimension, values in segments.items())
        fields["segments"] = list(zip(*pairs, strict=True))
    return Columns(size, fields, {})


def excerpt(event: object) -> str:
    data = event if isinstance(event, bytes) else to_json(event, fallback=str)
    return data[:EXCERPT_BYTES].decode(errors="replace")


def parse(body: bytes, shape: Shape) -> list[Any]:
    body = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    is_array = body.startswith(b"[")
    if len(body) > 16 * MAX_EVENTS_PER_MESSAGE:
        _check_size(body.count(b"{") // 8)  # refuses a flood of empty objects before it is built
    for own in (_USUAL, shape) if shape is EVENTS and len(body) > _WORTH_A_TRY_BYTES else (shape,):
        try:
            events: list[Any] = own.array.decode(body) if is_array else own.lines.decode_lines(body)
        except _UNDECODABLE:
            continue
        _check_size(len(events))
        return events
    return _parse_each(body, shape)


def _parse_each(body: bytes, shape: Shape) -> list[Any]:
    try:
        whole = _load(body)
    except CalibwatchError:
        lines = [line for line in body.splitlines() if line.strip()]
        if lines[0].rstrip() in (b"[", b"{"):
            raise
        _check_size(len(lines))
        return [_parse_line(line, shape) for line in lines]
    items = whole if isinstance(whole, list) else [whole]
    _check_size(len(items))
    return list(map(shape.from_json, items))


def _parse_line(line: bytes, shape: Shape) -> Any:
    try:
        return shape.from_json(_load(line))
    except CalibwatchError as error:
        return Malformed("", str(error), excerpt(line))


def _load(text: bytes) -> Any:
    """Unlike the fast decoder this reads NaN and Infinity, so that they cost only their own event."""
    try:
        return from_json(text)
    except ValueError as error:
        raise CalibwatchError(f"not valid JSON: {error}") from None


def _convert(item: Any, *, strict: bool = True) -> Decoded:
    try:
        return msgspec.convert(item, Event, strict=strict)
    except (ValueError, OverflowError) as error:
        model = item.get("model") if isinstance(item, dict) else ""
        return Malformed(model if isinstance(model, str | None) else "", str(error), excerpt(item))


def from_text_fields(fields: dict[str, Any]) -> Decoded:
    """A Redis entry's fields are all text: numbers are read from it, and lists and tables as JSON."""
    item: dict[str, Any] = {name: text for name, text in fields.items() if text != "" or name == "model"}
    for name in _JSON_IN_TEXT_FIELDS.intersection(item):
        with contextlib.suppress(ValueError, TypeError):  # left as text, it fails below with the field's name
            item[name] = from_json(item[name])
    return _convert(item, strict=False)


EVENTS = Shape.of(Event, _convert, from_text_fields)
_USUAL = Shape.of(UsualEvent, _convert, from_text_fields)


def transposed(events: Sequence[Any]) -> Columns:
    malformed, kinds = {}, set(map(type, events))
    names = (UsualEvent if kinds == {UsualEvent} else Event).__struct_fields__
    if UsualEvent in kinds and len(kinds) > 1:
        events = [Event(*astuple(e)) if type(e) is UsualEvent else e for e in events]
    if Malformed in kinds:
        malformed = {i: (e.reason, e.text) for i, e in enumerate(events) if isinstance(e, Malformed)}
        events = [Event(e.model) if isinstance(e, Malformed) else e for e in events]
    flat: list[Any] = []
    deque(map(flat.extend, map(astuple, events)), maxlen=0)
    empty, step = [None] * len(events), len(names)
    fields = {name: column for k, name in enumerate(names) if (column := flat[k::step]) != empty}
    if "segments" in fields:
        fields["segments"] = [tuple(each.items()) if each else () for each in fields["segments"]]
    return Columns(len(events), fields, malformed)


def _rows_of(batch: Any) -> list[dict[str, Any]]:
    if not isinstance(batch, dict):
        raise CalibwatchError("expected one object whose fields are columns")
    fields = {name: batch[name] for name in FIELD_TYPES if batch.get(name) is not None}
    size = _common_length(fields)
    segments = fields.pop("segments", {})
    return [
        {name: column[i] if isinstance(column, list) else column for name, column in fields.items()}
        | {"segments": {dimension: values[i] for dimension, values in segments.items()}}
        for i in range(size)
    ]


def _common_length(fields: dict[str, Any]) -> int:
    segments = fields.get("segments", {})
    if not isinstance(segments, dict):
        raise CalibwatchError('segments must be an object of columns, such as {"country": ["KR", "DE"]}')
    named = {name: column for name, column in fields.items() if name != "segments"}
    lengths = {}
    for name, column in (named | {f"segments.{name}": each for name, each in segments.items()}).items():
        if isinstance(column, list):
            lengths[name] = len(column)
        elif name not in _ONE_FOR_ALL:
            raise CalibwatchError(f"{name} must be a list with one value for each event")
    if len(set(lengths.values())) != 1:
        raise CalibwatchError(f"expected columns of one length, got {lengths or 'no column'}")
    size = max(lengths.values())
    _check_size(size)
    return size


def _check_size(events: int) -> None:
    if events > MAX_EVENTS_PER_MESSAGE:
        raise TooLargeError(f"over the limit of {MAX_EVENTS_PER_MESSAGE} events in one message")
