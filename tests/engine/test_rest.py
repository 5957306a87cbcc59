"""Models in which time alone can change nothing are left out of ticks."""

import numpy as np
import pytest

from calibwatch.engine.model import MonitoredModel
from scenarios.engine import Engine, traffic


@pytest.mark.parametrize("settings", [{}, {"maturity": 500}, {"missing_means_negative": True}])
def test_a_waiting_prediction_is_not_saved_again_until_it_expires(settings):
    engine = Engine(horizon=1000, **settings)
    engine.send([{"id": "a", "score": 0.5}])
    began, written_at = engine.now, []
    for seconds in range(2, 1100, 2):
        engine.tick(began + seconds)
        written_at += [seconds] * any(key.startswith("model") for key in engine.save())
    assert [at for at in written_at if at <= 1002] == [2, *[502] * ("maturity" in settings), 1002]
    assert engine.counts()["pending"] == 0


def statuses(seed, settings):
    """Bursts of predictions and of some of their labels, with ticks between them."""
    random, engine = np.random.default_rng(seed), Engine(horizon=2000, **settings)
    scores, outcomes = traffic(seed, 1500, shift=1.0)
    for ids in np.split(np.arange(1500), 15):
        labelled = ids[: random.choice([0, 60, 100])]
        labelled = labelled[random.random(len(labelled)) < random.choice([0.9, 1])]
        for columns in ({"id": ids, "score": scores[ids]}, {"id": labelled, "outcome": outcomes[labelled]}):
            if len(columns["id"]):
                engine.send_columns(at=engine.now + 1, **columns)
            for _ in range(5):
                engine.tick(engine.now + random.choice([2, 30, 400]))
                yield engine.status()


@pytest.mark.parametrize(
    "settings", [{}, {"maturity": 300}, {"missing_means_negative": True}, {"labels_are_unbiased": True}]
)
def test_leaving_ticks_out_changes_no_status(settings, monkeypatch):
    resting = list(statuses(0, settings))
    monkeypatch.setattr(MonitoredModel, "is_at_rest", lambda *_: False)
    assert list(statuses(0, settings)) == resting


def test_ticks_are_rare_at_rest_and_a_real_outage_still_does_not_count():
    engine, ticks = Engine(downtime_after_seconds=5, horizon="2d"), 0
    engine.send([{"id": "a", "score": 0.5}])
    engine.tick(engine.now + 2)
    engine.save()
    for now in engine.now + np.arange(2, 1202, 2):
        if engine.partition.needs_tick(now):
            engine.tick(now)
            ticks += 1
    assert (ticks, engine.model().ledger.clock.downtime, engine.partition.has_changed()) == (10, 0, False)
    engine.tick(engine.now + 400)
    assert (engine.model().ledger.clock.downtime, engine.partition.has_changed()) == (400, True)


def test_an_event_to_one_model_version_writes_no_other():
    engine = Engine()
    engine.send([{"model_version": number, "score": 0.5, "outcome": 1} for number in range(20)])
    engine.rest().restart()
    engine.send([{"model_version": 7, "score": 0.5, "outcome": 0}])
    assert [key for key in engine.save() if key.startswith("version")] == ["version\tdefault\t7"]
    engine.command("delete", model_version="3")
    assert engine.save()["version\tdefault\t3"] is None
    engine.restart()
    assert (len(engine.model().model_versions), engine.report(version="7")["n"]) == (19, 2)
    engine.command("delete")
    engine.save()
    assert list(engine.stored) == ["partition"]
