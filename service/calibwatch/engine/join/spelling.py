"""Ids that 0.1.0 stored as they were written keep that key for as long as they are remembered."""

import numpy as np

from calib_core.arrays import Records
from calib_core.compiled import compiled
from calibwatch.engine.join import index as slots
from calibwatch.engine.join.layout import GONE


@compiled
def keep_stored_keys(
    index: Records, rows: Records, states: Records, events: Records, as_written: Records
) -> None:
    state = states[0]
    for number in range(len(events)):
        high, low = as_written[number].key_high, as_written[number].key_low
        slot = slots.home_slot(high, len(index))
        while high and index[slot]:
            place = slots.row_at(state, np.int64(index[slot]), slots.tag_of(state, low))
            slot = slot + 1 if slot + 1 < len(index) else 0
            if (
                place >= 0
                and rows[place].key_high == high
                and rows[place].key_low == low
                and not rows[place].flags & GONE
            ):
                events[number].key_high, events[number].key_low = high, low
