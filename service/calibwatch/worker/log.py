"""Writing to the log, and knowing when not to."""

from collections.abc import Sequence

from calibwatch.engine.records import Record
from calibwatch.errors import OverloadedError, UnavailableError
from calibwatch.formats.codec import encode
from calibwatch.store.base import Store


class Log:
    def __init__(self, store: Store, max_bytes_per_worker: float) -> None:
        self._store, self._max_bytes_per_worker = store, max_bytes_per_worker
        self.partitions = store.partitions
        self.max_bytes = max_bytes_per_worker
        self.sizes = [0] * store.partitions
        """Each partition's bytes that no checkpoint covers: as last measured, plus our appends since."""
        self.write_error: str | None = None

    def measure(self, workers: int | None = None) -> None:
        self.sizes = self._store.log_bytes()
        if workers:
            self.max_bytes = self._max_bytes_per_worker * workers

    def is_full(self) -> bool:
        return sum(self.sizes) > self.max_bytes

    def require_room(self) -> None:
        if self.is_full():
            self.measure()
            if self.is_full():
                raise OverloadedError(
                    "the log is at max_backlog_mb: events come faster than they are counted"
                )

    def append(self, records: Sequence[tuple[int, Record]]) -> list[int]:
        """Tries twice, which is safe because the engine takes a repeated record once."""
        encoded = [(partition, encode(record)) for partition, record in records]
        try:
            try:
                offsets = self._store.append(encoded)
            except UnavailableError:
                offsets = self._store.append(encoded)
        except UnavailableError as error:
            self.write_error = str(error)
            raise
        self.write_error = None
        for partition, data in encoded:
            self.sizes[partition] += len(data)
        return offsets
