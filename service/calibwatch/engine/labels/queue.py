"""One model version's settled rows, from the join to the watch."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records, concatenated, dtype_of, record_at
from calib_core.compiled import compiled
from calib_core.watch import MISSING, OVERTAKEN, Settled, Watch
from calibwatch.engine.join.layout import LEFT_OUT
from calibwatch.engine.join.ledger import Joined, Ledger
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.labels import deliveries, missing, reorder, watermark
from calibwatch.engine.labels.deliveries import END, INFLOW, QUEUED, Delivery, End, Flow, Inflow, Queued
from calibwatch.engine.labels.missing import MissingLabels
from calibwatch.engine.labels.reorder import BufferHead, HeldRows, ReorderBuffer
from calibwatch.engine.labels.runs import UNLIKELY
from calibwatch.engine.tables import Table


class Outflow:
    known_at: float
    last_time: float
    regime_start: float  # as it was known when rows last stepped back in time
    overtaken_before: int  # a row's number
    is_overtaken: bool


class Timed:
    """What the watch is told of a row, beside its score and outcome."""

    predicted_at: float
    known_at: float
    settled_at: float
    event: int
    timing: Annotated[int, "i1"]
    ends_delivery: bool


OUTFLOW, TIMED = dtype_of(Outflow), dtype_of(Timed)
_NO_ROWS, _NO_ENDS, _NO_TIMES = np.empty(0, QUEUED), np.empty(0, END), np.empty(0, TIMED)


class QueueHead(msgspec.Struct):
    inflow: Records
    outflow: Records
    buffer: BufferHead
    missing: MissingLabels

    @staticmethod
    def start(at: float) -> "QueueHead":
        head = QueueHead(np.zeros(1, INFLOW), np.zeros(1, OUTFLOW), BufferHead(), MissingLabels.start())
        watermark.start(record_at(head.inflow["watermark"], 0, watermark.Watermark))
        delivery = record_at(head.inflow["delivery"], 0, Delivery)
        delivery.newest = -math.inf
        delivery.last_row_at, delivery.is_first, head.outflow["known_at"] = at, True, -math.inf
        return head


class Released(NamedTuple):
    """What one call lets through, in order. The rest of the call's rows are ``staying``."""

    queued: Records
    timed: Records
    ends: Records
    staying: Records
    withheld: Records
    from_buffer: list[HeldRows]
    fresh_rows: Ints
    order: Ints | None

    def overtake_before(self, time: float) -> None:
        """Rows predicted before this time may end an alarm, but not raise one or cause a refit."""
        if time > -math.inf:
            timing = self.timed["timing"]
            timing[(self.queued["time"] < time) & (timing != LEFT_OUT)] = OVERTAKEN

    def columns(self, ledger: Ledger) -> Remembered:
        if not self.from_buffer:
            return ledger.columns.take(self.queued["row"])
        parts = [*(each.columns for each in self.from_buffer), ledger.columns.take(self.fresh_rows)]
        return Remembered.joined(parts) if self.order is None else Remembered.joined(parts).take(self.order)


NOTHING = Released(_NO_ROWS, _NO_TIMES, _NO_ENDS, _NO_ROWS, _NO_ROWS, [], np.empty(0, np.int32), None)


