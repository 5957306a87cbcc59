"""The state of one partition, as a function of its log."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec
import numpy as np

from calib_core.arrays import Ints
from calibwatch.engine import audit, commands
from calibwatch.engine.junk import has_junk, is_idle_junk, shed_junk
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.records import Command, Configure, DeadLetter, Events, JsonObject, Record, Tick
from calibwatch.engine.repeats import Seen
from calibwatch.engine.rewind import rewind
from calibwatch.engine.run_time_settings import Changed, changed_by, layered, reconciled
from calibwatch.engine.timeline import Timeline
from calibwatch.errors import CalibwatchError, ConflictError, NotFoundError
from calibwatch.formats import saved
from calibwatch.formats.codec import decode, encode
from calibwatch.intake.batch import NO_OUTCOME, REJECTED, Batch
from calibwatch.intake.decode import excerpt
from calibwatch.settings import SERVICE, Policies

DEAD_LETTERS = 100
COMMANDS_KEPT = 1000  # their results, and what they deleted
HEAD_KEY = "partition"


class PartitionHead(msgspec.Struct):
    policies: JsonObject = {}
    models: list[str] = []
    seen: Seen = msgspec.field(default_factory=Seen)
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
                self._rewind(record.at, -step)
            self._has_taken_any = self._has_taken_any or not isinstance(record, Tick)
            match record:
                case Events() if record.history:
                    self._take(self._unseen(record))
                case Events():
                    run += self._unseen(record)
                case Tick():
                    self._tick(record.at)
                case Configure():
                    self._configure(record)
                case Command() if self._head.seen.is_new(record.key):
                    self._command(record)
        self._take(run)

    def has_changed(self) -> bool:
        """Since it was saved, in more than its clock."""
        return self._has_taken_any or bool(self._unsaved)

    def needs_tick(self, now: float) -> bool:
        """A tick that changes nothing still shows that the service was up."""
        silence = abs(now - self._head.timeline.last)
        for name, model in self.models.items():
            if has_junk(model, now) or silence >= model.seconds_between_ticks(now, self.policies.of(name)):
                return True
        return False

    def _rewind(self, to: float, leap: float) -> None:
        for name, model in self.models.items():
            rewind(model, to, leap)
            self._touch(name)

    def _unseen(self, record: Events) -> list[Events]:
        parts = self._head.seen.new_in(record)
        self._keep(letter for part in parts for _, letter in part.letters)
        return parts

    def _take(self, records: Sequence[Events]) -> None:
        if not records:
            return
        batch = Batch.joined([record.batch for record in records])
        sizes = [size for record in records for size in record.request_sizes()]
        received = np.repeat([record.at for record in records], [len(record.batch) for record in records])
        requests = np.repeat(np.arange(len(sizes)), sizes)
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
                    rejections = model.load_history(own, part, records[0].positions[places], settings)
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
        for name, model in self.models.items():
            settings = self.policies.of(name)
            if has_junk(model, now) or model.seconds_between_ticks(now, settings) == 0:
                model.tick(now, settings)
                shed_junk(model, now)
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
        name, before = command.model, self.policies.of(command.model)
        try:
            result: str | CalibwatchError = self._carry_out(command)
        except CalibwatchError as error:
            result = error.with_traceback(None)
        self.results[command.key] = result
        if len(self.results) > COMMANDS_KEPT:
            del self.results[next(iter(self.results))]
        if command.action != "evict" or name not in self.models:
            self.audit_entries.append(audit.of_command(command, result))
        self.audit_entries += audit.of_settings(
            command.at, name, before, self.policies.of(name), command.actor, command.reason
        )
        self._touch(name, command.actor or None)

    def _carry_out(self, command: Command) -> str:
        """Returns the model version that it acted on, if any."""
        name, model = command.model, self.models.get(command.model)
        if command.action == "settings":
            self._change_settings(command)
        elif command.action == "register":
            model = model or MonitoredModel()
            version = commands.run(command, model, self.policies.of(name))
            self.models[name] = model
            return version
        elif model is None:
            raise NotFoundError(f"no model is called {name!r}")
        elif command.action == "delete":
            return self._delete(command, model)
        elif command.action == "evict":
            if not is_idle_junk(name, model, self.policies, command.at):
                raise ConflictError(f"model {name!r} is in use")
            self._drop(name)
        else:
            return commands.run(command, model, self.policies.of(name))
        return ""

    def _delete(self, command: Command, model: MonitoredModel) -> str:
        if command.model_version is None:
            gone = model.model_versions
            self._drop(command.model)
        else:
            gone = dict([commands.find_model_version(command.model, model, command.model_version)])
            model.close_model_version(command.model_version)
        deleted = self._head.deleted
        for version, model_version in gone.items():
            key = f"{command.model}\t{version}"
            deleted.pop(key, None)
            # The clock of the worker that took its first event may have been ahead.
            deleted[key] = max(command.at, model_version.head.created_at)
        for key in list(islice(deleted, max(len(deleted) - COMMANDS_KEPT, 0))):
            del deleted[key]
        return command.model_version or ""

    def _drop(self, name: str) -> None:
        self._dropped_keys |= saved.keys_of(name, self.models.pop(name))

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


def _first_of_new_model(own: Batch, places: Ints, request_sizes: list[int]) -> int | None:
    """Rejected events make no model. It begins with the first request that has an accepted one."""
    accepted = np.flatnonzero(own.events["flags"] & REJECTED == 0)
    if not len(accepted):
        return None
    starts = np.cumsum([0, *request_sizes])
    return int(places.searchsorted(starts[starts <= places[accepted[0]]][-1]))
