"""The state of one partition, as a function of its log."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import and_
from typing import Any

import msgspec
import numpy as np

from calib_core.arrays import Ints
from calibwatch.engine import audit, commands
from calibwatch.engine.history import replayed_at
from calibwatch.engine.junk import has_junk, is_idle_junk, shed_junk
from calibwatch.engine.model import MonitoredModel, seconds_between_ticks_at_rest
from calibwatch.engine.model_version import ModelVersion
from calibwatch.engine.records import Command, Configure, DeadLetter, Events, HistoryPart, Record, Tick
from calibwatch.engine.rewind import rewind
from calibwatch.engine.run_time_settings import Changed, changed_by, layered, reconciled
from calibwatch.engine.timeline import HEARTBEAT_SECONDS, Timeline
from calibwatch.errors import CalibwatchError, ConflictError, NotFoundError
from calibwatch.formats import saved
from calibwatch.formats.codec import decode, encode
from calibwatch.intake.batch import NO_OUTCOME, REJECTED, Batch
from calibwatch.intake.decode import excerpt
from calibwatch.intake.validate import Rejection
from calibwatch.settings import SERVICE, ModelSettings, Policies

KEYS_REMEMBERED = 20_000
DEAD_LETTERS = 100
RESULTS_KEPT = 1000
DELETIONS_KEPT = 1000
HEAD_KEY = "partition"
_TOO_LATE = Rejection("timestamp", "history must come before the model's live events")


class PartitionHead(msgspec.Struct):
    """``passed`` has the last position taken from each ordered origin; ``keys`` the latest records' keys."""

    policies: dict[str, Any] = {}
    models: list[str] = []
    passed: dict[str, int] = {}
    keys: dict[bytes, bytes] = {}
    timeline: Timeline = msgspec.field(default_factory=Timeline)
    dead_letters: list[DeadLetter] = []
    deleted: dict[str, float] = {}
    """When model versions were last deleted, by name, a tab and version. It tells a deletion from a loss."""
    run_time_settings: dict[str, Changed] = {}


