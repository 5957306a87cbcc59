"""The one event schema, and its limits."""

from typing import Any, NamedTuple

import msgspec

MAX_NAME_LENGTH = 200
MAX_CLASSES = 2000
MAX_SEGMENT_DIMENSIONS = 8
MAX_EVENTS_PER_MESSAGE = 250_000
DEFAULT_MODEL = "default"
SEGMENT = "segments."
"""Begins the name of one dimension, where fields are flat."""
SEGMENT_VALUE = str | bool | int | float | None


class UsualEvent(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The fields that most feeds keep to. Each further one makes decoding slower, even where it is absent."""

    model: str | None = None
    model_version: str | int | None = None
    id: str | int | float | None = None
    score: float | None = None
    outcome: bool | int | float | str | tuple[float, ...] | None = None
    timestamp: float | str | None = None
    segments: dict[str, SEGMENT_VALUE] | None = None
    calibrator_version: int | None = None


class Event(UsualEvent, forbid_unknown_fields=False):
    """A prediction, its outcome, or both. Other fields are ignored, and null means absent."""

    logit: float | None = None
    scores: list[float] | None = None
    logits: list[float] | None = None
    outcome_timestamp: float | str | None = None
    weight: float | None = None
    offsets_applied: bool | None = None
    expects_outcome: bool | None = None
    amount: Any = None  # it is for reports alone, so nothing in it may cost the event


FIELD_TYPES: dict[str, Any] = {field.name: field.type for field in msgspec.structs.fields(Event)}
SCORE_FIELDS = ("score", "logit", "scores", "logits")


class Columns(NamedTuple):
    """Events of the right types, not yet checked for sense.

    ``fields`` has a list per field that any event sets; a field of names may instead have one value for
    all. ``segments`` holds tuples of (dimension, value). ``malformed`` gives the reason and the text of the
    events that could not be decoded, whose places in the lists are empty.
    """

    size: int
    fields: dict[str, Any]
    malformed: dict[int, tuple[str, str]]
    indexes_of: tuple[str, ...] | None = None
    """Set if the sender has turned labels into class indexes: to those labels, as far as it names them."""
    day_first: bool | None = None
    warnings: tuple[str, ...] = ()
    """For the status of the events' models: what looks wrong with the feed, though no event is bad."""
