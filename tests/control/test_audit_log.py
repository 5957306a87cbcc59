"""The audit log in a real store, written as a worker writes it."""

import contextlib
import json
import time

import numpy as np
import pytest

from calib_core.watch.refit import registry
from calibwatch.audit import reading
from calibwatch.audit.log import DAILY_SHARE, AuditLog, AuditPolicy
from calibwatch.engine.audit import AuditEntry
from calibwatch.errors import CalibwatchError
from calibwatch.settings import Settings
from calibwatch.store import open_store
from calibwatch.store.backup import restore_backup, write_backup
from calibwatch.worker.leased_partition import LeasedPartition
from calibwatch.worker.progress import Progress
from scenarios.engine import DAY, START, Engine, traffic
from tests.formats.fixtures import restore


@pytest.fixture
def opened(tmp_path):
    with contextlib.ExitStack() as stores:
        yield lambda name, partitions=1: stores.enter_context(
            contextlib.closing(
                open_store(Settings(store=f"sqlite:///{tmp_path}/{name}", partitions=partitions))
            )
        )


def owner(store, number=0):
    return LeasedPartition(store, store.acquire(number, "worker", 600), Engine().policies, Progress())


def catch_up(store, leased, count=None):
    leased.apply(store.read({leased.number: leased.offset}, 1 << 30).get(leased.number, [])[:count])
    leased.publish()


def entries(store, limit=1000, model=None, after=""):
    found = []
    while after is not None:
        page = reading.page(store, after, limit, model)
        found, after = found + [json.loads(bytes(each)) for each in page["entries"]], page["next"]
    return found


def commit(store, lease, log, now):
    changes = log.save(now)
    put = {key: value for key, value in changes.items() if value}
    store.commit(lease, 0, put, changes.keys() - put.keys())


@pytest.fixture(scope="module")
def wandering():
    """A model that swings every few hundred rows, and is then pinned and deleted."""
    engine = Engine()
    for part in range(100):
        scores, outcomes = traffic(part, 250, shift=2 * np.sin(part / 3))
        engine.send_columns(
            at=START + 7200 * part,
            score=scores,
            outcome=outcomes,
            timestamp=START + 7200 * part - np.arange(7000, 0, -28),
        )
    engine.command("pin", actor="ana", reason="it wanders")
    versions, incidents = list(engine.watch().versions), len(engine.watch().incidents)
    engine.command("delete", actor="ana")
    return engine.log, versions, incidents


def test_every_version_is_there_once_through_crashes_a_delete_and_a_restore(
    opened, wandering, tmp_path, monkeypatch
):
    log, versions, incidents = wandering
    monkeypatch.setattr(registry, "MOST_DECISIONS", 5)
    at_once, crashing, random = opened("one"), opened("other"), np.random.default_rng(0)
    for store in (at_once, crashing):
        store.append([(0, record) for record in log])
    catch_up(at_once, owner(at_once))
    whole = entries(at_once)
    assert len(versions) > 2 * DAILY_SHARE
    assert [(each["version"], each["details"]["params"]) for each in whole if each["kind"] == "version"] == [
        (each.version, each.calibrator.params) for each in versions[1:]
    ]
    assert sum(each["action"] == "opened" for each in whole) == incidents
    assert [(each["action"], each["actor"]) for each in whole[-3:]] == [
        ("pin", "ana"),
        ("pinned", "ana"),
        ("delete", "ana"),
    ]

    while len(seen := entries(crashing)) < len(whole):
        assert seen == whole[: len(seen)]
        leased = owner(crashing)
        catch_up(crashing, leased, random.integers(1, 8))
        if random.random() < 0.6:
            leased.checkpoint()
        catch_up(crashing, leased, random.integers(8))
    write_backup(Settings(store=f"sqlite:///{tmp_path}/other"), tmp_path / "backup")
    restore_backup(Settings(store=f"sqlite:///{tmp_path}/restored"), tmp_path / "backup")
    restored = opened("restored")
    catch_up(restored, owner(restored))
    assert entries(restored, limit=7) == seen == whole


def test_an_upgraded_store_begins_with_the_history_that_it_holds(opened, tmp_path):
    restore("fleet-1", f"sqlite:///{tmp_path}/old")
    store, held = opened("old", 4), {}
    for number in (*range(4), 0):
        leased = owner(store, number)
        catch_up(store, leased)
        held |= {
            (name, version or None, each.version): each.calibrator.to_dict()["params"]
            for name, model in leased.state.models.items()
            for version, own in model.model_versions.items()
            for each in own.watch.versions[1:]
        }
    found = entries(store)
    versions = [each for each in found if each["kind"] == "version"]
    assert len(versions) == len(held) > 5
    assert {(e["model"], e["model_version"], e["version"]): e["details"]["params"] for e in versions} == held
    assert {"incident", "proposal", "decision"} <= {each["kind"] for each in found}
    assert [each["at"] for each in found] == sorted(each["at"] for each in found)


def test_a_flood_keeps_to_its_room_and_displaces_nothing_else(opened):
    store, now, random = opened("db"), time.time(), np.random.default_rng(0)
    lease, log = store.acquire(0, "worker", 600), AuditLog(store, 0, AuditPolicy(surplus_bytes=50_000))
    for part in range(20):
        flood = [
            AuditEntry(now, "version", "promoted", "wild", details={"b": b})
            for b in random.random(1000).tolist()
        ]
        others = [
            AuditEntry(now, "version", "promoted", "calm"),
            AuditEntry(now, "command", "pin", "wild", actor="ana"),
        ]
        log.add(flood + others, part, now)
        commit(store, lease, log, now)
    assert sum(map(len, store.get(0, store.keys(0)))) < 50_000 + 2 * 65_536
    found = entries(store)
    assert (
        sum(each["model"] == "calm" for each in found) == sum(each["actor"] == "ana" for each in found) == 20
    )
    trimmed = sum(each["details"]["entries"] for each in found if each["kind"] == "log")
    assert (
        0 < trimmed == 20_000 - sum(each["model"] == "wild" and each["kind"] == "version" for each in found)
    )


def test_an_entry_is_kept_for_the_retention_however_old_its_date(opened):
    store = opened("db")
    lease, log = store.acquire(0, "worker", 600), AuditLog(store, 0, AuditPolicy(100 * DAY))
    log.add([AuditEntry(0, "version", "promoted", "m")], 1, START)
    for day in range(106):
        commit(store, lease, log, START + day * DAY)
        if day in (100, 105):
            assert [each["action"] for each in entries(store)] == ["promoted" if day == 100 else "trimmed"]


def test_a_cursor_misses_nothing_that_another_worker_commits_late(opened):
    store = opened("db", 2)

    def add(number, at, model):
        log = AuditLog(store, number, AuditPolicy())
        log.add([AuditEntry(at, "command", "pin", model)], 1, at)
        commit(store, store.acquire(number, "worker", 600), log, at)

    add(0, START + 10, "a")
    cursor = reading.page(store, "", 10, None)["cursor"]
    add(1, START, "b")
    assert [each["model"] for each in entries(store, after=cursor)] == ["b"]
    assert [each["model"] for each in entries(store, limit=1)] == ["b", "a"]
    assert [each["model"] for each in entries(store, model="a")] == ["a"]
    with pytest.raises(CalibwatchError, match="after: expected"):
        entries(store, after="5")
