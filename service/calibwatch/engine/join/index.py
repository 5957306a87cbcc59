"""An open-addressing index from an id's hash to its rows, at four bytes a slot.

A slot holds the row's distance from ``index_first`` in its low bits and a few more bits of the hash above
them, which spares most probes a visit to the row. Rows that expire stay in it until it is rebuilt.
"""

from inspect import unwrap

import numpy as np

from calib_core.arrays import Ints, Records
from calib_core.compiled import compiled, compiled_step
from calibwatch.engine.join.layout import GONE, Row, Span
from calibwatch.engine.tables import Table
from calibwatch.intake.batch import HAS_ID

# More slots cost memory; a fuller index costs longer probes, and is rebuilt sooner.
SLOTS_PER_ROW, MAX_LOAD = 1.6, 0.85
INDEX_BYTES_A_ROW = 4 * SLOTS_PER_ROW


@compiled_step
def home_slot(key_high: int, slots: int) -> int:
    return int((np.int64(key_high >> np.uint64(33)) * slots) >> 31)


@compiled_step
def next_slot(slot: int, slots: int) -> int:
    return slot + 1 if slot + 1 < slots else 0


@compiled_step
def has_key(row: Row, key_high: int, key_low: int) -> bool:
    return row.key_high == key_high and row.key_low == key_low and not row.flags & GONE


@compiled_step
def tag_of(span: Span, key_low: int) -> int:
    return int(np.int64(key_low) >> span.index_bits << span.index_bits)


@compiled_step
def row_at(span: Span, entry: int, tag: int) -> int:
    """The row that a slot's entry points to; -1 if it is another hash's, or has expired."""
    distance = int(np.int64(entry) ^ tag)
    row = span.index_first + distance - 1
    return -1 if distance >> span.index_bits or row < span.head else int(row)


@compiled_step
def entry_for(span: Span, row: int, tag: int) -> int:
    return int(tag | (row - span.index_first + 1))


def rows_of(index: Ints, rows: Records, span: Span, key_high: int, key_low: int) -> list[int]:
    """For one id now and then, which is not worth compiling."""
    slot, tag = unwrap(home_slot)(key_high, len(index)), unwrap(tag_of)(span, key_low)
    found = []
    while index[slot]:
        row = unwrap(row_at)(span, index[slot], tag)
        if row >= 0 and (rows["key_high"][row], rows["key_low"][row]) == (key_high, key_low):
            found.append(row)
        slot = unwrap(next_slot)(slot, len(index))
    return found


@compiled
def fill(index: Ints, rows: Table[Row], spans: Table[Span]) -> None:
    span = spans[0]
    for row in range(span.head, span.tail):
        if rows[row].flags & HAS_ID:
            slot = home_slot(rows[row].key_high, len(index))
            while index[slot]:
                slot = next_slot(slot, len(index))
            index[slot] = entry_for(span, row, tag_of(span, rows[row].key_low))
