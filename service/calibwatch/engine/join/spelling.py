"""Ids that 0.1.0 stored as they were written keep that key for as long as they are remembered."""

from calib_core.arrays import Ints, Records
from calib_core.compiled import compiled
from calibwatch.engine.join import index as slots
from calibwatch.engine.join.layout import Row, Span
from calibwatch.engine.tables import Table
from calibwatch.intake.batch import EventRecord


@compiled
def keep_stored_keys(
    index: Ints, rows: Table[Row], spans: Table[Span], events: Table[EventRecord], as_written: Records
) -> None:
    span = spans[0]
    for number in range(len(events)):
        high, low = as_written[number].key_high, as_written[number].key_low
        slot = slots.home_slot(high, len(index))
        while high and index[slot]:
            place = slots.row_at(span, index[slot], slots.tag_of(span, low))
            slot = slots.next_slot(slot, len(index))
            if place >= 0 and slots.has_key(rows[place], high, low):
                events[number].key_high, events[number].key_low = high, low
