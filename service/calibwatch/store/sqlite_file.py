"""One SQLite file: who may open it, how it is synced, and what its errors mean."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from calibwatch.errors import CalibwatchError, ConflictError, DamagedStateError, UnavailableError
from calibwatch.store.base import LAYOUT_VERSION, check_layout

_APPLICATION_ID = int.from_bytes(b"CBWT")
_WAL_LIMIT_BYTES = 64 << 20
_WRITER_PRAGMAS = f"""
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = OFF;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = {_WAL_LIMIT_BYTES};
"""


class SqliteFile:
    """A writing and a reading connection, so that reads do not wait for a sync."""

    def __init__(self, path: Path, schema: str, *, read_only: bool) -> None:
        self.path = path.resolve()
        self._write_lock = threading.Lock()
        self._read_lock = threading.Lock()
        with self._errors(), ExitStack() as opened:
            self._connections = opened
            if read_only and not self.path.is_file():
                raise CalibwatchError(f"there is no store at {self.path}")
            if not read_only:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._exclude_other_workers()
            self._writer = self._connect(self.path)
            self._reader = self._connect(self.path)
            is_blank = self._check_identity()
            if is_blank and read_only:
                raise CalibwatchError(f"there is no store in {self.path}")
            self._writer.executescript("PRAGMA query_only = ON" if read_only else _WRITER_PRAGMAS)
            if is_blank:
                self._writer.executescript(
                    f"BEGIN; PRAGMA application_id = {_APPLICATION_ID};"
                    f"PRAGMA user_version = {LAYOUT_VERSION}; {schema}; COMMIT"
                )
            self._inode, self._is_gone = self.path.stat().st_ino, False
            self._connections = opened.pop_all()

    def check_in_place(self) -> None:
        """Writes to a file that was deleted or replaced would succeed, and be gone at the next start."""
        with self._errors():
            self._is_gone = not self.path.exists() or self.path.stat().st_ino != self._inode
        self._refuse_if_gone()

    def _refuse_if_gone(self) -> None:
        if self._is_gone:
            raise UnavailableError(f"the store {self.path} was deleted, moved or replaced while in use")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent view of the file."""
        with self._read_lock, self._errors(), self._reader:
            self._reader.execute("BEGIN")
            yield self._reader

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, on disk by the time the block ends."""
        with self._write_lock, self._errors():
            self._refuse_if_gone()
            self._bound_wal()
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                yield self._writer

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            self._connections.close()

    def _connect(self, path: Path, timeout_seconds: float = 3) -> sqlite3.Connection:
        connection = sqlite3.connect(
            path, timeout=timeout_seconds, isolation_level=None, check_same_thread=False
        )
        return self._connections.enter_context(closing(connection))

    def _exclude_other_workers(self) -> None:
        """Hold SQLite's own lock on an empty file beside the store; it ends with the process."""
        lock = self._connect(Path(f"{self.path}-lock"), timeout_seconds=0)
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise ConflictError(
                f"another calibwatch worker is using {self.path}; stop it, or give this one its own "
                "--store. Several workers can share a Redis, but not a SQLite file"
            ) from None

    def _check_identity(self) -> bool:
        """Whether the file is blank. If it is not, it must be ours."""
        application, version, tables = self._reader.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or tables):
            return True
        if application != _APPLICATION_ID:
            raise DamagedStateError(f"{self.path} is another program's database, not a calibwatch store")
        check_layout(str(self.path), version)
        return False

    def _bound_wal(self) -> None:
        """The write-ahead log starts over only in a gap between reads, which a busy worker may not leave."""
        wal = Path(f"{self.path}-wal")
        if wal.exists() and wal.stat().st_size > _WAL_LIMIT_BYTES:
            with self._read_lock:
                self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            # SQLITE_ERROR is how a missing table or column shows.
            damage = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in damage:
                raise DamagedStateError(f"{self.path} is damaged, or is not a store: {error}") from None
            raise UnavailableError(f"cannot use the store {self.path}: {error}") from None
