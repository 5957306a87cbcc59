"""A model's remembered ids: rows in order of receipt, so that expiry only moves the head."""

import math
from collections.abc import Iterable
from inspect import unwrap
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Bools, Floats, Ints, Records, lengthened, record_at
from calibwatch.engine.clock import Clock
from calibwatch.engine.join import index as slots
from calibwatch.engine.join import thinning
from calibwatch.engine.join.checkpoint import Block, LedgerHead, UnsavedRows
from calibwatch.engine.join.context import PROGRESS, SCRATCH, Memory, Outputs, Progress, State
from calibwatch.engine.join.layout import CHANGE, GONE, RELEASE, ROW, RULES, Counts, Span
from calibwatch.engine.join.match import Inputs, join
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.join.sampling import Sampling, ceiling
from calibwatch.engine.join.spelling import keep_stored_keys
from calibwatch.engine.labels.corrections import Corrections
from calibwatch.engine.labels.cursors import BY_MATURITY, BY_MISSING_LABEL
from calibwatch.engine.labels.feed import LabelFeed
from calibwatch.engine.labels.settle import ROWS_BETWEEN_SEARCHES
from calibwatch.engine.timeline import LEAP_SECONDS
from calibwatch.intake.batch import NO_OUTCOME, Batch
from calibwatch.settings import ModelSettings

# A model of many classes is thinned at this many bytes of scores. More keeps a larger sample.
SCORE_BYTES_PER_MODEL = 2 << 30
# What a thinning leaves is written again in one checkpoint. More keeps a larger sample for the next horizon.
THINNED_BYTES = 256 << 20
ROWS_A_PASS = 1 << 16  # of a walk over the ledger; more needs larger temporary arrays
_ROWS_IN_PROGRESS = (
    *(("cursor", name) for name in ("row", "skip_before", "overtaken_before")),
    ("pairing", "last_labelled"),
    ("windows", "row"),
)


class Joined(NamedTuple):
    """What the join made of its first ``len(arrivals)`` events. Places hold until the next call."""

    arrivals: Records
    rules: Records
    placed: Ints
    counted: Records
    shown: Records
    settled: Records
    must_resume: bool

    def of(self, number: int) -> "Joined":
        """One model version's share of what is shown and settled."""
        shown, settled = (
            each.compress(each["model_version"] == number) for each in (self.shown, self.settled)
        )
        return self._replace(shown=shown, settled=settled)


def _whole_age(seconds: float) -> int:
    """The clock counts whole seconds; at this age, at least ``seconds`` have really passed."""
    return math.ceil(seconds) + 1 if seconds else 0


def _scratch(settings: ModelSettings, capacity: int) -> Records:
    rules = {
        "horizon": _whole_age(settings.horizon),
        "maturity": _whole_age(settings.maturity),
        "max_ids": capacity,
        "sample_rate": settings.sample_rate,
        "missing_means_negative": settings.missing_means_negative,
        "labels_are_unbiased": settings.labels_are_unbiased,
    }
    scratch = np.zeros(1, SCRATCH)
    scratch["rules"] = tuple(rules[name] for name in RULES.names or ())
    return scratch


