"""Hashes a whole column of ids in one pass, where a library's call per id would be a third of the intake.

The hash is part of the stored format. It has two independent 64-bit lanes, each of which absorbs eight
bytes at a time through a bijection in the manner of SplitMix64's finaliser, with constants of its own.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from calib_core.arrays import Bools, Records
from calib_core.compiled import compiled, compiled_step
from calibwatch.intake.batch import KEY
from calibwatch.parsing.ids import FEWEST_HEX_CHARACTERS, ODD, plain

_ODD_ID = re.compile(rf"\x00(?:{ODD})\x00")
_HYPHEN = ord("-")
_OTHER, _CAPITAL, _DASH = 1, 2, 4
_KINDS = np.full(256, _OTHER, np.uint8)
_KINDS[list(b"0123456789abcdef")], _KINDS[list(b"ABCDEF")], _KINDS[_HYPHEN] = 0, _CAPITAL, _DASH


class Keyed(NamedTuple):
    """``rounded`` has the places of ids that have lost digits; ``as_written`` is as in a ``Batch``."""

    has_id: Bools
    rounded: list[int]
    as_written: Records


def set_keys(ids: list[Any], events: Records) -> Keyed:
    """Fill in each event's key. 7, "7" and 7.0 get one key, and so do the spellings of a UUID."""
    try:
        text = "\0".join(ids)
    except TypeError:
        ids = ["" if each is None or each != each else str(each) for each in ids]
        text = "\0".join(ids)
    has_id, rounded = np.empty(len(events), np.bool_), []
    written = data = _encoded(text, ids)
    if any(mark in text for mark in ".+ {") and _ODD_ID.search(f"\0{text}\0"):
        plains = list(map(plain, ids))
        rounded = [place for place, each in enumerate(plains) if each is None]
        ids = [each or original for each, original in zip(plains, ids, strict=True)]
        data = _encoded("\0".join(ids), ids)
    if _hash(data, events, has_id) >= FEWEST_HEX_CHARACTERS and len(respelled := _respell_hex(data)):
        _hash(data := respelled, events, has_id)
    as_written = np.empty(0, KEY)
    if data is not written:
        others = np.zeros_like(events)
        _hash(written, others, has_id)
        as_written = others[list(KEY.names or ())].astype(KEY)
        as_written[as_written["key_high"] == events["key_high"]] = 0
    return Keyed(has_id, rounded, as_written)


def _encoded(joined: str, ids: list[str]) -> Records:
    data = np.frombuffer(bytearray(joined, "utf-8"), np.uint8)
    if len(data) - np.count_nonzero(data) < len(ids):
        return data
    # Some id holds the separator. 0xFF can stand in for it, since UTF-8 never uses that byte.
    return np.frombuffer(
        bytearray(b"\0").join(each.encode().replace(b"\0", b"\xff") for each in ids), np.uint8
    )


@compiled
def _respell_hex(data: Records) -> Records:
    """Long hexadecimal ids in lower case, and 32 digits as a UUID. Empty if that changes nothing."""
    out, size, start, changed = np.empty(len(data) + len(data) // 8 + 1, np.uint8), 0, 0, False
    while start <= len(data):
        end, kinds = start, 0
        while end < len(data) and data[end]:
            kinds |= _KINDS[data[end]]
            end += 1
        is_hex = end - start >= FEWEST_HEX_CHARACTERS and not kinds & _OTHER
        is_bare_uuid = is_hex and end - start == 32 and not kinds & _DASH
        if not changed and (is_bare_uuid or (is_hex and kinds & _CAPITAL)):
            changed = True
            for size in range(start):
                out[size] = data[size]
            size = start
        if changed:
            for at in range(start, end):
                if is_bare_uuid and 8 <= at - start <= 20 and (at - start) % 4 == 0:
                    out[size] = _HYPHEN
                    size += 1
                out[size] = data[at] | (32 if is_hex else 0)
                size += 1
            out[size] = 0
            size += 1
        start = end + 1
    return out[: max(size - 1, 0)]


@compiled_step
def _mix(value: Any, first: Any, second: Any) -> Any:
    value = (value ^ (value >> np.uint64(30))) * first
    value = (value ^ (value >> np.uint64(27))) * second
    return value ^ (value >> np.uint64(31))


@compiled
def _hash(data: Records, events: Records, has_id: Bools) -> int:
    """Returns the length of the longest id."""
    place = longest = 0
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
        has_id[number], longest = place > start, max(longest, place - start)
        place += 1
    return longest
