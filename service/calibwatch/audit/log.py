"""A partition's audit log, as keyed values that are committed with the calibrators that they describe.

    audit                 the head: the latest rows, and the log's offset up to which entries are in
    audit index           the blocks
    audit NUMBER          a block of rows, compressed, by the number of its last

The engine makes the same entries from the same log, so those that it makes again after a restart, up to the
head's offset, are left out. Rows are in one of two lanes, so that a flood cannot displace anything else.
"""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from calibwatch.engine.audit import AuditEntry
from calibwatch.engine.records import partition_of
from calibwatch.formats import saved
from calibwatch.formats.codec import decode, encode
from calibwatch.settings import AUDIT_RETENTION_SECONDS, SERVICE
from calibwatch.store.base import Store
from calibwatch.views.plain import to_json, with_dates

HEAD_KEY, INDEX_KEY = "audit", saved.key("audit", "index")
MAIN, SURPLUS = LANES = (0, 1)
# Automatic entries of one sort and model version that a day adds to the main lane. The rest are surplus.
DAILY_SHARE = 24
# Larger blocks compress better and keep the index short, and make each commit write more.
BLOCK_BYTES = 64 << 10
# A block ends after this share of the retention, which is how much longer an entry may be kept.
BLOCK_AGE = 1 / 50

Row = tuple[int, float, str | None, bytes]
"""An entry's number, a time that never falls, its model, and its JSON."""
Place = tuple[int, int, int, float]
"""A block's last number, its rows, its bytes, and when it was written."""


class AuditPolicy(NamedTuple):
    retention_seconds: float = AUDIT_RETENTION_SECONDS
    surplus_bytes: float = math.inf
    announces: bool = False


class AuditHead(msgspec.Struct):
    """The lists go by lane. ``announced`` has the last numbers that the webhook is done with."""

    offset: int
    number: int
    clock: float
    rows: list[list[Row]]
    begun_at: list[float]
    announced: list[int] | None


class AuditIndex(msgspec.Struct):
    lanes: list[list[Place]]


class AuditBlock(msgspec.Struct):
    packed: bytes


def block_key(last_number: int) -> str:
    return saved.key("audit", last_number)


def stored_rows(store: Store, partition: int, head: AuditHead, lane: int, after: int) -> Iterator[Row]:
    """Those that were there when ``head`` was read. Meanwhile its rows may have gone into a block."""
    latest = head.rows[lane]
    end = latest[0][0] if latest else head.number + 1
    if after + 1 < end and (index := next(store.get(partition, [INDEX_KEY]))):
        for last, *_ in decode(index, AuditIndex).lanes[lane]:
            if last > after and (block := next(store.get(partition, [block_key(last)]))):
                packed = decode(block, AuditBlock).packed
                rows = msgspec.msgpack.decode(zlib.decompress(packed), type=list[Row])
                yield from (row for row in rows if after < row[0] < end)
    yield from (row for row in latest if row[0] > after)


def stored_head(store: Store, partition: int) -> AuditHead | None:
    data = next(store.get(partition, [HEAD_KEY]))
    return decode(data, AuditHead) if data else None


