import numpy as np
import pytest

from calibwatch.engine.timeline import HEARTBEAT_SECONDS
from scenarios.engine import DAY, START, Engine, traffic

YEAR = 365 * DAY


def live(**settings):
    return Engine(downtime_after_seconds=90, **settings)


def minutes(engine, which, *, ahead=0, shift=0.0, joined=False):
    """Each minute has 300 predictions, and the outcomes of the minute before."""
    for minute in which:
        ids, (scores, outcomes) = minute * 300 + np.arange(300), traffic(minute + 1, 300, shift)
        at = START + 60 * minute + ahead
        if joined:
            engine.send_columns(at=at, id=ids, score=scores, outcome=outcomes)
        else:
            engine.send_columns(at=at, id=ids, score=scores)
            if minute:
                engine.send_columns(id=ids - 300, outcome=traffic(minute, 300, shift)[1])
        engine.tick(at + 30)


@pytest.mark.parametrize("first", ["prediction", "outcome"])
@pytest.mark.parametrize("settings", [{}, {"labels_are_unbiased": True}])
def test_downtime_expires_no_id_that_waits(first, settings):
    engine, halves = live(horizon="2m", **settings), [{"id": 1, "score": 0.5}, {"id": 1, "outcome": 1}]
    engine.send([halves.pop(first == "outcome")])
    assert engine.partition.needs_tick(START + 2)
    engine.restart()
    engine.send(halves, at=START + 300)
    assert (engine.counts()["pairs"], engine.counts()["expired"]) == (1, 0)


def test_ids_of_a_quiet_model_expire_while_the_service_is_up():
    engine = live(horizon="1h")
    engine.send([{"id": 1, "score": 0.5, "outcome": 1}, {"id": 2, "score": 0.5, "outcome": 0}])
    for now in START + np.arange(2, 3700, 20):
        if engine.partition.needs_tick(now):
            engine.tick(now)
    assert engine.counts()["remembered"] == 0
    assert len(engine.log) < 2 * 3700 / HEARTBEAT_SECONDS
    assert not engine.partition.needs_tick(START + DAY)


@pytest.mark.parametrize(
    ("before", "joined", "settings"),
    [(0, False, {}), (10, True, {}), (10, False, {"maturity": "3m", "horizon": "20m"})],
)
def test_a_start_with_the_clock_a_year_ahead_does_no_lasting_damage(before, joined, settings):
    engine, right = live(min_time_between_versions="1m", **settings), live(**settings)
    minutes(engine, range(before), joined=joined)
    engine.restart()
    minutes(engine, range(before, before + 10), ahead=YEAR, joined=joined)
    engine.restart()
    minutes(right, range(before + 10), joined=joined)
    for each in (engine, right):
        each.send([{"id": max(before - 1, 0) * 300, "score": 0.5}], at=START + 60 * (before + 10))
        minutes(each, range(before + 10, before + 75), joined=joined)
        each.restart()
    assert engine.counts() == right.counts() | {"remembered": engine.counts()["remembered"]}
    assert engine.counts()["remembered"] == pytest.approx(right.counts()["remembered"], abs=600)
    assert [engine.report(name)["n"] for name in ("1h", "all")] == [
        right.report(n)["n"] for n in ("1h", "all")
    ]
    assert engine.status()["judged"] == right.status()["judged"]
    assert (engine.status()["state"], engine.watch().incidents) == ("valid", [])

    minutes(engine, range(before + 75, before + 90), shift=1, joined=joined)
    assert engine.watch().current.version > 0
    assert engine.watch().known_until <= engine.now
    at_once = live(min_time_between_versions="1m", **settings)
    at_once.read(engine.log)
    at_once.now = engine.now
    assert at_once.status() == engine.status()


def test_refits_go_on_after_one_made_with_the_clock_ahead():
    engine = live(min_time_between_versions="5m")
    minutes(engine, range(20), joined=True)
    minutes(engine, range(20, 40), ahead=YEAR, shift=1, joined=True)
    assert engine.watch().current.calibrator.apply([0.5])[0] > 0.65
    minutes(engine, range(40, 41), joined=True)
    engine.restart()
    watch = engine.watch()
    refit, incident = watch.versions[1], watch.incidents[0]
    for at in (refit.at, refit.fitted_on["to"], incident.at, watch.decisions[0].at):
        assert 20 * 60 <= at - START < 30 * 60
    minutes(engine, range(41, 90), shift=-1, joined=True)
    assert engine.watch().current.calibrator.apply([0.5])[0] < 0.35


@pytest.mark.parametrize(("age", "behind"), [(8 * DAY, YEAR), (0, START)])
def test_a_start_with_the_clock_behind_takes_nothing_back(age, behind):
    engine = live()
    engine.send([{"id": "old", "score": 0.5, "outcome": 0, "timestamp": START - DAY}], at=START - age)
    minutes(engine, range(30))
    engine.tick(START - behind)
    minutes(engine, range(30, 40))
    assert engine.report("1h")["n"] == 39 * 300


@pytest.mark.parametrize("every", [10, 60])
@pytest.mark.parametrize("model", ["default", "other"])
def test_a_peer_whose_clock_is_ahead_does_not_stop_time(every, model):
    engine = Engine(downtime_after_seconds=5, horizon="2m", missing_means_negative=True)
    for second in range(0, 400, 2):
        ids, (scores, outcomes) = second * 100 + np.arange(20), traffic(second, 20)
        if second % every == 0:
            engine.send([{"model": model, "id": -second - 1, "score": 0.01}], at=START + second + 30)
        engine.send_columns(at=START + second, id=ids, score=scores)
        engine.send_columns(id=ids[outcomes == 1], outcome=outcomes[outcomes == 1])
    assert engine.status()["judged"] >= 10 * (400 - 120 - 70)
