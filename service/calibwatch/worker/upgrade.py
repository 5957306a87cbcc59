"""Takes over a partition from release 0.1.0, with the log that its last checkpoint does not cover.

That release had already applied this log and served the outcome, and it decided refits in another way. So no
map is fitted while the log is applied again. Where that, with the operators' commands, leads to the version
that was published, it stands. Elsewhere the numbers of the versions between cannot be told: they are left
unused, and the published version is adopted at the time when it was made.

Nothing is written here. The caller commits the result in one checkpoint, before it publishes anything.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec

from calib_core.calibrators import from_dict
from calib_core.watch import Version, Watch
from calibwatch.engine.commands import choose_version
from calibwatch.engine.partition import Partition
from calibwatch.engine.records import Command, Configure, Record
from calibwatch.errors import CalibwatchError
from calibwatch.formats import saved
from calibwatch.formats.codec import decode
from calibwatch.store.base import Entry, Store
from calibwatch.store.framing import FORMAT_VERSION, unseal
from calibwatch.worker.published import Published, published_key

READ_BYTES = 2 << 20
Subject = tuple[str, str]
"""A model's name and one of its model versions."""


class _Served(NamedTuple):
    version: Version
    pinned: bool
    width: int


def is_outdated(data: bytes) -> bool:
    return unseal(data)[0] < FORMAT_VERSION


def take_over(store: Store, number: int, load: Callable[[], Partition]) -> tuple[Partition, int]:
    """The partition with its old log applied, and the offset that it has reached."""
    start, size = store.committed_offset(number), store.log_bytes()[number]
    partition = load()
    offset = _replay(partition, _old_log(store, number, start, size), {}) or start
    missed = {
        subject: served
        for subject, served in _published(store, number, list(partition.models))
        if _was_missed(partition, subject, served)
    }
    if missed:
        del partition  # there may be no room for two
        partition = load()
        offset = _replay(partition, _old_log(store, number, start, size), missed) or start
    return partition, offset


def _old_log(store: Store, number: int, offset: int, size: int) -> Iterator[list[Entry]]:
    """An old worker cannot have got past a newer record, or past what the log held when it lost its lease."""
    while size > 0 and (entries := store.read({number: offset}, READ_BYTES).get(number)):
        old = list(takewhile(lambda entry: is_outdated(entry.data), entries))
        if old:
            yield old
        if len(old) < len(entries):
            return
        offset, size = old[-1].offset, size - sum(len(entry.data) for entry in old)


def _replay(partition: Partition, log: Iterable[list[Entry]], missed: dict[Subject, _Served]) -> int:
    """Returns the last entry's offset, or 0."""
    policies, offset = partition.policies.model_dump(mode="json"), 0
    run: list[Record] = [Configure(0, _without_refits(policies))]
    second = 0

    def flush(before: float) -> None:
        partition.apply(run)
        run.clear()
        for subject, served in missed.items():
            if served.version.at < before and (watch := _behind(partition, subject, served)):
                watch.adopt(served.version)

    for entries in log:
        for entry in entries:
            record: Record = decode(entry.data, Record, writable=False)
            if isinstance(record, Command) or (missed and int(record.at) > second):
                flush(second := max(second, int(record.at)))
            if isinstance(record, Configure):
                policies, record = record.policies, Configure(record.at, _without_refits(record.policies))
            if not isinstance(record, Command) or _is_repeatable(partition, record, missed):
                run.append(record)
        flush(second)
        offset = entries[-1].offset
    flush(math.inf)
    for (name, version), served in missed.items():
        key = saved.key("upgrade", name, version).encode()
        run.append(Command(served.version.at, key, "pin" if served.pinned else "unpin", name, version))
    partition.apply([*run, Configure(0, policies)])
    return offset


def _without_refits(policies: dict[str, Any]) -> dict[str, Any]:
    off = {"refit": "off"}
    overrides = {name: settings | off for name, settings in policies["overrides"].items()}
    return policies | {"default": policies["default"] | off, "overrides": overrides}


def _is_repeatable(partition: Partition, command: Command, missed: dict[Subject, _Served]) -> bool:
    """Whether it can only come out as it did before."""
    if command.action in ("refit", "approve"):
        return False
    known = list(model.model_versions) if (model := partition.models.get(command.model)) else []
    with suppress(CalibwatchError):
        subject = command.model, choose_version(command.model, known, command.model_version)
        return command.action == "delete" or subject not in missed
    return True


def _published(store: Store, number: int, names: list[str]) -> Iterator[tuple[Subject, _Served]]:
    for name, data in zip(names, store.get(number, list(map(published_key, names))), strict=True):
        published: Published = decode(data, Published) if data else {}
        for model_version, served in published.items():
            view = _from_dates(msgspec.json.decode(served.body))
            facts = {key: view[key] for key in ("version", "at", "source", "reason", "fitted_on", "evidence")}
            version = Version(calibrator=from_dict(view), **facts)
            yield (name, model_version), _Served(version, view["pinned"], served.width)


def _from_dates(view: dict[str, Any]) -> dict[str, Any]:
    dates = {
        key: datetime.fromisoformat(view[key]).timestamp() for key in ("at", "from", "to") if view.get(key)
    }
    return view | dates | {key: _from_dates(each) for key, each in view.items() if isinstance(each, dict)}


def _watch(partition: Partition, subject: Subject, served: _Served) -> Watch | None:
    """None if the model version that published this has been deleted, though another may have its name."""
    model = partition.models.get(subject[0])
    model_version = model.model_versions.get(subject[1]) if model else None
    if model is None or model_version is None or served.width not in (0, model.ledger.width):
        return None
    return model_version.watch if model_version.watch.versions[0].at <= served.version.at else None


def _was_missed(partition: Partition, subject: Subject, served: _Served) -> bool:
    watch = _watch(partition, subject, served)
    if watch is None:
        return False
    own = watch.version(served.version.version)
    if own is None:
        return watch.current.version < served.version.version
    return own.calibrator.to_dict() != served.version.calibrator.to_dict()


def _behind(partition: Partition, subject: Subject, served: _Served) -> Watch | None:
    watch = _watch(partition, subject, served)
    return watch if watch and watch.current.version < served.version.version else None
