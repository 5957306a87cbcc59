"""Junk must not cost good events their place."""

import contextlib
import json

import pytest

from calibwatch.engine import junk
from calibwatch.errors import ConflictError
from calibwatch.intake.decode import decode_events
from calibwatch.settings import Settings
from calibwatch.store import open_store
from calibwatch.worker.ingest import Ingest
from calibwatch.worker.queries import Order, Purge, Survey
from calibwatch.worker.router import Router
from calibwatch.worker.worker import Worker
from scenarios.engine import START, Engine
from scenarios.programs import wait_until

PAIR, STRAY = {"score": 0.5, "outcome": 1}, {"scores": [0.2, 0.3, 0.5], "outcome": 1}
IDENTITY = {"method": "identity", "params": {}}


class Running:
    def __init__(self, store, settings):
        self.store, self.settings = store, settings
        self.worker = Worker(store, settings, "http://127.0.0.1:1")
        self.router = Router(self.worker, settings)

    def rejected(self, events, by=None):
        body = json.dumps(events).encode()
        return list(
            Ingest(by or self.worker, self.settings).submit_request(decode_events(body), body, None)[1]
        )

    def models(self):
        for leased in self.worker.answerable():
            self.worker.catch_up(leased)
        return sorted(each["model"] for each in self.router.survey(Survey("models")).items)

    def bystander(self):
        """A worker that owns nothing, as when it has just started."""
        return Worker(self.store, self.settings, "http://127.0.0.1:2")


@pytest.fixture
def running(tmp_path):
    settings = Settings(store=f"sqlite:///{tmp_path}/db", partitions=2, max_models=5, models={"own": {}})
    with contextlib.closing(open_store(settings)) as store:
        made = Running(store, settings)
        with made.worker.running(), contextlib.closing(made.router):
            wait_until(lambda: made.worker.started, timeout=200)
            yield made


def named(*names, event=PAIR):
    return [event | {"model": name} for name in names]


def test_a_stray_shape_costs_only_itself_on_any_worker(running):
    assert running.rejected([STRAY, *[PAIR] * 1000]) == [0]
    running.models()
    assert running.rejected([STRAY, *[PAIR] * 1000], by=running.bystander()) == [0]
    assert running.rejected([STRAY, STRAY, PAIR], by=running.bystander()) == [0, 1]


def test_a_deleted_models_shape_does_not_bind_the_next(running):
    running.rejected([STRAY])
    running.router.ask(Order("delete", "default"))
    running.router.ask(Order("register", "default", calibrator=IDENTITY))
    assert running.rejected([PAIR]) == []


def test_rejected_events_take_no_place(running):
    bad = named(*map(str, range(50)), event={"score": 7, "outcome": 1})
    assert running.rejected(bad + named("a")) == list(range(50))
    assert running.rejected(named(*"bcde")) == []
    assert running.models() == list("abcde")
    assert running.worker.problems.standing() == {}


def test_when_a_model_begins_does_not_depend_on_how_the_log_is_read():
    engine, again = Engine(), Engine()
    bad = {"score": 7, "outcome": 1}
    for events in ([bad], [bad, PAIR], [bad]):
        engine.send(events)
    again.read(engine.log)
    assert engine.counts() == again.counts()
    assert (engine.counts()["received"], engine.counts()["rejected"]) == (3, 2)


def test_idle_junk_gives_way_and_nothing_else_does(running, monkeypatch):
    running.rejected(named("own", "junk", "more junk", "more junk") + named("busy") * junk.FEW_EVENTS)
    running.router.ask(Order("register", "mapped", calibrator=IDENTITY))
    assert running.rejected(named("new")) == [0]
    with pytest.raises(ConflictError, match="max_models=5"):
        running.router.ask(Order("register", "new", calibrator=IDENTITY))
    assert list(running.worker.problems.standing()) == ["models_full"]

    full = running.bystander()
    full.catalog.widths.update(dict.fromkeys("vwxyz", 0))
    running.models()
    assert running.rejected(named("busy", "new"), by=full) == [1]

    monkeypatch.setattr(junk, "IDLE_SECONDS", 0)
    wait_until(lambda: running.worker.catalog.spare == {"junk", "more junk"})
    assert running.rejected(named("new") * junk.FEW_EVENTS) == []
    wait_until(lambda: running.models() == ["busy", "mapped", "more junk", "new", "own"])


def test_a_model_that_wakes_before_its_eviction_stays():
    engine = Engine()
    engine.send(named("wakes", "sleeps"))
    engine.send(named("wakes"), at=START + junk.IDLE_SECONDS)
    for name in ("wakes", "sleeps"):
        engine.command("evict", name)
    assert list(engine.partition.models) == ["wakes"]


def test_many_models_are_deleted_at_once(running):
    running.rejected(named("tx-1", "tx-2", "tx-real", "tx-real", "other"))
    for dry_run, left in ((True, 4), (False, 2)):
        names, complete, _ = running.router.survey(Purge("tx-*", 1, dry_run))
        assert (sorted(names), complete, len(running.models())) == (["tx-1", "tx-2"], True, left)
    assert running.rejected(named(*"abc")) == []
