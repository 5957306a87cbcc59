"""The bounded queue between callers and the sender, and the count of what became of each event."""

import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

FIELDS = (
    "model",
    "model_version",
    "id",
    "timestamp",
    "outcome",
    "score",
    "logit",
    "scores",
    "logits",
    "calibrator_version",
    "offsets_applied",
    "amount",
    "weight",
    "expects_outcome",
    "segments",
)
Row = tuple[Any, ...]
"""One event: a value or None for each of ``FIELDS``."""

BATCH_BYTES = 1_000_000


@dataclass(frozen=True)
class Stats:
    """This process's events. Each one logged is in exactly one of the counts."""

    buffered: int
    accepted: int
    rejected: int
    invalid: int
    dropped: int
    last_problem: str | None


@dataclass(slots=True)
class Batch:
    rows: list[Row]
    size_bytes: int = 0


class Outbox:
    """The lock is held for a few additions only, and never across I/O.

    It is reentrant so that a signal handler which logs cannot deadlock the thread it interrupted.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._batches: deque[Batch] = deque()
        self._free_bytes = capacity_bytes
        self._batch_bytes = min(BATCH_BYTES, capacity_bytes // 4)
        self._queued = self._accepted = self._rejected = self._invalid = self._dropped = 0
        self._wanted = 0
        self._closed = False
        self._last_problem: str | None = None
        self.problems = 0

    def put(self, row: Row, size_bytes: int) -> None:
        """When full, the newest event is the one dropped: the oldest may already be on the wire."""
        with self._lock:
            if size_bytes > self._free_bytes or self._closed:
                self._dropped += 1
                self.note("dropped: the " + ("client is closed" if self._closed else "buffer is full"))
                return
            batches = self._batches
            if not batches or batches[-1].size_bytes >= self._batch_bytes:
                batches.append(Batch([]))
                if len(batches) == 2:
                    self._changed.notify_all()
            batch = batches[-1]
            batch.rows.append(row)
            batch.size_bytes += size_bytes
            self._free_bytes -= size_bytes
            self._queued += 1

    def note(self, problem: str) -> None:
        with self._lock:
            self.problems += 1
            self._last_problem = problem

    def count_invalid(self, error: Exception) -> None:
        with self._lock:
            self._invalid += 1
            self.note(f"invalid: {error}")

    def take(self, linger_seconds: float) -> Batch | None:
        """The oldest batch, once it is full, someone is flushing, or the time is up."""
        with self._lock:
            self._changed.wait_for(
                lambda: len(self._batches) > 1 or self._wanted > self._settled or self._closed, linger_seconds
            )
            return self._batches.popleft() if self._batches else None

    def settle(self, batch: Batch, rejected: int) -> None:
        """The service has answered for a batch that was taken, which frees its room."""
        with self._lock:
            if not self._closed:
                self._accepted += len(batch.rows) - rejected
                self._rejected += rejected
                self._free_bytes += batch.size_bytes
                self._changed.notify_all()

    def flush(self, timeout_seconds: float) -> bool:
        with self._lock:
            wanted = self._wanted = self._queued
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._settled >= wanted or self._closed, timeout_seconds)
            return self._settled >= wanted

    def close(self) -> None:
        """Give up on whatever has not been answered."""
        with self._lock:
            if unsent := self._queued - self._settled:
                self.note(f"dropped: {unsent} events were still unsent when the client closed")
            self._dropped += unsent
            self._queued -= unsent
            self._batches.clear()
            self._closed = True
            self._changed.notify_all()

    def stats(self) -> Stats:
        with self._lock:
            buffered = self._queued - self._settled
            return Stats(
                buffered, self._accepted, self._rejected, self._invalid, self._dropped, self._last_problem
            )

    @property
    def _settled(self) -> int:
        return self._accepted + self._rejected
