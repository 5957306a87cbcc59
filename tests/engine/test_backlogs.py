"""A backlog that comes in parts, each in order of time, as a topic's partitions bring it."""

import numpy as np
import pytest

from calib_core.scores import to_logits
from scenarios import deliveries
from scenarios.engine import DAY, START, Engine, traffic

READINGS = {
    "in turn": {"shares": [1, 1, 1, 1], "rows": 50_000},
    "in turn, in small requests": {"shares": [1, 1, 1], "rows": 1000},
    "at random, uneven": {"shares": [8, 3, 1], "rows": 2000, "seed": 1},
}


def without(pairs, *names):
    return {name: column for name, column in pairs.items() if name not in names}


def caught_up(pairs, reading, joined, engine=None):
    engine = engine or Engine()
    engine.play(deliveries.backlog(pairs if joined else without(pairs, "outcome"), **READINGS[reading]))
    for places in [] if joined else np.array_split(np.arange(len(pairs["id"])), 3):
        engine.send_columns(engine.now + DAY, id=pairs["id"][places], outcome=pairs["outcome"][places])
    return engine.rest()


@pytest.mark.parametrize("joined", [True, False])
@pytest.mark.parametrize("reading", READINGS)
def test_every_pair_of_a_sound_model_is_judged(reading, joined):
    engine = caught_up(deliveries.pairs(1, size=9000, days=6), reading, joined)
    assert (engine.status()["judged"], engine.counts()["backfilled"]) == (9000, 0)
    assert (engine.status()["state"], engine.watch().incidents) == ("valid", [])


@pytest.mark.parametrize("joined", [True, False])
@pytest.mark.parametrize("reading", READINGS)
def test_a_drift_within_it_is_one_incident_and_ends_with_the_right_map(reading, joined):
    engine = caught_up(deliveries.pairs(2, size=60_000, days=6, shift=0.8), reading, joined)
    assert len(engine.watch().incidents) == 1
    shifts = [to_logits(each.calibrator.apply([0.3]))[0] - to_logits(0.3) for each in engine.watch().versions]
    assert min(shifts[1:]) > 0.3
    assert shifts[-1] == pytest.approx(0.8, abs=0.15)
    assert engine.status()["judged"] > 39_000


def test_after_an_outage_too():
    engine, (scores, outcomes) = Engine(), traffic(0, 1000)
    engine.send_columns(score=scores, outcome=outcomes, timestamp=START + np.arange(-1000, 0))
    assert (
        caught_up(deliveries.pairs(1, size=9000, days=6), "in turn", True, engine).status()["judged"]
        == 10_000
    )


def test_a_part_that_comes_hours_later_is_a_backfill():
    first, (at, second) = deliveries.backlog(deliveries.pairs(1, size=9000, days=6), [1, 1], rows=9000)
    assert Engine().play([first, (at + 7200, second)]).counts()["backfilled"] > 3000


def test_labels_of_both_classes_that_wait_their_turn_do_not_suggest_that_missing_means_negative():
    pairs = deliveries.pairs(1, size=9000, days=3)
    engine = Engine().play(deliveries.backlog(without(pairs, "outcome"), **READINGS["in turn"]))
    engine.send_columns(id=pairs["id"][2999::-1], outcome=pairs["outcome"][2999::-1])
    status = engine.status()
    assert (status["waiting_for"], status["setting"]) == ("labels_pending", "labels_are_unbiased")
    assert "missing_means_negative" not in status["reason"]


def test_a_stream_joins_later_parts_are_not_judged_ahead_of_their_slow_outcome():
    pairs = deliveries.pairs(2, size=60_000, days=15)
    ((_, emitted),) = deliveries.stream_join(pairs, "positives 3 days later", 1, step_seconds=1000 * DAY)
    watch = Engine().play(deliveries.backlog(emitted, [1, 1, 1, 1], rows=3000)).watch()
    assert (watch.incidents, watch.current.version) == ([], 0)