class AuditLog:
    """For the partition's owner."""

    def __init__(self, store: Store, partition: int, policy: AuditPolicy) -> None:
        self._partition, self._partitions, self._policy = partition, store.partitions, policy
        head, index = stored_head(store, partition), next(store.get(partition, [INDEX_KEY]))
        self.is_new = head is None
        self.head = head or AuditHead(0, 0, -math.inf, [[], []], [0.0, 0.0], None)
        self._index: AuditIndex = decode(index, AuditIndex) if index else AuditIndex([[], []])
        self._open_bytes = [sum(len(row[3]) for row in rows) for rows in self.head.rows]
        self._changes: saved.Changes = {}
        self._day, self._today = 0, Counter[object]()
        self._is_changed = policy.announces != (self.head.announced is not None)
        if self._is_changed:
            self.head.announced = [self.head.number] * len(LANES) if policy.announces else None

    def begin(self, history: Iterable[AuditEntry], offset: int, now: float) -> None:
        """With what happened before there was an audit log. None of that is surplus, or news."""
        for entry in self._own(history):
            self._append(entry, MAIN, now)
        self.head.offset, self._is_changed = offset, True
        for lane in LANES:
            self.note_announced(lane, self.head.number)

    def add(self, entries: Sequence[AuditEntry], offset: int, now: float) -> None:
        """``entries`` are all that the log has led to since the last call, up to ``offset``."""
        for entry in self._own(entries):
            self._append(entry, self._lane_of(entry, now), now)
            self.head.offset = offset

    def has_unannounced(self, lane: int) -> bool:
        rows, blocks = self.head.rows[lane], self._index.lanes[lane]
        last = rows[-1][0] if rows else blocks[-1][0] if blocks else 0
        return self.head.announced is not None and last > self.head.announced[lane]

    def note_announced(self, lane: int, number: int) -> None:
        if self.head.announced is not None:
            self.head.announced[lane], self._is_changed = number, True

    def save(self, now: float) -> saved.Changes:
        """What has changed since the last call."""
        for lane in LANES:
            age = now - self.head.begun_at[lane]
            if self.head.rows[lane] and age > BLOCK_AGE * self._policy.retention_seconds:
                self._end_block(lane, now)
            self._drop_old_blocks(lane, now)
        changes, self._changes = self._changes, {}
        if changes:
            changes[INDEX_KEY] = encode(self._index)
        if changes or self._is_changed:
            changes[HEAD_KEY], self._is_changed = encode(self.head), False
        return changes

    def _own(self, entries: Iterable[AuditEntry]) -> list[AuditEntry]:
        """Every partition hears of a new config, and records its own share. Models' entries are merged."""
        own = (
            entry
            for entry in entries
            if entry.kind != "settings"
            or partition_of(entry.model or "", self._partitions) == self._partition
        )
        return _in_order(own)

    def _lane_of(self, entry: AuditEntry, now: float) -> int:
        if entry.actor != SERVICE or entry.kind == "proposal":
            return MAIN
        if self._day != now // 86400:
            self._day, self._today = int(now // 86400), Counter()
        subject = () if entry.action == "evict" else (entry.model, entry.model_version)
        sort = subject, entry.action, entry.details.get("kind")
        self._today[sort] += 1
        return MAIN if self._today[sort] <= DAILY_SHARE else SURPLUS

    def _append(self, entry: AuditEntry, lane: int, now: float) -> None:
        head, self._is_changed = self.head, True
        head.number, head.clock = head.number + 1, max(head.clock, entry.at)
        view = with_dates(msgspec.structs.replace(entry, at=math.floor(entry.at)))
        text = to_json({"id": f"{self._partition}-{head.number}"} | view)
        if not head.rows[lane]:
            head.begun_at[lane] = now
        head.rows[lane].append((head.number, head.clock, entry.model, text))
        self._open_bytes[lane] += len(text)
        if self._open_bytes[lane] >= BLOCK_BYTES:
            self._end_block(lane, now)

    def _end_block(self, lane: int, now: float) -> None:
        rows, self.head.rows[lane], self._open_bytes[lane] = self.head.rows[lane], [], 0
        data = encode(AuditBlock(zlib.compress(msgspec.msgpack.encode(rows))))
        self._changes[block_key(rows[-1][0])] = data
        self._index.lanes[lane].append((rows[-1][0], len(rows), len(data), now))

    def _drop_old_blocks(self, lane: int, now: float) -> None:
        """Past its size the surplus loses a quarter at once, so that the note of it is no flood itself."""
        blocks, limit, dropped = self._index.lanes[lane], self._policy.surplus_bytes / self._partitions, []
        size = sum(block[2] for block in blocks) if lane == SURPLUS and self._changes else 0
        excess = size - 0.75 * limit if size > limit else 0
        setting = "audit_surplus_mb" if excess else "audit_retention"
        while blocks and (excess > 0 or blocks[0][3] < now - self._policy.retention_seconds):
            dropped.append(blocks.pop(0))
            self._changes[block_key(dropped[-1][0])], excess = None, excess - dropped[-1][2]
        if dropped:
            count, last = sum(block[1] for block in dropped), f"{self._partition}-{dropped[-1][0]}"
            reason = f"{count:,} {'surplus ' * lane}entries, up to {last}, were past {setting}"
            details = {"entries": count, "last_id": last, "setting": setting}
            self._append(AuditEntry(now, "log", "trimmed", reason=reason, details=details), MAIN, now)


def _in_order(entries: Iterable[AuditEntry]) -> list[AuditEntry]:
    """By whole seconds, since the watch has no finer time, and must keep its place among commands."""
    return sorted(entries, key=lambda entry: math.floor(entry.at))