class Queue:
    def __init__(self, head: QueueHead, blocks: dict[int, HeldRows] | None = None) -> None:
        self.head, self.buffer = head, ReorderBuffer(head.buffer, blocks or {})
        self.delivery = record_at(head.inflow["delivery"], 0, Delivery)

    def needs_time(self) -> bool:
        if self.delivery.is_open or not self.buffer.blocks:
            return bool(self.delivery.is_open)
        mark = self._inflow().watermark
        return bool(mark.wait and not mark.depends_on_outcome)

    def looks_sorted(self) -> bool:
        runs = self._inflow().runs
        return bool(runs.runs_in_doubt or (runs.length and runs.chance < UNLIKELY))

    def _inflow(self) -> Inflow:
        return record_at(self.head.inflow, 0, Inflow)

    def backfilled(self) -> int:
        return int(self.head.inflow["backfilled"][0])

    def discount(self, start: float, end: float) -> None:
        """A time when nothing could be received ends no delivery."""
        seconds = max(end - max(start, self.delivery.last_row_at), 0)
        self.delivery.opened_at += seconds
        self.delivery.last_row_at += seconds

    def forget_segments(self, numbers: list[int]) -> None:
        lacking = self.head.missing.segments
        lacking[[number for number in numbers if number < len(lacking)]] = 0
        for held in self.buffer.blocks.values():
            if (is_forgotten := np.isin(held.columns.segments, numbers)).any():
                held.columns.segments[is_forgotten], held.saved = 0, False

    def note_chosen_map(self) -> None:
        self.head.outflow["overtaken_before"] = self.head.inflow["rows"]

    def release(self, joined: Joined, ledger: Ledger) -> Released:
        """``joined`` has this model version's rows alone. Pass the result to ``keep`` afterwards."""
        settled, arrivals = joined.settled, joined.arrivals
        if not len(settled) and not self.needs_time():
            return NOTHING
        flow = Flow(
            settled=settled,
            rows=ledger.columns.rows,
            arrivals=arrivals,
            known_since=float(ledger.clock.known_since),
            queued=(queued := np.empty(len(settled), QUEUED)),
            ends=(ends := np.empty(2 * len(arrivals), END)),
        )
        rows, end_count = deliveries.cut(self.head.inflow, joined.rules, flow)
        queued, ends, staying, withheld = queued[:rows], ends[:end_count], _NO_ROWS, _NO_ROWS
        if np.count_nonzero(queued["is_withheld"]):  # not those that the join withholds itself
            queued["is_withheld"] &= np.isin(_moments(queued), _moments(joined.shown))
            withheld = queued[queued["is_withheld"]]
        count, is_in_order = reorder.find_ends(queued, ends)
        if count < rows:
            stays = queued["end"] == end_count
            queued, staying = queued.compress(~stays), queued.compress(stays)
        fresh_rows, order = queued["row"], None
        is_due = self.buffer.blocks and end_count
        if from_buffer := self.buffer.take_until(ends["complete_to"][-1]) if is_due else []:
            queued = concatenated([*(held.queued for held in from_buffer), queued])
            reorder.find_ends(queued, ends)
        if from_buffer or not is_in_order:
            queued = queued.take(order := reorder.order_of(queued))
        timed = _time(self.head.outflow, queued, ends)
        return Released(queued, timed, ends, staying, withheld, from_buffer, fresh_rows, order)

    def keep(self, released: Released, ledger: Ledger) -> None:
        """Copy the rows that stay."""
        if len(released.staying):
            self.buffer.add(HeldRows(released.staying, ledger.columns.take(released.staying["row"])))

    def of_this_regime(self, queued: Records, watch: Watch) -> Iterator[slice | Ints]:
        """Leaves out a backlog's rows from before a change that its earlier parts have shown.

        The watch must have had each part before the next is asked for.
        """
        outflow, times, is_in_backlog = self.head.outflow, queued["time"], queued["is_in_backlog"]
        last_time, outflow["last_time"] = outflow["last_time"][0], times[-1]
        if not np.count_nonzero(is_in_backlog):
            yield slice(None)
            return
        steps_back = is_in_backlog & (np.diff(times, prepend=last_time) < 0)
        for start, end in pairwise(sorted({0, *np.flatnonzero(steps_back).tolist(), len(queued)})):
            if steps_back[start]:
                onsets = [each.changed_at for each in watch.incidents]
                outflow["regime_start"] = max([*onsets, (watch.current.fitted_on or {}).get("from", 0)])
            is_past = is_in_backlog[start:end] & (times[start:end] < outflow["regime_start"])
            self.head.inflow["backfilled"] += np.count_nonzero(is_past)
            if not is_past.all():
                yield start + np.flatnonzero(~is_past)

    def settled(
        self,
        queued: Records,
        timed: Records,
        rows: Remembered,
        logits: Floats,
        watch: Watch,
        tolerance: float,
    ) -> Iterator[tuple[Settled, Ints]]:
        """The rows as the watch takes them, and the event after which each was released.

        The watch must have had each part before the next is asked for.
        """
        outcomes, timing = np.ascontiguousarray(queued["outcome"]), np.ascontiguousarray(timed["timing"])
        weights, may_be_biased, start = rows.all_weights(), np.zeros(len(timed), bool), 0
        screened = missing.ScreenedRows(
            logits.reshape(rows.values.shape), outcomes, weights, timing, rows.segments, may_be_biased
        )
        while start < len(timed):
            stop = self.head.missing.screen(screened, start, watch, tolerance)
            part: slice | Ints = slice(start, stop)
            if np.count_nonzero(timing[part]) < stop - start:
                part = start + np.flatnonzero(timing[part] != LEFT_OUT)
            times = ("predicted_at", "settled_at", "known_at", "ends_delivery")
            settled = Settled(
                logits=logits[part],
                outcomes=outcomes[part],
                weights=weights[part],
                segments=rows.segments[part],
                timing=timing[part],
                may_be_biased=may_be_biased[part],
                **{name: np.ascontiguousarray(timed[name][part]) for name in times},
            )
            if len(settled.outcomes):
                yield settled, timed["event"][part]
            start = stop


def _moments(changes: Records) -> Ints:
    moments: Ints = changes["row"].astype(np.int64) << 32 | changes["event"]
    return moments


@compiled
def _time(outflows: Table[Outflow], queued: Table[Queued], ends: Table[End]) -> Records:
    """A live row is known when it is released. An old one goes by event time, as it would in a replay."""
    outflow, result, last = outflows[0], np.zeros(len(queued), TIMED), -1
    for i in range(len(queued)):
        row, end = queued[i], ends[queued[i].end]
        timed: Timed = result[i]
        known_at = max(row.known_at, row.time + end.wait) if row.is_old else end.at
        outflow.known_at = max(outflow.known_at, min(known_at, end.at), row.time)
        timed.known_at, timed.predicted_at = outflow.known_at, outflow.known_at
        if not row.is_undated_pair:  # a prediction of the same instant was served without this label
            timed.known_at, timed.predicted_at = np.nextafter(outflow.known_at, math.inf), row.time
        timed.settled_at, timed.event, timed.timing = math.floor(end.at), end.event, row.timing
        if row.timing != LEFT_OUT:
            if row.number < outflow.overtaken_before:
                timed.timing = OVERTAKEN
            outflow.is_overtaken = timed.timing == OVERTAKEN
        if row.outcome != MISSING:  # which may yet be left out
            if last >= 0 and queued[last].end == row.end:
                result[last].ends_delivery = row.is_old and timed.known_at > result[last].known_at
            timed.ends_delivery, last = True, i
    return result
