"""The embedded store. One process writes the file, so workers and lease times are kept in its memory."""

import json
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from itertools import chain, count, islice
from pathlib import Path

from calibwatch.errors import CalibwatchError, ConflictError, DamagedStateError
from calibwatch.settings import Settings
from calibwatch.store.base import (
    Appends,
    Entry,
    FencedError,
    Lease,
    Snapshot,
    Store,
    decode_key,
    encode_key,
    in_batches,
)
from calibwatch.store.sqlite_file import SqliteFile

_SCHEMA = """
    CREATE TABLE partitions (
        part INTEGER PRIMARY KEY,
        head INTEGER NOT NULL DEFAULT 0,
        committed INTEGER NOT NULL DEFAULT 0,
        log_bytes INTEGER NOT NULL DEFAULT 0,
        token INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE log (part INTEGER, position INTEGER, data BLOB NOT NULL, PRIMARY KEY (part, position));
    CREATE TABLE state (part INTEGER, key BLOB, value BLOB NOT NULL, PRIMARY KEY (part, key));
    CREATE TABLE restoring (unfinished INTEGER NOT NULL);
    CREATE TRIGGER appended AFTER INSERT ON log BEGIN
        UPDATE partitions SET head = new.position, log_bytes = log_bytes + length(new.data)
        WHERE part = new.part;
    END;
    INSERT INTO restoring VALUES (0);
    INSERT INTO partitions (part) VALUES {rows}
"""
_LOG_AFTER = "SELECT position, data FROM log WHERE part = ? AND position > ? ORDER BY position"


def connect(settings: Settings, *, read_only: bool) -> Store:
    url = settings.store.get_secret_value()
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        raise CalibwatchError("a SQLite store is a file: sqlite:///relative.db or sqlite:////absolute.db")
    schema = _SCHEMA.format(rows=", ".join(f"({number})" for number in range(settings.partitions)))
    file = SqliteFile(Path(path).expanduser(), schema, read_only=read_only)
    try:
        return SqliteStore(file)
    except CalibwatchError:
        file.close()
        raise


class SqliteStore:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        self._waiting_appends: deque[tuple[Appends, Future[list[int]]]] = deque()
        self._append_lock = threading.Lock()
        self._lease_lock = threading.Lock()
        self._holders: dict[int, tuple[Lease, str, float]] = {}
        self._workers: dict[str, tuple[str, float]] = {}
        self.partitions = len(self.log_bytes())

    def append(self, records: Appends) -> list[int]:
        offsets: Future[list[int]] = Future()
        self._waiting_appends.append((records, offsets))
        with self._append_lock:
            if not offsets.done():
                self._write_waiting_appends()
        return offsets.result()

    def _write_waiting_appends(self) -> None:
        """All the threads that arrived during the last sync share the next one."""
        group = [self._waiting_appends.popleft() for _ in range(len(self._waiting_appends))]
        try:
            with self._file.writing() as db:
                offsets = iter(_append(db, [record for records, _ in group for record in records]))
        except BaseException as error:
            for _, waiter in group:
                waiter.set_exception(error)
        else:
            for records, waiter in group:
                waiter.set_result(list(islice(offsets, len(records))))

    def read(self, after: Mapping[int, int], max_bytes: int) -> dict[int, list[Entry]]:
        with self._file.reading() as db:
            return {
                partition: _read(db, partition, after[partition], max_bytes)
                for partition, head, committed, _ in _all_progress(db)
                if committed <= after.get(partition, head) < head
            }

    def log_bytes(self) -> list[int]:
        with self._file.reading() as db:
            return [size for *_, size in _all_progress(db)]

    def commit(self, lease: Lease, offset: int, put: Mapping[str, bytes], delete: Collection[str]) -> None:
        partition = lease.partition
        with self._file.writing() as db:
            head, committed, token = _progress(db, partition)
            if token != lease.token or offset > head:
                raise FencedError(f"the lease on partition {partition} is void")
            if offset < committed:
                return
            # Deleting first lets the new values take the pages that it frees.
            db.execute(
                "UPDATE partitions SET committed = :offset, log_bytes = log_bytes - ("
                "  SELECT coalesce(sum(length(data)), 0) FROM log WHERE part = :part AND position <= :offset"
                ") WHERE part = :part",
                {"part": partition, "offset": offset},
            )
            db.execute("DELETE FROM log WHERE part = ? AND position <= ?", (partition, offset))
            for keys in in_batches(map(encode_key, delete), map(len, delete)):
                marks = ",".join("?" * len(keys))
                db.execute(f"DELETE FROM state WHERE part = ? AND key IN ({marks})", (partition, *keys))
            _put(db, partition, put)

    def committed_offset(self, partition: int) -> int:
        with self._file.reading() as db:
            return _progress(db, partition)[1]

    def keys(self, partition: int) -> list[str]:
        with self._file.reading() as db:
            rows = db.execute("SELECT key FROM state WHERE part = ?", (partition,))
            return [decode_key(key) for (key,) in rows]

    def get(self, partition: int, keys: Sequence[str]) -> Iterator[bytes | None]:
        for key in keys:
            with self._file.reading() as db:
                query = "SELECT value FROM state WHERE part = ? AND key = ?"
                row = db.execute(query, (partition, encode_key(key))).fetchone()
            yield row[0] if row else None

    def snapshot(self, partition: int) -> Snapshot:
        with self._file.reading() as db:
            _, committed, _ = _progress(db, partition)
            rows = db.execute("SELECT key, value FROM state WHERE part = ?", (partition,))
            state = {decode_key(key): value for key, value in rows}
            tail = [Entry(*row) for row in db.execute(_LOG_AFTER, (partition, committed))]
        return Snapshot(committed, state, tail)

    def restore(self, partition: int, snapshot: Snapshot) -> None:
        with self._file.writing() as db:
            has_state = db.execute("SELECT 1 FROM state WHERE part = ?", (partition,)).fetchone()
            if has_state or _progress(db, partition)[0] or partition in self.owners():
                raise ConflictError(f"partition {partition} of the store is not empty, or is in use")
            db.execute(
                "UPDATE partitions SET head = :offset, committed = :offset, token = token + 1"
                " WHERE part = :part",
                {"part": partition, "offset": snapshot.offset},
            )
            _put(db, partition, snapshot.state)
            _append(db, [(partition, entry.data) for entry in snapshot.tail])

    def mark_restoring(self, restoring: bool) -> None:
        with self._file.writing() as db:
            db.execute("UPDATE restoring SET unfinished = ?", (restoring,))

    def is_restoring(self) -> bool:
        with self._file.reading() as db:
            return bool(db.execute("SELECT unfinished FROM restoring").fetchone()[0])

    def heartbeat(self, worker: str, url: str, ttl_seconds: float) -> dict[str, str]:
        now = time.monotonic()
        self._workers[worker] = (url, now + ttl_seconds)
        return {name: address for name, (address, until) in self._workers.copy().items() if until > now}

    def acquire(self, partition: int, worker: str, ttl_seconds: float) -> Lease | None:
        with self._lease_lock:
            if self.owners().get(partition, worker) != worker:
                return None
            with self._file.writing() as db:
                db.execute("UPDATE partitions SET token = token + 1 WHERE part = ?", (partition,))
                lease = Lease(partition, _progress(db, partition)[2])
            self._holders[partition] = (lease, worker, time.monotonic() + ttl_seconds)
            return lease

    def renew(self, leases: Collection[Lease], ttl_seconds: float) -> set[Lease]:
        with self._lease_lock:
            kept = {lease: worker for lease, worker, _ in self._holders.values() if lease in leases}
            for lease, worker in kept.items():
                self._holders[lease.partition] = (lease, worker, time.monotonic() + ttl_seconds)
            return set(kept)

    def owners(self) -> dict[int, str]:
        holders, now = self._holders.copy(), time.monotonic()
        return {lease.partition: worker for lease, worker, until in holders.values() if until > now}

    def check(self) -> None:
        self._file.check_in_place()

    def close(self) -> None:
        self._file.close()


