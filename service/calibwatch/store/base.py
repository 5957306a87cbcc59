"""What a store does: keep a partitioned log, and commit state under a fencing token.

Every method is safe to call from several threads, and raises ``UnavailableError`` when the store does not
answer or cannot write. A store never looks inside the bytes it keeps.

A Redis that restarts or fails over may come back without its latest writes: log entries (whose offsets are
then given out again), commits and leases. So a lease holds only on the run of the server that granted it.
After any restart or failover ``renew`` leaves it out, ``commit`` raises ``FencedError``, and the partition is
free at once. A worker therefore acquires before it loads, and when it loses a lease, discards all that it
knows of the partition, offsets included, even if it is the next holder. Until then ``read`` may have fed it
a history that no longer exists, but none of that can be committed.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from calibwatch.errors import DamagedStateError

LAYOUT_VERSION = 1
_BATCH_BYTES = 2 << 20
_BATCH_ITEMS = 256

Appends = Sequence[tuple[int, bytes]]
Item = TypeVar("Item")


class Entry(NamedTuple):
    """One record of a partition's log. Offsets start at 1 and rise by one."""

    offset: int
    data: bytes


class Lease(NamedTuple):
    """The right to commit one partition. Each new holder gets a higher token."""

    partition: int
    token: int


class Snapshot(NamedTuple):
    """A partition as it stood at one moment: its committed state, and the log after it."""

    offset: int
    state: dict[str, bytes]
    tail: list[Entry]


class FencedError(Exception):
    """The lease is void: the partition has a newer holder, or the server may have lost writes."""


def check_layout(store_name: str, version: int) -> None:
    if version != LAYOUT_VERSION:
        raise DamagedStateError(
            f"{store_name} has layout {version} and this release reads layout {LAYOUT_VERSION}; "
            "run the newer release that wrote it"
        )


def encode_key(key: str) -> bytes:
    """Keys hold users' text, which can include half of a surrogate pair."""
    return key.encode(errors="surrogatepass")


def decode_key(key: bytes) -> str:
    return key.decode(errors="surrogatepass")


def in_batches(items: Iterable[Item], sizes: Iterable[int]) -> Iterator[list[Item]]:
    """Runs of items, each small enough for one statement or command."""
    batch: list[Item] = []
    total = 0
    for item, size in zip(items, sizes, strict=True):
        batch.append(item)
        total += size
        if total >= _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


class Store(Protocol):
    partitions: int

    def append(self, records: Appends) -> list[int]:
        """Add each (partition, record) durably, in order, and return the offsets they got."""

    def read(self, after: Mapping[int, int], max_bytes: int) -> dict[int, list[Entry]]:
        """The entries that follow each partition's offset, for the partitions that have any.

        Each such partition yields at least one entry, and about ``max_bytes`` at most. It never skips: a
        partition whose next entry a commit has trimmed yields nothing.
        """

    def log_bytes(self) -> list[int]:
        """For each partition, the size of the log that no commit covers yet."""

    def commit(self, lease: Lease, offset: int, put: Mapping[str, bytes], delete: Collection[str]) -> None:
        """Atomically write ``put``, drop ``delete``, record ``offset`` and trim the log up to it.

        Repeating a commit is harmless, and one behind the recorded offset is ignored. A key in both ``put``
        and ``delete`` is written. Raises ``FencedError`` if the lease is void.
        """

    def committed_offset(self, partition: int) -> int:
        """The offset of the last commit; 0 before the first."""

    def keys(self, partition: int) -> list[str]:
        """The keys of the partition's committed state."""

    def get(self, partition: int, keys: Sequence[str]) -> Iterator[bytes | None]:
        """The committed values of ``keys``, in order, fetched a few at a time."""

    def snapshot(self, partition: int) -> Snapshot:
        """A consistent copy, taken while workers go on running."""

    def restore(self, partition: int, snapshot: Snapshot) -> None:
        """Fill a partition that is empty and unleased."""

    def mark_restoring(self, restoring: bool) -> None:
        """While the mark is set ``open_store`` refuses the store, so nothing runs on half a backup."""

    def is_restoring(self) -> bool: ...

    def heartbeat(self, worker: str, url: str, ttl_seconds: float) -> dict[str, str]:
        """Announce a worker for ``ttl_seconds`` (0 withdraws it); return every live worker's URL."""

    def acquire(self, partition: int, worker: str, ttl_seconds: float) -> Lease | None:
        """Take a partition whose lease is free or has run out; None if another worker holds it.

        A worker that holds it already gets a new lease, which voids the old one.
        """

    def renew(self, leases: Collection[Lease], ttl_seconds: float) -> set[Lease]:
        """Extend leases (0 releases them); return those that are not void."""

    def owners(self) -> dict[int, str]:
        """The worker that holds each leased partition."""

    def check(self) -> None:
        """Raise ``UnavailableError`` if part of the store has gone, or is liable to. It is cheap."""

    def close(self) -> None: ...
