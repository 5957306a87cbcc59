"""Stores once the bytes that all of an array's items share.

Most fields of a run of events or ids hardly vary, so this halves what the store must write, sync and read.
"""

import numpy as np

from calib_core.arrays import Records
from calib_core.compiled import compiled

FEWEST_ITEMS = 256  # fewer save less than the search costs
LARGEST_ITEM_BYTES = 256  # a place in an item is stored in one byte
LARGEST_RATIO = 6  # so that a limit on stored bytes also bounds the memory to read them


def pack(flat: Records) -> list[memoryview]:
    """The array's bytes alone; or the first item, the places where items differ, and their bytes there."""
    data = flat.view(np.uint8)
    if len(flat) < FEWEST_ITEMS or flat.itemsize > LARGEST_ITEM_BYTES or flat.dtype.kind == "f":
        return [data.data]
    items = data.reshape(len(flat), -1)
    items.flags.writeable = False  # as some are anyway, so that the loops are compiled once
    differences = _differences(items)
    differences[: -(-flat.itemsize // LARGEST_RATIO)] = 1
    places = differences.nonzero()[0].astype(np.uint8)
    return [items[0].data, places.data, _gather(items, places).data]


def unpack(parts: list[bytes], count: int, *, writable: bool) -> bytes | bytearray | Records:
    """A buffer of ``count`` items."""
    if len(parts) == 1:
        return bytearray(parts[0]) if writable else parts[0]
    first, places, kept = (np.frombuffer(part, np.uint8) for part in parts)
    return _scatter(first, places, kept.reshape(count, len(places)))


@compiled
def _differences(items: Records) -> Records:
    differences, first = np.zeros(items.shape[1], np.uint8), items[0].copy()
    for i in range(len(items)):
        for place in range(len(first)):
            differences[place] |= items[i, place] ^ first[place]
    return differences


@compiled
def _gather(items: Records, places: Records) -> Records:
    kept = np.empty((len(items), len(places)), np.uint8)
    for i in range(len(items)):
        for j in range(len(places)):
            kept[i, j] = items[i, places[j]]
    return kept.reshape(-1)


@compiled
def _scatter(first: Records, places: Records, kept: Records) -> Records:
    items = np.empty((len(kept), len(first)), np.uint8)
    for i in range(len(kept)):
        for place in range(len(first)):
            items[i, place] = first[place]
        for j in range(len(places)):
            items[i, places[j]] = kept[i, j]
    return items.reshape(-1)
