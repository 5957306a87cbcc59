"""A reorder buffer: rows wait here until the watermark passes them, and leave in the order of prediction."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from calib_core.arrays import Ints, Records, concatenated
from calib_core.compiled import compiled
from calibwatch.engine.join.checkpoint import BLOCK_BYTES
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.join.sampling import LEVELS_A_DOUBLING, Sampling
from calibwatch.engine.labels.deliveries import End, Queued
from calibwatch.engine.tables import Table
from calibwatch.intake.batch import HAS_ID


class HeldRows(msgspec.Struct, dict=True):
    """Copies of rows, sorted by time. They never change, so each is saved once."""

    queued: Records
    columns: Remembered

    def __post_init__(self) -> None:
        self.saved = False

    def __len__(self) -> int:
        return len(self.queued)

    def take(self, places: Ints) -> "HeldRows":
        return HeldRows(self.queued.take(places), self.columns.take(places))

    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.queued, *self.columns.arrays()))

    @staticmethod
    def joined(parts: Sequence["HeldRows"]) -> "HeldRows":
        queued = concatenated([part.queued for part in parts])
        return HeldRows(queued, Remembered.joined([part.columns for part in parts]))


class BufferHead(msgspec.Struct):
    """``left`` has, for each block by its number, how many of its rows have left."""

    left: dict[int, int] = {}
    next_block: int = 0


class ReorderBuffer:
    def __init__(self, head: BufferHead, blocks: dict[int, HeldRows]) -> None:
        self.head, self.blocks = head, blocks

    def __len__(self) -> int:
        return sum(len(self.blocks[number]) - left for number, left in self.head.left.items())

    def withheld(self) -> int:
        blocks = (self.blocks[number].queued["is_withheld"][left:] for number, left in self.head.left.items())
        return int(sum(map(np.count_nonzero, blocks)))

    def add(self, rows: HeldRows) -> None:
        """Small blocks are merged as in a binary counter, so that there are few, and little is copied."""
        rows.queued["end"] = 0
        for number in reversed(list(self.blocks)):
            last = self.blocks[number]
            if len(last) > 2 * len(rows) or last.nbytes() > BLOCK_BYTES:
                break
            rows = HeldRows.joined([self._take(number, len(last)), rows])
        self._append(rows.take(np.argsort(rows.queued["time"], kind="stable")))

    def _append(self, rows: HeldRows) -> None:
        self.blocks[self.head.next_block] = rows
        self.head.left[self.head.next_block] = 0
        self.head.next_block += 1

    def take_until(self, time: float) -> list[HeldRows]:
        due = {
            number: int(block.queued["time"].searchsorted(time, side="right"))
            for number, block in self.blocks.items()
            if block.queued["time"][self.head.left[number]] <= time
        }
        return [self._take(number, end) for number, end in due.items()]

    def thin(self, sampling: Sampling, rate: float) -> None:
        """To the ledger's new rate, since the slow outcomes of these rows' times will come at that too.

        A pair without an id is drawn afresh, by how far its own rate is above that one.
        """
        with_id, without = (round(LEVELS_A_DOUBLING * math.log2(r / rate)) for r in (sampling.first_rate, 1))
        for number in list(self.blocks):
            held = self._take(number, len(self.blocks[number]))
            rows = held.columns.rows
            has_id = rows["flags"] & HAS_ID > 0
            sampling.covers_pairs |= not has_id.all()
            fresh = held.queued["draw"] * np.uint64(2 * without + 1) >> np.uint64(32)
            draws = np.where(has_id, rows["key_high"].astype(np.uint32), fresh) / 2**32
            shares = np.exp2((rows["level"] - without) / LEVELS_A_DOUBLING)
            rows["level"] = np.maximum(rows["level"], np.where(has_id, with_id, without))
            if len(kept := np.flatnonzero(draws < np.where(has_id, rate, shares))):
                self._append(held.take(kept))

    def _take(self, number: int, end: int) -> HeldRows:
        rows = self.blocks[number].take(np.arange(self.head.left[number], end))
        self.head.left[number] = end
        if end == len(self.blocks[number]):
            del self.blocks[number], self.head.left[number]
        return rows


@compiled
def find_ends(queued: Table[Queued], ends: Table[End]) -> tuple[int, bool]:
    """Sets each row's ``end`` to the one that releases it, or past the last.

    Returns how many are released, and whether they all are and stand in order.
    """
    released, is_in_order = 0, True
    for i in range(len(queued)):
        low, high = int(queued[i].end), len(ends)
        if low < high and ends[low].complete_to >= queued[i].time:
            high = low
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if ends[middle].complete_to < queued[i].time else (low, middle)
        queued[i].end = low
        released += low < len(ends)
        if i and is_in_order:
            this, last = queued[i], queued[i - 1]
            is_in_order = (this.end, this.time, this.draw) >= (last.end, last.time, last.draw)
    return released, is_in_order and released == len(queued)


def order_of(queued: Records) -> Ints:
    """By end, time and draw. Rows that draw 0 keep the order in which they came."""
    order = np.argsort(queued["time"], kind="stable")
    keys, ends = np.empty(len(order), np.uint64), np.empty(len(order), np.int32)
    if _rank(queued, order, keys, ends) < len(order):
        by_draw = keys.argsort()
        order, ends = order.take(by_draw), ends.take(by_draw)
    return order.take(ends.argsort(kind="stable"))


@compiled
def _rank(queued: Table[Queued], by_time: Ints, keys: Ints, ends: Ints) -> int:
    """A key has the rank of a row's time above 38 bits of its draw. Returns how many times there are."""
    rank, time = 0, -np.inf
    for i in range(len(by_time)):
        row = queued[by_time[i]]
        rank, time = rank + (row.time > time), row.time
        draw = np.int64(row.draw) >> 26 if row.draw else row.number
        keys[i], ends[i] = rank << 38 | draw & ((1 << 38) - 1), row.end
    return rank
