import numpy as np
import pytest

from calibwatch.views.status import labels_stalled
from tests.support.engine import DAY, START, Engine, traffic
from tests.support.late_labels import PATTERNS, late_events, play

CHANGE = START + 30 * DAY
LABELS_ALLOW_A_REFIT = [name for name in PATTERNS if "ever" not in name and "third" not in name]


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("mean", [-1, -4])
def test_no_pattern_of_late_labels_alarms_or_promotes_on_a_sound_model(pattern, mean):
    watch = play(Engine(), late_events(pattern, seed=3, mean=mean)).watch()
    assert (watch.incidents, watch.current.version) == ([], 0)


@pytest.mark.parametrize("pattern", LABELS_ALLOW_A_REFIT)
def test_a_real_drift_is_caught_dated_and_mended(pattern):
    watch = play(Engine(), late_events(pattern, seed=4, shift=0.7)).watch()
    (incident,) = watch.incidents
    assert incident.at > CHANGE
    assert incident.changed_at == pytest.approx(CHANGE, abs=3 * DAY)
    assert watch.current.calibrator.apply([0.5])[0] == pytest.approx(1 / (1 + np.exp(-0.7)), abs=0.04)


def test_with_only_positives_too_many_of_them_alarm_and_nothing_is_promoted():
    engine = play(Engine(), late_events("only positives ever", seed=5, shift=0.7))
    assert engine.watch().incidents[0].at > CHANGE
    assert engine.watch().current.version == 0
    assert engine.status()["waiting_for"] == "labels_missing"
    assert "missing_means_negative" in engine.status()["setting"]


@pytest.mark.parametrize("shift", [0, -0.7])
def test_missing_means_negative_judges_at_the_horizon(shift):
    engine = Engine(missing_means_negative=True, horizon="10d")
    watch = play(engine, late_events("only positives ever", seed=6, shift=shift)).watch()
    assert (len(watch.incidents), watch.current.version > 0) == (bool(shift), bool(shift))
    assert engine.status()["judged"] > 50_000


def test_unbiased_labels_are_judged_without_waiting():
    scores, outcomes = traffic(0, 30_000, shift=0.7)
    engines = Engine(), Engine(labels_are_unbiased=True)
    for engine in engines:
        engine.send_columns(id=np.arange(30_000), score=scores)
        engine.send_columns(id=np.arange(30_000)[::-5], outcome=outcomes[::-5])
    waiting, trusting = (engine.status() for engine in engines)
    assert (waiting["state"], waiting["waiting_for"], waiting["provisional"]) == (
        "waiting",
        "labels_pending",
        True,
    )
    assert (waiting["label_coverage"], waiting["calibrator_version"]) == (0.2, 0)
    assert (trusting["judged"], trusting["calibrator_version"] > 0) == (6000, True)


def test_maturity_holds_labels_that_are_right_only_in_part_at_first():
    engine, (scores, outcomes) = Engine(maturity="7d"), traffic(0, 10_000)
    ids = np.arange(10_000)
    engine.send_columns(id=ids, score=scores, outcome=outcomes * (ids % 2))
    assert (engine.status()["waiting_for"], engine.status()["judged"]) == ("labels_maturing", 0)
    engine.send_columns(at=START + 2 * DAY, id=ids, outcome=outcomes)
    engine.tick(START + 7 * DAY + 1)
    assert (engine.status()["state"], engine.status()["judged"]) == ("valid", 10_000)


def test_labels_of_one_class_are_not_judged():
    engine = Engine()
    engine.send_columns(id=np.arange(5000), score=traffic(0, 5000)[0], outcome=np.zeros(5000, int))
    assert (engine.status()["waiting_for"], engine.status()["alarm"]) == ("one_class", False)


def test_a_backfill_from_long_ago_is_counted_but_does_not_change_todays_map():
    engine = Engine()
    for seed, shift, time in ((0, 0, START), (1, 1.5, START - 400 * DAY)):
        scores, outcomes = traffic(seed, 5000, shift)
        engine.send_columns(score=scores, outcome=outcomes, timestamp=np.full(5000, time))
    assert (engine.report()["n"], engine.status()["judged"], engine.watch().current.version) == (
        10_000,
        5000,
        0,
    )


def test_labels_are_stalled_only_after_a_silence_far_longer_than_usual():
    engine = Engine()
    for day in range(4):
        engine.send([{"id": day - 1, "outcome": 1}] * (day > 0), at=START + day * DAY)
        engine.send([{"id": day, "score": 0.5}], at=START + day * DAY + 60)
    model = engine.model()
    stalled = [labels_stalled(model, model.ledger.head.lines[0], START + days * DAY) for days in (4, 5, 7)]
    assert stalled == [False, False, True]
