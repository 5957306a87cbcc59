"""A ledger as it is saved: a head, and blocks of the rows that were new or changed at each checkpoint."""

import math

import msgspec
import numpy as np

from calib_core.arrays import Ints, Records
from calibwatch.engine.join.context import PROGRESS, STATE
from calibwatch.engine.join.layout import Span
from calibwatch.engine.join.remembered import Remembered

# Larger blocks make fewer keys in the store, and keep expired rows longer.
BLOCK_BYTES = 4 << 20
# A block this small is written again with the next rows: more costs writes, less costs keys.
OPEN_BLOCK_BYTES = 64 << 10


class Block(msgspec.Struct):
    """Rows that were new or changed at a checkpoint, by their serial numbers. Later blocks overrule."""

    serials: Ints
    columns: Remembered


class LedgerHead(msgspec.Struct):
    """``first_serial`` is the serial number of row 0; ``blocks`` holds (number, highest serial) of each."""

    state: Records
    progress: Records
    first_serial: int = 0
    blocks: Ints = msgspec.field(default_factory=lambda: np.empty((0, 2), np.int64))
    next_block: int = 0

    @staticmethod
    def empty() -> "LedgerHead":
        state = np.zeros(1, STATE)
        state["clock"]["now"] = state["feed"]["outage_to"] = state["corrections"]["withdrawn_at"] = -(1 << 62)
        for name in ("received", "latest", "last_dated"):
            state["clock"][name] = -math.inf
        state["clock"]["known_since"] = math.inf
        return LedgerHead(state, np.zeros(0, PROGRESS))


class UnsavedRows:
    """The rows from ``first_new`` on, and the older ones that have changed. All go by serial number."""

    def __init__(self, head: LedgerHead, first_new: int) -> None:
        self._head, self._first_new = head, first_new
        self._changed: list[Ints] = []
        self._open_block: Ints = np.empty(0, np.int64)

    def note_changed(self, places: Ints) -> None:
        serials = places.astype(np.int64) + self._head.first_serial
        self._changed.append(serials[serials < self._first_new])

    def note_renumbered(self) -> None:
        self._first_new, self._changed = self._head.first_serial, []

    def save(self, columns: Remembered, span: Span) -> dict[int, Block | None]:
        """The last block is written again while it is small."""
        head = self._head
        first, end = head.first_serial + int(span.head), head.first_serial + int(span.tail)
        fresh = np.arange(max(self._first_new, first), end)
        changes: dict[int, Block | None] = {}
        if len(fresh) or any(map(len, self._changed)):
            older = np.sort(np.concatenate([self._open_block, *self._changed]))
            older = older[(older >= first) & (np.diff(older, prepend=-1) > 0)]
            if len(self._open_block):
                changes[int(head.blocks[-1, 0])], head.blocks = None, head.blocks[:-1]
            changes |= self._write(columns, np.concatenate([older, fresh]))
        expired = head.blocks[:, 1] < first
        if expired[-1:].any():
            self._open_block = self._open_block[:0]
        changes |= dict.fromkeys(head.blocks[expired, 0].tolist())
        head.blocks, self._first_new, self._changed = head.blocks[~expired], end, []
        return changes

    def _write(self, columns: Remembered, serials: Ints) -> dict[int, Block]:
        head, row_bytes = self._head, columns.row_bytes()
        step, blocks, self._open_block = BLOCK_BYTES // row_bytes, {}, serials[:0]
        for start in range(0, len(serials), step):
            part = serials[start : start + step]
            blocks[head.next_block] = Block(part, columns.take(part - head.first_serial))
            head.blocks = np.vstack([head.blocks, [head.next_block, part[-1]]])
            head.next_block += 1
            self._open_block = part.copy() if len(part) * row_bytes < OPEN_BLOCK_BYTES else serials[:0].copy()
        return blocks