def _progress(db: sqlite3.Connection, partition: int) -> tuple[int, int, int]:
    """The partition's last offset, committed offset and fencing token."""
    query = "SELECT head, committed, token FROM partitions WHERE part = ?"
    head, committed, token = db.execute(query, (partition,)).fetchone()
    return head, committed, token


def _all_progress(db: sqlite3.Connection) -> list[list[int]]:
    """Partition, last offset, committed offset and log size, for each partition, fetched as one row."""
    query = "SELECT json_group_array(json_array(part, head, committed, log_bytes)) FROM partitions"
    return sorted(json.loads(db.execute(query).fetchone()[0]))


def _append(db: sqlite3.Connection, records: Appends) -> list[int]:
    next_offsets = [count(head + 1) for _, head, _, _ in _all_progress(db)]
    rows = [(partition, next(next_offsets[partition]), data) for partition, data in records]
    _insert(db, "log", rows)
    return [offset for _, offset, _ in rows]


def _read(db: sqlite3.Connection, partition: int, after: int, max_bytes: int) -> list[Entry]:
    entries = []
    with closing(db.execute(_LOG_AFTER, (partition, after))) as rows:
        for offset, data in rows:
            entries.append(Entry(offset, data))
            max_bytes -= len(data)
            if max_bytes <= 0:
                break
    if not entries or entries[-1].offset != after + len(entries):
        raise DamagedStateError(f"the log of partition {partition} lacks entries after offset {after}")
    return entries


def _put(db: sqlite3.Connection, partition: int, values: Mapping[str, bytes]) -> None:
    _insert(db, "state", [(partition, encode_key(key), value) for key, value in values.items()])


def _insert(db: sqlite3.Connection, table: str, rows: Sequence[tuple[int, object, bytes]]) -> None:
    """Many rows to a statement: after each one this thread waits its turn for the interpreter again."""
    for batch in in_batches(rows, (len(row[2]) for row in rows)):
        marks = ",".join(["(?,?,?)"] * len(batch))
        db.execute(f"INSERT OR REPLACE INTO {table} VALUES {marks}", list(chain.from_iterable(batch)))
