"""An open-addressing index from an id's hash to its rows, at four bytes a slot.

A slot holds the row's distance from ``index_first`` in its low bits and a few more bits of the hash above
them, which spares most probes a visit to the row. Rows that expire stay in it until it is rebuilt.
"""

from typing import Any

import numpy as np

from calib_core.arrays import Records
from calib_core.compiled import compiled, compiled_step
from calibwatch.intake.batch import HAS_ID

SLOTS_PER_ROW = 1.6
MAX_LOAD = 0.85


@compiled_step
def home_slot(key_high: Any, slots: int) -> int:
    return int((np.int64(key_high >> np.uint64(33)) * slots) >> 31)


@compiled_step
def tag_of(state: Any, key_low: Any) -> int:
    return int(np.int64(key_low) >> state.index_bits << state.index_bits)


@compiled_step
def row_at(state: Any, entry: Any, tag: int) -> int:
    """The row that a slot's entry points to; -1 if it is another hash's, or has expired."""
    distance = entry ^ tag
    row = state.index_first + distance - 1
    return -1 if distance >> state.index_bits or row < state.head else int(row)


@compiled_step
def entry_for(state: Any, row: int, tag: int) -> int:
    return int(tag | (row - state.index_first + 1))


@compiled
def fill(index: Records, rows: Records, states: Records) -> None:
    state = states[0]
    for row in range(state.head, state.tail):
        if rows[row].flags & HAS_ID:
            slot = home_slot(rows[row].key_high, len(index))
            while index[slot]:
                slot = slot + 1 if slot + 1 < len(index) else 0
            index[slot] = entry_for(state, row, tag_of(state, rows[row].key_low))
