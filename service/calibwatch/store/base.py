"""What a store does: keep a partitioned log, and commit state under a fencing token.

Every method is safe to call from several threads, and raises ``UnavailableError`` when the store does not
answer or cannot write. A store never looks inside the bytes it keeps.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol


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
    """Another worker has taken the partition since this lease was granted."""


class Store(Protocol):
    partitions: int

    def append(self, records: Sequence[tuple[int, bytes]]) -> list[int]:
        """Add each (partition, record) durably, in order, and return the offsets they got."""

    def read(self, after: Mapping[int, int], max_bytes: int) -> dict[int, list[Entry]]:
        """The entries that follow each partition's offset, for the partitions that have any.

        Each such partition yields at least one entry, and about ``max_bytes`` at most.
        """

    def log_bytes(self) -> list[int]:
        """For each partition, the size of the log that no commit covers yet."""

    def commit(self, lease: Lease, offset: int, put: Mapping[str, bytes], delete: Collection[str]) -> None:
        """Atomically write ``put``, drop ``delete``, record ``offset`` and trim the log up to it.

        Repeating a commit is harmless. Raises ``FencedError`` if the lease has a newer holder.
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

    def heartbeat(self, worker: str, url: str, ttl_seconds: float) -> dict[str, str]:
        """Announce a worker for ``ttl_seconds`` (0 withdraws it); return every live worker's URL."""

    def acquire(self, partition: int, worker: str, ttl_seconds: float) -> Lease | None:
        """Take a partition whose lease is free or has run out; None if another worker holds it."""

    def renew(self, leases: Collection[Lease], ttl_seconds: float) -> set[Lease]:
        """Extend leases (0 releases them); return those that have no newer holder."""

    def owners(self) -> dict[int, str]:
        """The worker that holds each leased partition."""

    def close(self) -> None: ...