class Ledger:
    def __init__(self, head: LedgerHead, blocks: Iterable[Block] = ()) -> None:
        self.head = head
        self.clock = record_at(head.state["clock"], 0, Clock)
        self.counts = record_at(head.state["counts"], 0, Counts)
        self.feed = record_at(head.state["feed"], 0, LabelFeed)
        self.corrections = record_at(head.state["corrections"], 0, Corrections)
        self.sampling = record_at(head.state["sampling"], 0, Sampling)
        self._spans = head.state["span"]
        self._span = record_at(self._spans, 0, Span)
        self.width, size = int(self._span.width), int(self._span.tail)
        self.columns = Remembered(
            np.zeros(size, ROW), np.zeros((size, self.width)), np.empty(0), np.zeros((size, 0), np.uint16)
        )
        self._index: Ints = np.zeros(1, np.uint32)
        self._unsaved = UnsavedRows(head, head.first_serial + size)
        for block in blocks:
            self._load(block)
        self._reindex(0)

    def __len__(self) -> int:
        return int(self._span.tail - self._span.head)

    def remembered(self) -> Remembered:
        return self.columns.part(slice(int(self._span.head), int(self._span.tail)))

    def set_width(self, width: int) -> None:
        self.width = self._span.width = width
        self.columns.values = np.zeros((len(self.columns.rows), width))

    def capacity(self, settings: ModelSettings) -> int:
        return min(settings.max_ids, SCORE_BYTES_PER_MODEL // (8 * max(self.width, 1)))

    def ceiling(self) -> float:
        """The highest sample rate that thinning allows."""
        return float(unwrap(ceiling)(self.sampling))

    def rows_to_keep(self, most: int, settings: ModelSettings) -> Bools:
        """Lower the ceiling until no more than these stay. Pass the result to ``keep_only`` afterwards."""
        most = min(most, THINNED_BYTES // self.columns.row_bytes())
        rules = _scratch(settings, self.capacity(settings))["rules"]
        return thinning.choose(self.head.state, self.head.progress, self.columns.rows, rules, most)

    def keep_only(self, is_kept: Bools) -> None:
        """The rows get new serial numbers, so the next checkpoint drops every block and writes them anew."""
        head, kept = self.head, np.flatnonzero(is_kept)
        self._index = np.zeros(0, np.uint32)
        for array in self.columns.arrays():  # in place and in parts, since memory is short
            for start in range(0, len(kept), ROWS_A_PASS):
                part = kept[start : start + ROWS_A_PASS]
                array[start : start + len(part)] = array.take(part, 0)
            array.resize((len(kept) + 1, *array.shape[1:]), refcheck=False)
        head.progress["pairing"]["last_labelled"] += 1  # it must not move on to a row that has no label
        for part_name, name in _ROWS_IN_PROGRESS:
            head.progress[part_name][name] = kept.searchsorted(head.progress[part_name][name])
        head.progress["pairing"]["last_labelled"] -= 1
        head.first_serial += len(is_kept)
        self._span.head, self._span.tail = 0, len(kept)
        self._unsaved.note_renumbered()
        self._reindex(0)

    def open_model_version(self, number: int) -> None:
        if number == len(self.head.progress):
            self.head.progress = lengthened(self.head.progress, number + 1)

    def note_chosen_map(self, number: int) -> None:
        """This model version's map was chosen on knowledge later than every row in hand."""
        self.head.progress["cursor"]["overtaken_before"][number] = self._span.tail

    def close_model_version(self, number: int) -> None:
        """Forget a model version's ids. Those that still waited count as expired."""
        first, rows = int(self._span.head), self.columns.rows
        places = first + np.flatnonzero(rows["model_version"][first : self._span.tail] == number)
        rows["flags"][places] |= GONE
        self.note_changed(places)
        waiting = self.head.progress["pairing"]["waiting"][number]
        self.counts.pending -= waiting
        self.counts.expired += waiting
        self.head.progress[number] = np.zeros(1, PROGRESS)[0]

    def unmatched(self) -> int:
        """How many outcomes wait for a prediction."""
        return int(self.counts.pending - self.head.progress["pairing"]["waiting"].sum())

    def find(self, key_high: int, key_low: int) -> list[int]:
        """The rows of one id."""
        return slots.rows_of(self._index, self.columns.rows, self._span, key_high, key_low)

    def note_changed(self, places: Ints) -> None:
        self._unsaved.note_changed(places)

    def needs_time(self, now: float, settings: ModelSettings) -> bool:
        """Whether any row is due to expire, or is ageing as it waits."""
        if not len(self):
            return False
        return self._age(self._span.head, now) >= _whole_age(settings.horizon) or self._waits()

    def is_at_rest(self, now: float, settings: ModelSettings) -> bool:
        """Whether a tick would move nothing but the clock."""
        state, horizon = record_at(self.head.state, 0, State), _whole_age(settings.horizon)
        is_fading = self.feed.outcomes and int(now - self.clock.downtime) - state.faded_at >= horizon
        if is_fading or settings.labels_are_unbiased or self._age(self._span.head, now) >= horizon:
            return False
        return all(
            self._only_a_label_helps(record_at(self.head.progress, number, Progress), now, settings)
            for number in range(len(self.head.progress))
        )

    def _only_a_label_helps(self, progress: Progress, now: float, settings: ModelSettings) -> bool:
        """No waiting row has one, and the cursor has already found that."""
        cursor = progress.cursor
        if progress.windows.withheld or not cursor.unsettled:
            return not progress.windows.withheld
        if max(progress.pairing.last_labelled, cursor.skip_before) > cursor.row:
            return False
        if self.columns.rows["outcome"][cursor.row] != NO_OUTCOME:
            return False
        if self._age(cursor.row, now) < _whole_age(settings.maturity):
            return cursor.blocked_by == BY_MATURITY and cursor.scan_credit == 0
        return cursor.blocked_by == BY_MISSING_LABEL and cursor.scan_credit == 1 - ROWS_BETWEEN_SEARCHES

    def _age(self, place: int, now: float) -> int:
        return (int(now - self.clock.downtime) - int(self.columns.rows["received"][place])) % 2**32

    def discount(self, start: float, end: float) -> bool:
        """Nothing could be received between these times, so rows have not aged. Says if any are spared.

        Where none waits, only a long silence is known to be downtime.
        """
        seconds = int(end) - max(int(start), self.clock.now)
        if seconds <= 0 or not (self._waits() or (len(self) and end - start > LEAP_SECONDS)):
            return False
        self.clock.downtime += seconds
        self.clock.now = int(end)
        return True

    def join(
        self,
        batch: Batch,
        model_versions: Ints,
        segments: Records,
        arrivals: Records,
        settings: ModelSettings,
    ) -> Joined:
        """``segments`` has a row for each prediction."""
        events, size = batch.events, len(batch)
        self._make_room(size)
        if len(batch.as_written):
            keep_stored_keys(self._index, self.columns.rows, self._spans, events, batch.as_written)
        self._widen(
            segments.shape[1], weighted=bool(np.count_nonzero(events["weight"] != 1)), amounts=batch.amounts
        )
        hits, waiting = size * (len(self.head.progress) + 1), self._waiting_rows()
        expiring = int(self.counts.pending) if settings.missing_means_negative else 0
        columns, scratch = self.columns, _scratch(settings, self.capacity(settings))
        outputs = Outputs(
            placed=np.empty(size, np.int64),
            counted=(counted := np.empty(2 * hits + expiring, CHANGE)),
            shown=(shown := np.empty(2 * hits + expiring + waiting, CHANGE)),
            settled=(settled := np.empty(hits + waiting, RELEASE)),
            touched=np.empty(hits + size, np.int64),
        )
        memory = Memory(self.head.state, self.head.progress, columns.rows, columns.weights, self._index)
        taken = join(memory, scratch, Inputs(events, model_versions, arrivals), outputs)
        call, placed = scratch["call"][0], outputs.placed[:taken]
        if len(batch.values):
            self._fill_columns(batch, segments, placed)
        if call["touched"]:
            self.note_changed(outputs.touched[: call["touched"]])
        shown = shown[: call["shown"]]
        if len(shown) and (not taken or self.head.state["windows_wait"][0]):
            self.note_changed(shown["row"])
        counted, settled = counted[: call["counted"]], settled[: call["settled"]]
        return Joined(
            arrivals[:taken], scratch["rules"], placed, counted, shown, settled, call["must_resume"]
        )

    def _fill_columns(self, batch: Batch, segments: Records, placed: Ints) -> None:
        """For the new predictions among the batch's first ``len(placed)`` events."""
        columns, is_scored = self.columns, batch.events["width"] > 0
        places = placed[is_scored[: len(placed)]]
        kept = (places >= 0).nonzero()[0] if np.count_nonzero(places < 0) else slice(len(places))
        columns.values[places[kept]] = batch.values.reshape(-1, self.width)[kept]
        if columns.segments.shape[1]:
            columns.segments[places[kept]] = segments[kept]
        if len(columns.amounts):
            amounts = batch.amounts[is_scored][kept] if len(batch.amounts) else 0.0
            columns.amounts[places[kept]] = np.nan_to_num(amounts)

    def _waits(self) -> bool:
        return bool(self.counts.pending or self._waiting_rows())

    def _waiting_rows(self) -> int:
        progress = self.head.progress
        return sum(progress["cursor"]["unsettled"].tolist()) + sum(progress["windows"]["withheld"].tolist())

    def _make_room(self, more: int) -> None:
        """Room is added a little at a time and in place: at 20 million ids, doubling would not fit."""
        span = self._span
        if span.tail + more > len(self.columns.rows):
            if span.head * 20 > span.tail:  # sooner would move every row for little room
                self._drop_expired()
            needed = int(span.tail) + more
            size = needed + min(needed // 16, 1 << 17) + min(needed, 1024)
            if not size <= len(self.columns.rows) <= size * 2:
                for array in self.columns.arrays():
                    array.resize((size, *array.shape[1:]), refcheck=False)
        if span.tail + more - span.index_first > slots.MAX_LOAD * len(self._index):
            self._reindex(more)

    def _drop_expired(self) -> None:
        gone, tail = int(self._span.head), int(self._span.tail)
        for array in self.columns.arrays():
            flat, size = array.reshape(-1).view(np.uint8), array[:1].nbytes
            flat[: (tail - gone) * size] = flat[gone * size : tail * size]
        for name in ("head", "tail", "index_first"):
            self._spans[name] -= gone
        for part, name in _ROWS_IN_PROGRESS:
            self.head.progress[part][name] -= gone
        self.head.first_serial += gone

    def _reindex(self, more: int) -> None:
        size = int((len(self) + more) * slots.SLOTS_PER_ROW) + 64
        self._index = np.zeros(0, np.uint32)  # frees the old one first
        self._index = np.zeros(size, np.uint32)
        self._span.index_first, self._span.index_bits = self._span.head, size.bit_length()
        slots.fill(self._index, self.columns.rows, self._spans)

    def _widen(self, dimensions: int, *, weighted: bool, amounts: Floats) -> None:
        columns = self.columns
        if len(amounts) and not len(columns.amounts) and np.count_nonzero(amounts > 0):
            columns.amounts = np.zeros(len(columns.rows))
        if weighted and not len(columns.weights):
            columns.weights = np.ones(len(columns.rows))
        if dimensions > columns.segments.shape[1]:
            columns.segments = np.pad(columns.segments, ((0, 0), (0, dimensions - columns.segments.shape[1])))

    def save(self) -> dict[int, Block | None]:
        """The blocks to write, and as None those to drop."""
        return self._unsaved.save(self.columns, self._span)

    def _load(self, block: Block) -> None:
        places = block.serials - self.head.first_serial
        kept = np.flatnonzero(places >= 0)
        stored = block.columns if len(kept) == len(places) else block.columns.take(kept)
        places, columns = places[kept], self.columns
        self._widen(stored.segments.shape[1], weighted=len(stored.weights) > 0, amounts=stored.amounts)
        columns.rows.put(places, stored.rows)
        columns.values[places, : stored.values.shape[1]] = stored.values
        columns.segments[places, : stored.segments.shape[1]] = stored.segments
        if len(stored.weights):
            columns.weights[places] = stored.weights
        if len(stored.amounts) and len(columns.amounts):
            columns.amounts[places] = stored.amounts