class Partition:
    def __init__(
        self, head: PartitionHead | None = None, models: dict[str, MonitoredModel] | None = None
    ) -> None:
        self._head = head or PartitionHead()
        self._unsaved: set[str] = set()
        self._dropped_keys: set[str] = set()
        self._has_taken_any = False
        self.configured = Policies.model_validate(self._head.policies)
        self.policies = layered(self.configured, self.run_time_settings)
        self.audit_entries: list[audit.AuditEntry] = []
        """What has happened since the caller last emptied this."""
        self.models = models or {}
        self.touched = set(self.models)
        """Models that changed since the caller last emptied this."""
        self.results: dict[bytes, str | CalibwatchError] = {}
        """For recent commands, the model version acted on or the refusal."""
        self.rejected: Counter[str] = Counter()
        """Events that passed the intake and were rejected here, by kind."""

    @staticmethod
    def fresh(policies: Policies) -> "Partition":
        return Partition(PartitionHead(policies.model_dump(mode="json")))

    @property
    def dead_letters(self) -> list[DeadLetter]:
        return self._head.dead_letters

    @property
    def run_time_settings(self) -> dict[str, Changed]:
        """Replaced, never changed in place."""
        return self._head.run_time_settings

    def deleted_at(self, name: str, version: str | None) -> float | None:
        """Without a version, the latest of any."""
        if version is not None:
            return self._head.deleted.get(f"{name}\t{version}")
        return max(
            (at for key, at in self._head.deleted.items() if key.startswith(f"{name}\t")), default=None
        )

    def apply(self, records: Iterable[Record]) -> None:
        """Runs of events are taken together, which is what makes many small models cheap."""
        run: list[Events] = []
        for record in records:
            since = self._head.timeline.clock
            step = self._head.timeline.step(record.at, self.policies.downtime_after_seconds)
            if step or not isinstance(record, Events) or record.history:
                self._take(run)
                run = []
            if step > 0:
                self._unsaved.update(
                    n for n, m in self.models.items() if m.discount(since, record.at, self.policies.of(n))
                )
            elif step < 0:
                self._rewind(record.at)
            self._has_taken_any = self._has_taken_any or not isinstance(record, Tick)
            match record:
                case Events() if record.history:
                    self._take(list(filter(None, [self._unseen(record)])))
                case Events():
                    run += filter(None, [self._unseen(record)])
                case Tick():
                    self._tick(record.at)
                case Configure():
                    self._configure(record)
                case Command() if self._remember(record.key, b"") is None:
                    self._command(record)
        self._take(run)

    def has_changed(self) -> bool:
        """Since it was saved, in more than its clock."""
        return self._has_taken_any or bool(self._unsaved)

    def waiting_on_time(self, now: float) -> Iterable[str]:
        for name, model in self.models.items():
            if model.needs_time(now, self.policies.of(name)) or has_junk(model, now):
                yield name

    def needs_tick(self, now: float) -> bool:
        """A tick that changes nothing still shows that the service was up."""
        silence = abs(now - self._head.timeline.last)
        for name in self.waiting_on_time(now):
            if silence >= seconds_between_ticks_at_rest(self.policies.of(name)) or self._is_moved(name, now):
                return True
        remembers = (len(model.ledger) and not model.history.is_loading for model in self.models.values())
        return silence > HEARTBEAT_SECONDS and any(remembers)

    def _is_moved(self, name: str, now: float) -> bool:
        """Whether a tick would change a model that is waiting on time."""
        model = self.models[name]
        return has_junk(model, now) or not model.is_at_rest(now, self.policies.of(name))

    def _rewind(self, to: float) -> None:
        for name, model in self.models.items():
            rewind(model, to)
            self._touch(name)

    def _remember(self, key: bytes, retryable: bytes) -> bytes | None:
        """None for a new key; otherwise the mask of the events that are not yet taken under it."""
        keys, before = self._head.keys, self._head.keys.get(key)
        keys[key] = retryable if before is None else bytes(map(and_, before, retryable))
        if len(keys) > KEYS_REMEMBERED + 1000:
            self._head.keys = dict(islice(keys.items(), 1000, None))
        return before

    def _unseen(self, record: Events) -> Events | None:
        """What is left of a record without the events that were taken before."""
        first = 0
        if record.origin:
            first = int(
                np.searchsorted(record.positions, self._head.passed.get(record.origin, -1), side="right")
            )
            if first == len(record.batch):
                return None
            self._head.passed[record.origin] = int(record.positions[-1])
            (record.batch,) = record.batch.cut([first, len(record.batch)])
        elif (untaken := self._remember(record.key, record.retryable)) is not None:
            again = np.unpackbits(np.frombuffer(untaken, np.uint8), count=len(record.batch)) if untaken else 0
            places = np.flatnonzero(again & (record.batch.events["flags"] & REJECTED == 0))
            return Events(record.at, record.batch.take(places)) if len(places) else None
        self._keep(letter for place, letter in record.letters if place >= first)
        return record

    def _take(self, records: Sequence[Events]) -> None:
        if not records:
            return
        batch = Batch.joined([record.batch for record in records])
        sizes = [len(record.batch) for record in records]
        received = np.repeat([record.at for record in records], sizes)
        requests = np.repeat(np.arange(len(records)), sizes)
        for number, places, own in batch.grouped(batch.events["model"]):
            if name := batch.names["model"][number]:
                if name not in self.models:
                    first = _first_of_new_model(own, places, sizes)
                    if first is None:
                        continue
                    (own,), places = own.cut([first, len(own)]), places[first:]
                    self.models[name] = MonitoredModel()
                model, settings = self.models[name], self.policies.of(name)
                if part := records[0].history:
                    rejections = _load(model, own, part, records[0].positions[places], settings)
                else:
                    rejections = model.take(own, received[places], settings, requests[places]).rejections
                self._touch(name)
                self.rejected.update(why.kind for why in rejections.values())
                for place, why in islice(rejections.items(), DEAD_LETTERS):
                    at, event = float(received[places[place]]), own.events[place]
                    outcome = {} if event["outcome"] == NO_OUTCOME else {"outcome": int(event["outcome"])}
                    text = excerpt({"model": name, "timestamp": float(event["time"])} | outcome)
                    self._keep([DeadLetter(at, name, why.reason, text)])
        for record in (record for record in records if record.warnings):
            for name in self.models.keys() & record.batch.names["model"]:
                self.models[name].warn(record.warnings, record.at)

    def _keep(self, letters: Iterable[DeadLetter]) -> None:
        self.dead_letters.extend(letters)
        del self.dead_letters[:-DEAD_LETTERS]

    def _tick(self, now: float) -> None:
        for name in list(self.waiting_on_time(now)):
            if self._is_moved(name, now):
                self.models[name].tick(now, self.policies.of(name))
                shed_junk(self.models[name], now)
                self._touch(name)

    def _configure(self, record: Configure) -> None:
        self._head.policies, self.configured = record.policies, Policies.model_validate(record.policies)
        before = self.policies
        self._layer(
            {
                name: reconciled(own, before.of(name), self.configured.of(name))
                for name, own in self.run_time_settings.items()
            }
        )
        self.audit_entries += audit.of_config(record.at, before, self.policies)

    def _layer(self, changed: dict[str, Changed]) -> None:
        self._head.run_time_settings = {name: own for name, own in changed.items() if own}
        self.policies = layered(self.configured, self.run_time_settings)

    def _change_settings(self, command: Command) -> None:
        name, changed = command.model, self.run_time_settings
        own = changed_by(
            command.settings or {}, changed.get(name, {}), self.configured.of(name), self.models.get(name)
        )
        self._layer(changed | {name: own})

    def _command(self, command: Command) -> None:
        name, settings_before = command.model, self.policies.of(command.model)
        versions_before = dict(self.models[name].model_versions) if name in self.models else {}
        try:
            if name not in self.models and command.action not in ("register", "settings"):
                raise NotFoundError(f"no model is called {name!r}")
            if command.action == "evict" and not is_idle_junk(
                name, self.models[name], self.policies, command.at
            ):
                raise ConflictError(f"model {name!r} is in use")
            if command.action == "settings":
                self._change_settings(command)
                self.results[command.key] = ""
            elif command.action in ("delete", "evict") and command.model_version is None:
                self._dropped_keys |= saved.keys_of(name, self.models.pop(name))
                self.results[command.key] = ""
            elif command.action == "thin":
                self.models[name].thin(command.rows * 9 // 10, "id_memory_mb", self.policies.of(name))
                self.results[command.key] = ""
            else:
                model = self.models.get(name) or MonitoredModel()
                if command.action == "refit":
                    model.end_deliveries(command.at, self.policies.of(name))
                self.results[command.key] = commands.run(command, model, self.policies.of(name))
                self.models[name] = model
        except CalibwatchError as error:
            self.results[command.key] = error.with_traceback(None)
        if command.action == "delete":
            self._note_deletions(command, versions_before)
        if command.action != "evict" or name not in self.models:
            self.audit_entries.append(audit.of_command(command, self.results[command.key]))
        self.audit_entries += audit.of_settings(
            command.at, name, settings_before, self.policies.of(name), command.actor, command.reason
        )
        self._touch(name, command.actor or None)
        if len(self.results) > RESULTS_KEPT:
            del self.results[next(iter(self.results))]

    def _note_deletions(self, command: Command, before: dict[str, ModelVersion]) -> None:
        deleted, left = self._head.deleted, self.models.get(command.model)
        for version, model_version in before.items():
            if left is None or version not in left.model_versions:
                key = f"{command.model}\t{version}"
                deleted.pop(key, None)
                # The clock of the worker that took its first event may have been ahead.
                deleted[key] = max(command.at, model_version.watch.versions[0].at)
        for key in list(islice(deleted, max(len(deleted) - DELETIONS_KEPT, 0))):
            del deleted[key]

    def _touch(self, name: str, actor: str | None = SERVICE) -> None:
        if model := self.models.get(name):
            self.audit_entries += audit.news_of(name, model, actor)
        self._unsaved.add(name)
        self.touched.add(name)

    def save(self) -> saved.Changes:
        """What has changed since the last call."""
        changes: saved.Changes = dict.fromkeys(self._dropped_keys)
        for name in self._unsaved & self.models.keys():
            changes |= saved.save(name, self.models[name])
        self._unsaved, self._dropped_keys, self._has_taken_any = set(), set(), False
        self._head.models = list(self.models)
        return changes | {HEAD_KEY: encode(self._head)}

    @staticmethod
    def load(fetch: saved.Fetch) -> "Partition":
        (data,) = fetch([HEAD_KEY])
        head: PartitionHead = decode(data, PartitionHead)
        return Partition(head, {name: saved.load(name, fetch) for name in head.models})


def _load(
    model: MonitoredModel, batch: Batch, part: HistoryPart, positions: Ints, settings: ModelSettings
) -> dict[int, Rejection]:
    """Replay the events of a history that the model has not had."""
    received = replayed_at(batch)
    first = model.history.admit(part.name, positions, received, model.ledger.counts.received)
    if first == len(batch):
        return {}
    (batch,) = batch.cut([first, len(batch)])
    if not model.history.is_loading:
        return dict.fromkeys(range(first, first + len(batch)), _TOO_LATE)
    rejections = model.take(batch, received[first:], settings).rejections
    if part.ends_at is not None:
        model.tick(part.ends_at, settings, is_last=True)
    return {first + place: why for place, why in rejections.items()}


def _first_of_new_model(own: Batch, places: Ints, record_sizes: list[int]) -> int | None:
    """Rejected events make no model. It begins with the first record that has an accepted one."""
    accepted = np.flatnonzero(own.events["flags"] & REJECTED == 0)
    if not len(accepted):
        return None
    starts = np.cumsum([0, *record_sizes])
    return int(places.searchsorted(starts[starts <= places[accepted[0]]][-1]))
