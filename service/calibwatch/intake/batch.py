"""Validated events as numpy columns: the form they keep from here to the windows."""

import struct
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import count, pairwise
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from calib_core.arrays import Bools, Floats, Ints, Records, concatenated, dtype_of

NO_OUTCOME = -1
CURRENT_VERSION = -1

# Bits of an event's flags.
HAS_ID = 1
IS_LOGIT = 2
TIME_STATED = 4
NEVER_LABELLED = 8
REJECTED = 16
WITHOUT_OFFSETS = 32  # it was served by the base map


class EventRecord:
    key_high: Annotated[int, "<u8"]  # with key_low, 96 bits of the id's hash
    key_low: Annotated[int, "<u4"]
    time: float
    weight: float
    model: Annotated[int, "<u4"]  # this and the next two are places in the batch's tables of names
    model_version: Annotated[int, "<u4"]
    segments: Annotated[int, "<u4"]
    calibrator_version: Annotated[int, "<i4"]
    outcome_lag: Annotated[int, "<i4"]  # of a pair: whole seconds from `time` to its outcome_timestamp
    outcome: Annotated[int, "<i2"]
    width: Annotated[int, "<u2"]  # how many values the score has: 0 for an outcome, 1 if binary, or K
    flags: Annotated[int, "u1"]


EVENT = dtype_of(EventRecord)
KEY = np.dtype([("key_high", "<u8"), ("key_low", "<u4")])

Name = TypeVar("Name", bound=Hashable)


class Batch(msgspec.Struct):
    """``values`` holds every event's score, end to end.

    In ``names``, the model "" stands for an unreadable name, and an event's segments are one tab-separated
    text such as "country:KR<tab>device:ios".

    ``as_written`` is empty, or has for each event the key of its id before respelling, where that differs,
    and else 0. Stores from 0.1.0 hold ids under those keys.

    ``amounts`` is empty, or has one for each event: 0 for none, and NaN for what is no amount.
    """

    events: Records
    values: Floats
    names: dict[str, list[str]]
    as_written: Records = msgspec.field(default_factory=lambda: np.empty(0, KEY))
    amounts: Floats = msgspec.field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.events)

    def take(self, index: Ints) -> "Batch":
        widths = self.events["width"].astype(np.int64)
        ends = np.cumsum(widths)
        taken = widths[index]
        shift = np.repeat(ends[index] - np.cumsum(taken), taken)
        optional = (each.take(index) if len(each) else each for each in (self.as_written, self.amounts))
        values = self.values[shift + np.arange(len(shift))]
        return Batch(self.events.take(index), values, self.names, *optional)

    def _with(self, events: Records, values: Floats) -> "Batch":
        return Batch(events, values, self.names, self.as_written, self.amounts)

    def cut(self, bounds: Sequence[int]) -> Iterator["Batch"]:
        """The runs between successive bounds, as views."""
        if list(bounds) == [0, len(self)]:
            yield self
            return
        starts = np.concatenate([[0], np.cumsum(self.events["width"], dtype=np.int64)])
        for low, high in pairwise(bounds):
            values = self.values[starts[low] : starts[high]]
            yield Batch(
                self.events[low:high], values, self.names, self.as_written[low:high], self.amounts[low:high]
            )

    def grouped(self, groups: Ints) -> Iterator[tuple[int, Ints, "Batch"]]:
        """Each group's number, the places of its events, and those events in their order."""
        sizes = np.bincount(groups)
        present = np.flatnonzero(sizes)
        if len(present) == 1:
            yield int(present[0]), np.arange(len(self)), self
            return
        order = np.argsort(groups.astype(np.min_scalar_type(len(sizes))), kind="stable")
        bounds = [0, *np.cumsum(sizes[present]).tolist()]
        parts = self.take(order).cut(bounds)
        for group, (low, high), part in zip(present.tolist(), pairwise(bounds), parts, strict=True):
            yield group, order[low:high], part

    def rejecting(self, places: Collection[int]) -> "Batch":
        """Rejected events stay, without their scores, so that they are counted exactly once like the rest."""
        if not places:
            return self
        events, rejected = self.events.copy(), np.zeros(len(self), bool)
        rejected[list(places)] = True
        events["width"][rejected], events["flags"][rejected] = 0, REJECTED
        return self._with(events, self.values[~np.repeat(rejected, self.events["width"])])

    def in_two_columns(self) -> "Batch":
        """For a model of two classes: a file of its two columns is sent as one."""
        if not (is_one := self.events["width"] == 1).any():
            return self
        events, places = self.events.copy(), np.cumsum(self.events["width"], dtype=np.int64)[is_one] - 1
        events["width"][is_one] = 2
        firsts = np.where(events["flags"][is_one] & IS_LOGIT, 0, 1 - self.values[places])
        return self._with(events, np.insert(self.values, places, firsts))

    def in_one_column(self) -> "Batch":
        """For a binary model, which may have come from a file of two columns. Itself if no event has two."""
        if not np.count_nonzero(is_two := self.events["width"] == 2):
            return self
        events, values = self.events.copy(), self.values.copy()
        seconds = np.cumsum(events["width"], dtype=np.int64)[is_two] - 1
        first, second, is_logit = values[seconds - 1], values[seconds], events["flags"][is_two] & IS_LOGIT > 0
        values[seconds] = np.where(is_logit, second - first, second / np.where(is_logit, 1, first + second))
        events["width"][is_two] = 1
        return self._with(events, np.delete(values, seconds - 1))

    def drop_unused_names(self) -> None:
        names = dict(self.names)
        for field, table in names.items():
            if len(table) > 1:
                used = np.bincount(self.events[field], minlength=len(table)) > 0
                self.events[field] = (np.cumsum(used) - 1)[self.events[field]]
                names[field] = [table[i] for i in np.flatnonzero(used).tolist()]
        self.names = names

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """One batch, with arrays of its own, that holds all their events in order."""
        events = concatenated([batch.events for batch in batches])
        names = {}
        for field in batches[0].names:
            tables = [batch.names[field] for batch in batches]
            places, names[field] = factorize([name for table in tables for name in table])
            if len(names[field]) > 1:
                firsts = np.cumsum([0, *map(len, tables[:-1])])
                events[field] = places[events[field] + np.repeat(firsts, [len(b) for b in batches])]
        joined = Batch(events, np.concatenate([batch.values for batch in batches]), names)
        if any(len(batch.as_written) for batch in batches):
            keys = [each.as_written if len(each.as_written) else np.zeros(len(each), KEY) for each in batches]
            joined.as_written = np.concatenate(keys)
        if any(len(batch.amounts) for batch in batches):
            joined.amounts = np.concatenate(
                [b.amounts if len(b.amounts) else np.zeros(len(b)) for b in batches]
            )
        return joined


