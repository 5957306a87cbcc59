"""A partition while this worker holds its lease.

The steps that make counts exact:

1. Events are acknowledged once they are in the log.
2. The engine applies the log in memory.
3. A checkpoint commits the changed state together with the offset that it reflects, and trims the log.
4. The next holder loads that state and applies the log after that offset.

A new calibrator is served only once it is in the store, where every worker reads the same one. The
same commit adds it to the audit log.
"""

import time
from collections.abc import Iterator, Sequence

from calibwatch.audit.log import AuditLog, AuditPolicy
from calibwatch.engine.audit import held_by, of_config
from calibwatch.engine.partition import HEAD_KEY, Partition
from calibwatch.engine.records import Record
from calibwatch.errors import DamagedStateError
from calibwatch.formats import saved
from calibwatch.formats.codec import decode, encode
from calibwatch.settings import Policies
from calibwatch.store.base import Entry, FencedError, Lease, Store
from calibwatch.worker.progress import Progress, StateLock
from calibwatch.worker.published import Published, Publisher, published_key
from calibwatch.worker.shared_settings import SETTINGS_KEY, SharedSettings
from calibwatch.worker.upgrade import is_outdated, take_over

CHECKPOINT_BYTES = 8 << 20
IDLE_CHECKPOINT_SECONDS = 3600  # ticks that changed nothing are quick to read again


class LeasedPartition:
    """Hold ``lock`` to touch ``state``. ``published`` may be read without it."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        policies: Policies,
        progress: Progress,
        audit: AuditPolicy | None = None,
    ) -> None:
        self._store, self.lease, self.number = store, lease, lease.partition
        self.lock, self._progress = StateLock(progress), progress
        self.offset = self._saved_offset = store.committed_offset(self.number)
        self.published: dict[str, Published] = {}
        self.caught_up = False
        self.failure: Exception | None = None
        self.applied_bytes = 0
        """The size of the log that is applied and not yet covered by a checkpoint."""
        self.saved_at = time.monotonic()
        self._rewritten_bytes = 0
        self._uncommitted: saved.Changes = {}
        self._unpublished: dict[str, Published] = {}
        self._publisher = Publisher()
        head = next(store.get(self.number, [HEAD_KEY]))
        self.was_blank = not (head or self.offset)
        if head and is_outdated(head):
            self.state, self.offset = take_over(store, self.number, lambda: Partition.load(self._fetch))
        elif head or self.offset:
            self.state = Partition.load(self._fetch)
        else:
            self.state = Partition.fresh(policies)
        self._shared = next(store.get(self.number, [SETTINGS_KEY]))
        self._shared_from: object = None
        self.audit = AuditLog(store, self.number, audit or AuditPolicy())
        if self.audit.is_new:
            self._begin_audit()
            self.checkpoint()

    def _begin_audit(self) -> None:
        now, state = time.time(), self.state
        history = [entry for name, model in state.models.items() for entry in held_by(name, model)]
        self.audit.begin([*history, *of_config(now, Policies(), state.policies)], self.offset, now)
        state.audit_entries.clear()

    def _fetch(self, keys: list[str]) -> Iterator[bytes]:
        for key, value in zip(keys, self._store.get(self.number, keys), strict=True):
            if value is None:
                if self._store.committed_offset(self.number) != self.offset:
                    raise FencedError(f"partition {self.number} moved on while it was being loaded")
                raise DamagedStateError(f"partition {self.number} lacks its stored value {key!r}")
            self._progress.step()
            yield value

    def apply(self, entries: Sequence[Entry]) -> None:
        """Entries that another thread applied meanwhile are passed over."""
        with self.lock:
            self.require_sound()
            entries = [entry for entry in entries if entry.offset > self.offset]
            if entries:
                try:
                    self._apply_and_audit(entries)
                except Exception as error:
                    self.failure = error
                    raise
                self.offset = entries[-1].offset
                self._progress.step()
                self.applied_bytes += sum(len(entry.data) for entry in entries)

    def _apply_and_audit(self, entries: Sequence[Entry]) -> None:
        records = [decode(entry.data, Record, writable=False) for entry in entries]
        state, audited = self.state, max(self.audit.head.offset - self.offset, 0)
        if audited:
            state.apply(records[:audited])
            state.audit_entries.clear()
        state.apply(records[audited:])
        if state.audit_entries:
            self.audit.add(state.audit_entries, entries[-1].offset, time.time())
            state.audit_entries.clear()

    def publish(self) -> set[str]:
        """Commit the calibrators that changed. Returns the models that were touched since the last call."""
        with self.lock:
            self.require_sound()
            touched = self.state.touched
            for name in touched:
                if (after := self._publisher.changes(name, self.state.models.get(name))) is not None:
                    self._unpublished[name] = after
                    self._uncommitted[published_key(name)] = encode(after, Published) if after else None
            self._uncommitted |= self._audit_and_settings()
            self._commit()
            self.state.touched = set()
            return touched

    def checkpoint_is_due(self, interval_seconds: float) -> bool:
        """Windows and watches are written whole, so the log may grow to twice their size between times."""
        if self.applied_bytes > max(CHECKPOINT_BYTES, 2 * self._rewritten_bytes):
            return True
        if not self.state.has_changed():
            interval_seconds = max(interval_seconds, IDLE_CHECKPOINT_SECONDS)
        return self.applied_bytes > 0 and time.monotonic() - self.saved_at > interval_seconds

    def checkpoint(self) -> None:
        with self.lock:
            self.require_sound()
            self._commit()
            try:
                changes = self.state.save()
            except Exception as error:
                self.failure = error
                raise
            self._uncommitted, self._saved_offset = changes | self._audit_and_settings(), self.offset
            self._rewritten_bytes = sum(
                len(v) for k, v in changes.items() if v and not k.startswith(("ids", "held"))
            )
            self.applied_bytes, self.saved_at = 0, time.monotonic()
            self._commit()

    def _audit_and_settings(self) -> saved.Changes:
        changes, changed = self.audit.save(time.time()), self.state.run_time_settings
        if changed is not self._shared_from and self.offset >= self.audit.head.offset:
            shared, self._shared_from = SharedSettings.of(changed), changed
            if (data := encode(shared) if shared.models else None) != self._shared:
                changes[SETTINGS_KEY] = self._shared = data
        return changes

    def _commit(self) -> None:
        """What fails to commit stays here, and goes with the next commit."""
        if self._uncommitted:
            put = {key: value for key, value in self._uncommitted.items() if value is not None}
            try:
                self._store.commit(self.lease, self._saved_offset, put, self._uncommitted.keys() - put.keys())
            except FencedError as error:
                self.failure = error
                raise
            changed, self._uncommitted, self._unpublished = self._unpublished, {}, {}
            if changed:
                self.published = {name: each for name, each in (self.published | changed).items() if each}

    def require_sound(self) -> None:
        """State that an error left half changed must never be saved."""
        if self.failure:
            raise FencedError(f"partition {self.number} is being reloaded")
