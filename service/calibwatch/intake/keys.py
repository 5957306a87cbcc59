"""Hashes a whole column of ids in one pass, where a library's call per id would be a third of the intake.

The hash is part of the stored format. It has two independent 64-bit lanes, each of which absorbs eight
bytes at a time through a bijection in the manner of SplitMix64's finaliser, with constants of its own.
"""

from typing import Any

import numpy as np

from calib_core.arrays import Bools, Records
from calib_core.compiled import compiled, compiled_step


def set_keys(ids: list[Any], events: Records) -> Bools:
    """Fill in each event's key, and return which events have an id. 7 and "7" get one key."""
    try:
        text = "\0".join(ids)
    except TypeError:
        ids = ["" if each is None else str(each) for each in ids]
        text = "\0".join(ids)
    has_id = np.empty(len(events), np.bool_)
    if not _hash(np.frombuffer(text.encode(), np.uint8), events, has_id):
        # Some id holds the separator. 0xFF can stand in for it, since UTF-8 never uses that byte.
        data = b"\0".join(each.encode().replace(b"\0", b"\xff") for each in ids)
        _hash(np.frombuffer(data, np.uint8), events, has_id)
    return has_id


@compiled_step
def _mix(value: Any, first: Any, second: Any) -> Any:
    value = (value ^ (value >> np.uint64(30))) * first
    value = (value ^ (value >> np.uint64(27))) * second
    return value ^ (value >> np.uint64(31))


@compiled
def _hash(data: Records, events: Records, has_id: Bools) -> bool:
    """False if the data holds more ids than there are events."""
    place = 0
    for number in range(len(events)):
        high, low, start = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03), place
        filled = 8
        while filled == 8:
            word, filled = np.uint64(0), 0
            while filled < 8 and place < len(data) and data[place]:
                word = (word << np.uint64(8)) | np.uint64(data[place])
                filled += 1
                place += 1
            high = _mix(high ^ word, np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))
            low = _mix(low + word, np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53))
        events[number].key_high, events[number].key_low = high, np.uint32(low >> np.uint64(32))
        has_id[number] = place > start
        place += 1
    return place > len(data)
