"""A model's remembered ids: rows in order of receipt, so that expiry only moves the head."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.engine.join import index as slots
from calibwatch.engine.join.layout import CALL, CHANGE, GONE, PROGRESS, ROW, STATE
from calibwatch.engine.join.match import join
from calibwatch.engine.join.spelling import keep_stored_keys
from calibwatch.intake.batch import NO_OUTCOME, Batch
from calibwatch.settings import ModelSettings

SCORE_BYTES_PER_MODEL = 2 << 30
BLOCK_BYTES = 4 << 20
OPEN_BLOCK_BYTES = 64 << 10
_PLACES_IN_PROGRESS = ("cursor", "skip_before", "overtaken_before", "last_labelled")


class Remembered(msgspec.Struct):
    """``weights`` is empty until one differs from 1, and ``segments`` has no column until one is used."""

    rows: Records
    values: Floats
    weights: Floats
    segments: Records

    def arrays(self) -> list[Records]:
        return [self.rows, self.values, self.segments] + ([self.weights] if len(self.weights) else [])

    def take(self, places: Ints) -> "Remembered":
        weights = self.weights.take(places) if len(self.weights) else self.weights
        return Remembered(
            self.rows.take(places), self.values.take(places, 0), weights, self.segments.take(places, 0)
        )


class Block(msgspec.Struct):
    """Rows that were new or changed at a checkpoint, by their serial numbers. Later blocks overrule."""

    serials: Ints
    columns: Remembered


class LedgerHead(msgspec.Struct):
    """``first_serial`` is the serial number of row 0; ``blocks`` holds (number, highest serial) of each."""

    state: Records
    progress: Records
    first_serial: int = 0
    blocks: Ints = msgspec.field(default_factory=lambda: np.empty((0, 2), np.int64))
    next_block: int = 0

    @staticmethod
    def empty() -> "LedgerHead":
        state = np.zeros(1, STATE)
        state["first_class"] = NO_OUTCOME
        state["clock"] = state["outage_to"] = -(1 << 62)
        return LedgerHead(state, np.zeros(0, PROGRESS))


class Joined(NamedTuple):
    placed: Ints
    counted: Records
    settled: Records


def _whole_age(seconds: float) -> int:
    """The clock counts whole seconds; at this age, at least ``seconds`` have really passed."""
    return math.ceil(seconds) + 1 if seconds else 0


class Ledger:
    def __init__(self, head: LedgerHead, blocks: Iterable[Block] = ()) -> None:
        self.head = head
        self.state = head.state[0]
        size = int(self.state["tail"])
        self.columns = Remembered(
            np.zeros(size, ROW), np.zeros((size, self.width)), np.empty(0), np.zeros((size, 0), np.uint16)
        )
        self._index: Records = np.zeros(1, np.uint32)
        self._unsaved_from = head.first_serial + size
        self._changed: list[Ints] = []
        self._open_block: Ints = np.empty(0, np.int64)
        for block in blocks:
            self._load(block)
        self._reindex(0)

    @property
    def width(self) -> int:
        return int(self.state["width"])

    def __len__(self) -> int:
        return int(self.state["tail"] - self.state["head"])

    def set_width(self, width: int) -> None:
        self.state["width"] = width
        self.columns.values = np.zeros((len(self.columns.rows), width))

    def capacity(self, settings: ModelSettings) -> int:
        return min(settings.max_ids, SCORE_BYTES_PER_MODEL // (8 * max(self.width, 1)))

    def open_model_version(self, number: int) -> None:
        if number == len(self.head.progress):
            self.head.progress = np.append(self.head.progress, np.zeros(1, PROGRESS))
        self.head.progress["era"][number] = -np.inf

    def note_operator_choice(self, number: int) -> None:
        """An operator has chosen a map for this model version, later than every row in hand."""
        self.head.progress["overtaken_before"][number] = self.state["tail"]

    def close_model_version(self, number: int) -> None:
        """Forget a model version's ids. Those that still waited count as expired."""
        first, rows = int(self.state["head"]), self.columns.rows
        places = first + np.flatnonzero(rows["model_version"][first : self.state["tail"]] == number)
        rows["flags"][places] |= GONE
        self._changed.append(places + self.head.first_serial)
        waiting = self.head.progress["waiting"][number]
        self.state["pending"] -= waiting
        self.state["expired"] += waiting
        self.head.progress[number] = 0

    def needs_time(self, now: float, settings: ModelSettings) -> bool:
        """Whether a tick could change anything."""
        if not len(self):
            return False
        age = (
            int(now - self.state["downtime"]) - int(self.columns.rows["received"][self.state["head"]])
        ) % 2**32
        return age >= _whole_age(settings.horizon) or bool(self.head.progress["unsettled"].any())

    def discount(self, start: float, end: float) -> bool:
        """Nothing could be received between these times, so waiting rows have not aged. Says if any wait."""
        seconds = int(end) - max(int(start), self.state["clock"])
        if seconds <= 0 or not self.head.progress["unsettled"].any():
            return False
        self.state["downtime"] += seconds
        self.state["clock"] = int(end)
        return True

    def join(
        self, batch: Batch, model_versions: Records, segments: Records, clocks: Ints, settings: ModelSettings
    ) -> Joined:
        """``segments`` has a row for each prediction. The places in the result hold until the next call."""
        events, size = batch.events, len(batch)
        self._make_room(size)
        if len(batch.as_written):
            keep_stored_keys(self._index, self.columns.rows, self.head.state, events, batch.as_written)
        self._widen(segments.shape[1], weighted=bool((events["weight"] != 1).any()))
        call = np.zeros(1, CALL)
        call["horizon"], call["maturity"] = _whole_age(settings.horizon), _whole_age(settings.maturity)
        call["max_ids"], call["sample_rate"] = self.capacity(settings), settings.sample_rate
        call["missing_means_negative"] = settings.missing_means_negative
        call["labels_are_unbiased"] = settings.labels_are_unbiased
        hits = size * (len(self.head.progress) + 1)
        placed, touched = np.empty(size, np.int64), np.empty(hits + size, np.int64)
        counted = np.empty(2 * hits + int(self.state["pending"]) * settings.missing_means_negative, CHANGE)
        settled = np.empty(hits + int(self.head.progress["unsettled"].sum()), CHANGE)
        columns = self.columns
        join(
            *(self.head.state, call, self.head.progress, columns.rows, columns.weights, self._index),
            *(events, model_versions, clocks, placed, counted, settled, touched),
        )
        if len(batch.values):
            scored = events["width"] > 0
            places = placed[scored]
            kept = places >= 0
            columns.values[places[kept]] = batch.values.reshape(-1, self.width)[kept]
            if columns.segments.shape[1]:
                columns.segments[places[kept]] = segments[kept]
        *_, n_counted, n_settled, n_touched, _ = call.item()
        if n_touched:
            serials = touched[:n_touched] + self.head.first_serial
            self._changed.append(serials[serials < self._unsaved_from])
        return Joined(placed, counted[:n_counted], settled[:n_settled])

    def _make_room(self, more: int) -> None:
        """Room is added a little at a time and in place: at 20 million ids, doubling would not fit."""
        state = self.state
        if state["tail"] + more > len(self.columns.rows):
            if state["head"] * 20 > state["tail"]:
                self._drop_expired()
            needed = int(state["tail"]) + more
            size = needed + min(needed // 16, 1 << 17) + min(needed, 1024)
            if not size <= len(self.columns.rows) <= size * 2:
                for array in self.columns.arrays():
                    array.resize((size, *array.shape[1:]), refcheck=False)
        if state["tail"] + more - state["index_first"] > slots.MAX_LOAD * len(self._index):
            self._reindex(more)

    def _drop_expired(self) -> None:
        gone, tail = int(self.state["head"]), int(self.state["tail"])
        for array in self.columns.arrays():
            flat, size = array.reshape(-1).view(np.uint8), array[:1].nbytes
            flat[: (tail - gone) * size] = flat[gone * size : tail * size]
        for name in ("head", "tail", "index_first"):
            self.state[name] -= gone
        for name in _PLACES_IN_PROGRESS:
            self.head.progress[name] -= gone
        self.head.first_serial += gone

    def _reindex(self, more: int) -> None:
        size = int((len(self) + more) * slots.SLOTS_PER_ROW) + 64
        self._index = np.zeros(0, np.uint32)  # frees the old one first
        self._index = np.zeros(size, np.uint32)
        self.state["index_first"], self.state["index_bits"] = self.state["head"], size.bit_length()
        slots.fill(self._index, self.columns.rows, self.head.state)

    def _widen(self, dimensions: int, *, weighted: bool) -> None:
        columns = self.columns
        if weighted and not len(columns.weights):
            columns.weights = np.ones(len(columns.rows))
        if dimensions > columns.segments.shape[1]:
            columns.segments = np.pad(columns.segments, ((0, 0), (0, dimensions - columns.segments.shape[1])))

    def save(self) -> dict[int, Block | None]:
        """The blocks to write, and as None those to drop. The last is written again while it is small."""
        head = self.head
        first, end = (head.first_serial + int(self.state[name]) for name in ("head", "tail"))
        fresh = np.arange(max(self._unsaved_from, first), end)
        changes: dict[int, Block | None] = {}
        if len(fresh) or any(map(len, self._changed)):
            older = np.sort(np.concatenate([self._open_block, *self._changed]))
            older = older[(older >= first) & (np.diff(older, prepend=-1) > 0)]
            if len(self._open_block):
                changes[int(head.blocks[-1, 0])], head.blocks = None, head.blocks[:-1]
            changes |= self._write(np.concatenate([older, fresh]))
        expired = head.blocks[:, 1] < first
        if expired[-1:].any():
            self._open_block = self._open_block[:0]
        changes |= dict.fromkeys(head.blocks[expired, 0].tolist())
        head.blocks, self._unsaved_from, self._changed = head.blocks[~expired], end, []
        return changes

    def _write(self, serials: Ints) -> dict[int, Any]:
        head, row_bytes = self.head, sum(array[:1].nbytes for array in self.columns.arrays()) or 1
        step, blocks, self._open_block = BLOCK_BYTES // row_bytes, {}, serials[:0]
        for start in range(0, len(serials), step):
            part = serials[start : start + step]
            blocks[head.next_block] = Block(part, self.columns.take(part - head.first_serial))
            head.blocks = np.vstack([head.blocks, [head.next_block, part[-1]]])
            head.next_block += 1
            self._open_block = part.copy() if len(part) * row_bytes < OPEN_BLOCK_BYTES else serials[:0].copy()
        return blocks

    def _load(self, block: Block) -> None:
        places = block.serials - self.head.first_serial
        kept = np.flatnonzero(places >= 0)
        stored = block.columns if len(kept) == len(places) else block.columns.take(kept)
        places, columns = places[kept], self.columns
        self._widen(stored.segments.shape[1], weighted=len(stored.weights) > 0)
        columns.rows.put(places, stored.rows)
        columns.values[places, : stored.values.shape[1]] = stored.values
        columns.segments[places, : stored.segments.shape[1]] = stored.segments
        if len(stored.weights):
            columns.weights[places] = stored.weights
