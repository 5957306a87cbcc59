"""Every release must open, whole, what earlier releases stored."""

import contextlib
import itertools
import json
import signal

import pytest

from calibwatch.engine.records import Tick, partition_of
from calibwatch.errors import NotFoundError, UnavailableError
from calibwatch.formats.codec import encode
from calibwatch.settings import Policies, Settings
from calibwatch.store import open_store
from calibwatch.views.dates import Dates
from calibwatch.views.history import version_view
from calibwatch.worker import upgrade
from calibwatch.worker.leased_partition import LeasedPartition
from calibwatch.worker.progress import Progress
from calibwatch.worker.published import published_key
from scenarios.engine import DAY, START, Engine, traffic
from scenarios.programs import wait_until
from scenarios.redis import RedisServer
from scenarios.service import Service
from tests.formats import fleet, second_fleet
from tests.formats.fixtures import FLEETS, approximately, recorded, restore


def assert_carried_over(answers, expected):
    for model, version in fleet.SETTLED:
        assert answers[f"{model}/{version}"] == approximately(expected[f"{model}/{version}"]), model
    for model, version in fleet.REFITTED_IN_LOG:
        now, before = answers[f"{model}/{version}"], expected[f"{model}/{version}"]
        for part in ("status", "raw", "calibrator"):
            assert now[part] == approximately(before[part]), model
        assert all(each in before["versions"] for each in now["versions"]), model


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/calibwatch.db"
    else:
        with RedisServer(tmp_path) as server:
            yield server.url


@pytest.mark.parametrize("name", FLEETS)
def test_a_fleet_opens_whole_after_a_kill_and_carries_on(tmp_path, url, name):
    restore(name, url)
    expected = recorded(name)
    with (
        contextlib.closing(Service(tmp_path, fleet.CONFIG, store=url, tolerance=0.06)) as service,
        contextlib.closing(open_store(Settings(store=url), read_only=True)) as store,
    ):
        before = store.log_bytes()
        service.launch()
        wait_until(lambda: name != "fleet-1" or store.log_bytes() != before, 120, interval=0.001)
        service.stop(signal.SIGKILL)  # with some partitions upgraded, and others not
        assert_carried_over(fleet.answers(service.start().get), expected["stored"])
        if "second" in expected:
            assert second_fleet.answers(service.get) == approximately(expected["second"])
        fleet.finish(service)
        assert_carried_over(fleet.answers(service.get), expected["finished"])

        approved = fleet.steer(service, "proposing", "approve")
        assert approved["params"] == expected["stored"]["proposing/"]["proposal"]["params"]
        last = expected["stored"]["refitted_in_log/"]["calibrator"]["version"]
        assert fleet.register(service, "refitted_in_log", fleet.BETA)["version"] == last + 1
        fleet.send_pairs(service, "refitted_in_log", 10_000, 100, calibrator_version=last)
        assert service.get("/v1/models/refitted_in_log")["counts"]["unknown_versions"] == 0
        fleet.send_pairs(service, "refitted_in_log", 20_000, 100, calibrator_version=last - 1)
        kept = [each["version"] for each in service.get("/v1/models/refitted_in_log/calibrators")["versions"]]
        unknown = service.get("/v1/models/refitted_in_log")["counts"]["unknown_versions"]
        assert unknown == (0 if last - 1 in kept else 100)


class Dying:
    """A store that takes so many calls, and none after them."""

    def __init__(self, store, calls):
        self._store, self._left = store, calls

    def __getattr__(self, name):
        self._left -= 1
        if self._left < 0:
            raise UnavailableError("killed")
        return getattr(self._store, name)


def take_over(store, lease):
    leased = LeasedPartition(store, lease, Policies(), Progress())
    leased.apply(store.read({leased.number: leased.offset}, 1 << 30).get(leased.number, []))
    leased.publish()
    return leased


def summary(leased):
    return {
        (name, version): ([*map(version_view, each.watch.versions)], each.watch.status(), len(model.ledger))
        for name, model in leased.state.models.items()
        for version, each in model.model_versions.items()
    }


@pytest.fixture
def old_store(tmp_path):
    """Call it for a fresh copy, and the lease on the partition of a model that was refitted in the log."""
    copies = itertools.count()
    restore("fleet-1", f"sqlite:///{tmp_path}/original.db")
    with contextlib.ExitStack() as stores:

        def copy():
            path = tmp_path / f"{next(copies)}.db"
            path.write_bytes((tmp_path / "original.db").read_bytes())
            store = stores.enter_context(contextlib.closing(open_store(Settings(store=f"sqlite:///{path}"))))
            return store, store.acquire(partition_of("refitted_in_log", store.partitions), "new", 600)

        yield copy


def test_a_crash_at_any_step_of_the_upgrade_changes_nothing(old_store):
    undisturbed = summary(take_over(*old_store()))
    served = recorded("fleet-1")["stored"]["refitted_in_log/"]["calibrator"]
    for calls in itertools.count():
        store, lease = old_store()
        with contextlib.suppress(UnavailableError):
            take_over(Dying(store, calls), lease)
            break
        (published,) = store.get(lease.partition, [published_key("refitted_in_log")])
        assert json.dumps(served["params"], separators=(",", ":")).encode() in published
        assert summary(take_over(store, lease)) == undisturbed
    assert calls > 10


def test_the_upgrade_does_not_depend_on_how_the_log_is_read_or_on_what_follows_it(old_store, monkeypatch):
    at_once = take_over(*old_store())
    monkeypatch.setattr(upgrade, "READ_BYTES", 1)
    store, lease = old_store()
    (offset,) = store.append([(lease.partition, encode(Tick(0)))])
    one_by_one = take_over(store, lease)
    assert summary(one_by_one) == summary(at_once)
    assert (store.committed_offset(lease.partition), one_by_one.offset) == (offset - 1, offset)


def test_dates_whose_pairs_the_old_release_counted_are_not_reported_in_part(old_store):
    store, _ = old_store()
    engine = Engine(horizon="3650d")
    engine.partition = take_over(store, store.acquire(partition_of("registered", 4), "new", 600)).state
    engine.now, flipped = engine.model("registered").ledger.clock.now, 1 - traffic(0, 100)[1][1]
    engine.send([{"model": "registered", "id": 1, "outcome": flipped}])
    engine.send([{"model": "registered", "timestamp": START + DAY, "score": 0.5, "outcome": 1}])
    with pytest.raises(NotFoundError, match="before 2023-11-16T00:00:00Z are not kept by date"):
        engine.report(Dates.of("2023-11-15", "2023-11-16"), name="registered")
    report = engine.report(Dates.of("2023-11-01", "2023-12-01"), name="registered")
    assert (report["n"], report["window"]["from"]) == (1, "2023-11-16T00:00:00Z")
    assert "not kept by date" in report["window"]["note"]
    assert engine.report(name="registered")["n"] == 101


def test_the_settings_that_the_old_log_left_are_in_force_again(old_store):
    policies = take_over(*old_store()).state.policies
    modes = [policies.of(name).refit for name in ("refitted", "proposing", "segmented")]
    assert (policies.default.tolerance, modes) == (0.06, ["auto", "approve", "off"])