def factorize(names: Sequence[Name]) -> tuple[Ints, list[Name]]:
    """Each name's place in the table of distinct names, and that table in order of appearance."""
    if names and names[0] == names[-1] and names.count(names[0]) == len(names):
        return np.zeros(len(names), np.uint32), [names[0]]
    places: defaultdict[Name, int] = defaultdict(count().__next__)
    packed = struct.pack(f"{len(names)}I", *map(places.__getitem__, names))
    return np.frombuffer(bytearray(packed), np.uint32), list(places)


def floats_of(column: list[Any]) -> Floats:
    """None becomes NaN. Where all are numbers, ``struct`` takes under half of numpy's time."""
    floats = np.empty(len(column))
    try:
        struct.Struct(f"{len(column)}d").pack_into(floats.data, 0, *column)
    except struct.error:
        return np.fromiter(column, np.float64, len(column))
    return floats


def factorize_as_written(names: Sequence[Name]) -> tuple[Ints, list[Name]]:
    """Slower, but keeps true apart from 1 and false from 0, which Python takes for equal."""
    places, texts = factorize(list(map(repr, names)))
    return places, [names[first] for first, _ in first_appearances(places, len(texts))]


def first_appearances(places: Ints, table_size: int) -> Iterable[tuple[int, int]]:
    """(index, place) where each place first occurs, in order."""
    if table_size == 1:
        return [(0, 0)] if len(places) else []
    first = np.full(table_size, len(places))
    np.minimum.at(first, places, np.arange(len(places)))
    used = np.flatnonzero(first < len(places))
    return sorted(zip(first[used].tolist(), used.tolist(), strict=True))


def misfits(events: Records, model_width: int | Ints) -> Bools:
    """Events whose score or outcome cannot belong to a model of that width. 0 is a width not yet known."""
    widths = np.ascontiguousarray(events["width"])
    wrong_score = (widths != 0) & (widths != model_width)
    wrong: Bools = (wrong_score | (events["outcome"] >= np.maximum(model_width, 2))) & (model_width != 0)
    return wrong


def misfit_reason(event: Any, model_width: int) -> str:
    expected = "one score" if model_width == 1 else f"{model_width} scores"
    if event["width"] not in (0, model_width):
        return f"this model has {expected} per event, not {event['width']}; use another name, or delete it"
    return f"outcome {event['outcome']} is not a class of this model (0 to {max(model_width, 2) - 1})"
