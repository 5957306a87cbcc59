import itertools

import numpy as np
import pytest

from scenarios.engine import DAY, START, Engine, traffic
from scenarios.late_labels import PATTERNS, late_events, play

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
    incident = watch.incidents[0]
    assert [each.kind for each in watch.incidents] in (
        ["drift"],
        ["early_warning"],
        ["early_warning", "drift"],
    )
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
    assert (bool(watch.incidents), watch.current.version > 0) == (bool(shift), bool(shift))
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
    engine.rest()
    assert (engine.status()["state"], engine.status()["judged"]) == ("valid", 10_000)


def test_labels_of_one_class_are_not_judged():
    engine = Engine()
    engine.send_columns(id=np.arange(5000), score=traffic(0, 5000)[0], outcome=np.zeros(5000, int))
    assert (engine.status()["waiting_for"], engine.status()["alarm"]) == ("one_class", False)


@pytest.mark.parametrize("days", [3, 400])
def test_a_backfill_is_counted_but_does_not_change_todays_map(days):
    engine = Engine()
    for seed, shift, time in ((0, 0, START), (1, 1.5, START - days * DAY)):
        scores, outcomes = traffic(seed, 5000, shift)
        engine.send_columns(score=scores, outcome=outcomes, timestamp=np.full(5000, time))
    assert (engine.report()["n"], engine.watch().current.version) == (10_000, 0)
    assert engine.counts()["backfilled"] > 4950
    assert engine.status()["waiting_for"] == "backfill"


@pytest.mark.parametrize("days", [20, 400])
def test_a_backfill_mixed_with_a_young_models_traffic_does_not_change_its_map(days):
    engine, is_old = Engine(), (np.arange(10_000) > 100) & (np.arange(10_000) % 3 > 0)
    scores, outcomes = traffic(0, 10_000, shift=1.0 * is_old)
    engine.send_columns(score=scores, outcome=outcomes, timestamp=START - days * DAY * is_old)
    assert_untouched(engine)


@pytest.mark.parametrize(("shift", "prompt_share"), [(0, 0), (0, 0.5), (0.8, 0.5), (-0.8, 0.5)])
def test_joined_positives_that_come_days_after_their_dates_are_not_dropped(shift, prompt_share):
    engine, days = Engine(), np.arange(60_000) // 1000
    scores, outcomes = traffic(0, 60_000, shift=shift * (days > 20), mean=-3)
    is_slow = (outcomes == 1) & (np.random.default_rng(1).random(60_000) >= prompt_share)
    for day in range(3, 60):
        for rows in ((days == day) & ~is_slow, (days == day - 3) & is_slow):
            times = START + np.flatnonzero(rows) * DAY / 1000
            engine.send_columns(
                START + (day + 1) * DAY, score=scores[rows], outcome=outcomes[rows], timestamp=times
            )
    assert len(engine.watch().incidents) == bool(shift)
    served = engine.watch().current.calibrator.apply_logits([-2.0])[0]
    assert np.log(served / (1 - served)) == pytest.approx(-2 + shift, abs=0.2)


@pytest.mark.parametrize("unbiased", [False, True])
def test_an_operators_map_is_not_overruled_by_predictions_from_before_it(unbiased):
    engine, (scores, outcomes) = Engine(labels_are_unbiased=unbiased), traffic(0, 20_000)
    engine.send_columns(id=np.arange(20_000), score=scores)
    engine.command("register", calibrator={"method": "platt", "params": {"a": 1, "b": 0.7}})
    engine.restart()
    engine.send_columns(id=np.arange(20_000), outcome=outcomes)
    assert (engine.watch().incidents, engine.watch().current.version) == ([], 1)
    assert engine.status()["waiting_for"] == "overtaken"
    engine.send_columns(score=scores, outcome=outcomes)
    assert engine.watch().versions[2].source == "rollback"


def test_registering_much_the_same_map_hides_no_drift():
    engine, (scores, outcomes) = Engine(), traffic(0, 20_000, shift=0.7)
    engine.send_columns(id=np.arange(20_000), score=scores)
    engine.command("register", calibrator={"method": "platt", "params": {"a": 1, "b": 0.03}})
    engine.send_columns(id=np.arange(20_000), outcome=outcomes)
    assert len(engine.watch().incidents) == 1


def test_predictions_from_before_an_operators_map_can_end_the_alarm_that_it_mends():
    engine, (scores, outcomes) = Engine(refit="off"), traffic(0, 20_000, shift=0.7)
    engine.send_columns(id=np.arange(20_000), score=scores)
    engine.send_columns(id=np.arange(5000), outcome=outcomes[:5000])
    assert engine.status()["alarm"]
    engine.command("register", calibrator={"method": "platt", "params": {"a": 1, "b": 0.7}})
    engine.send_columns(id=np.arange(5000, 20_000), outcome=outcomes[5000:])
    assert not engine.status()["alarm"]


def test_each_model_version_needs_labels_of_two_classes():
    engine, (scores, outcomes) = Engine(), traffic(0, 2000)
    engine.send_columns(model_version="a", score=scores, outcome=outcomes)
    engine.send_columns(model_version="b", score=scores, outcome=np.ones(2000, int))
    assert [engine.status(version=each)["waiting_for"] for each in "ab"] == [None, "one_class"]


def test_labels_are_stalled_only_after_a_silence_far_longer_than_usual():
    engine = Engine()
    for day in range(4):
        engine.send([{"id": day - 1, "outcome": 1}] * (day > 0), at=START + day * DAY)
        engine.send([{"id": day, "score": 0.5}], at=START + day * DAY + 60)
    model = engine.model()
    stalled = [model.labels(model.model_versions[""], START + days * DAY).is_stalled for days in (4, 5, 7)]
    assert stalled == [False, False, True]
    engine.now = START + 7 * DAY
    assert (engine.status()["state"], engine.status()["waiting_for"]) == ("waiting", "labels_stalled")


def assert_untouched(engine):
    assert (engine.watch().incidents, engine.watch().current.version) == ([], 0)


def clicks(engine, minutes, feed_is_up=lambda minute: True):
    """Impressions each minute, and the clicks of the minute before."""
    for minute in minutes:
        ids = np.arange(300) + 300 * minute
        engine.send_columns(at=START + 60 * minute, id=ids, score=traffic(minute + 1, 300)[0])
        if feed_is_up(minute) and minute:
            clicked = (ids - 300)[traffic(minute, 300)[1] == 1]
            engine.send_columns(id=clicked, outcome=np.ones(len(clicked), int))


def test_downtime_does_not_turn_queued_clicks_into_zeros():
    engine = Engine(downtime_after_seconds=90, missing_means_negative=True, horizon="30m")
    clicks(engine, range(60))
    engine.restart()
    engine.tick(START + 3 * 3600)
    assert engine.counts()["pairs"] < 60 * 300 * 0.7
    clicked = np.arange(59 * 300, 60 * 300)[traffic(60, 300)[1] == 1]
    engine.send_columns(id=clicked, outcome=np.ones(len(clicked), int))
    for minute in range(32):
        engine.tick(START + 3 * 3600 + 60 * minute)
    assert (engine.counts()["pairs"], engine.counts()["pending"]) == (60 * 300, 0)
    assert engine.report()["base_rate"] == np.mean([traffic(minute + 1, 300)[1] for minute in range(60)])
    assert_untouched(engine)


@pytest.mark.parametrize(
    "outage", [range(60, 100), range(60, 70), range(45), {*range(20, 60), *range(100, 140)}]
)
def test_clicks_lost_in_an_outage_of_their_feed_are_not_taken_for_drift(outage):
    engine = Engine(missing_means_negative=True, horizon="30m")
    clicks(engine, range(200), lambda minute: minute not in outage)
    assert_untouched(engine)
    assert engine.status()["state"] == "valid"


def test_pairs_that_come_early_by_their_outcome_wait_their_turn_even_without_ids():
    engine = Engine()
    for day in range(30):
        (scores, outcomes), ids = traffic(day, 1000), np.arange(1000) + 1000 * day
        early = (outcomes == 0) & (ids % 2 == 0)
        predictions = [{"id": i, "score": score} for i, score in zip(ids, scores, strict=True)]
        engine.send(
            [p | {"id": None, "outcome": 0} if now else p for p, now in zip(predictions, early, strict=True)],
            at=START + day * DAY,
        )
        if day >= 7:
            engine.send_columns(id=ids - 7000, outcome=traffic(day - 7, 1000)[1])
        engine.restart()
    assert_untouched(engine)
    assert engine.rest().status()["judged"] > 22_000


def test_a_backfill_of_corrections_teaches_their_real_delay():
    events = late_events("0 now, 1 after a fixed week", seed=2)
    engine, past = Engine(), events["timestamp"] < START + 20 * DAY
    engine.send_columns(at=START + 20 * DAY, **{name: column[past] for name, column in events.items()})
    assert_untouched(play(engine, {name: column[~past] for name, column in events.items()}))
    assert engine.status()["judged"] > 40_000


def test_a_busy_model_remembers_corrections_between_their_batches():
    engine = Engine()
    for day in range(30):
        (scores, outcomes), ids = traffic(day, 20_000), np.arange(20_000) + 20_000 * day
        engine.send_columns(at=START + day * DAY, id=ids, score=scores, outcome=outcomes * (ids % 30 > 0))
        if day == 14:
            truth = np.concatenate([traffic(each, 20_000)[1] for each in range(15)])
            engine.send_columns(id=np.arange(0, 300_000, 30), outcome=truth[::30])
            judged = engine.rest().status()["judged"]
    assert (engine.status()["waiting_for"], engine.status()["judged"]) == ("labels_maturing", judged)


@pytest.mark.parametrize("order", [1, -1])
def test_a_weight_may_come_with_the_outcome(order):
    engine = Engine()
    halves = [[{"id": 1, "score": 0.5}, {"id": 2, "score": 0.5}], [{"id": 1, "outcome": 0, "weight": 4}]]
    for events in [*halves[::order], [{"id": 2, "outcome": 1}]]:
        engine.send(events)
        engine.restart()
    assert engine.report()["base_rate"] == 0.2


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_an_outcomes_weight_reaches_every_version_that_scored_its_id(order):
    engine, versions = Engine(), [{"model_version": name, "score": 0.5} for name in "ab"]
    events = [*(each | {"id": 1} for each in versions), {"id": 1, "outcome": 0, "weight": 9}]
    engine.send([events[place] for place in order] + [each | {"outcome": 1} for each in versions])
    assert [engine.report(version=name)["base_rate"] for name in "ab"] == [0.1, 0.1]


def test_the_expected_brier_score_is_weighted_like_the_real_one():
    engine, (scores, outcomes) = Engine(), traffic(0, 10_000, mean=-3)
    kept = (outcomes == 1) | (np.arange(10_000) % 10 == 0)
    engine.send_columns(score=scores[kept], outcome=outcomes[kept], weight=10 - 9 * outcomes[kept])
    assert engine.report()["expected_brier"] == pytest.approx(engine.report()["brier"], rel=0.1)


def test_an_undated_pair_that_comes_again_does_not_undo_its_dated_correction():
    engine, pair = Engine(), {"id": 1, "score": 0.8, "outcome": 0}
    engine.send([pair, {"id": 1, "outcome": 1, "timestamp": START + 5}, pair], at=START + 9)
    assert (engine.report()["base_rate"], engine.counts()["duplicate"]) == (1, 1)


def test_late_positives_of_one_small_segment_do_not_alarm_there():
    engine = Engine()
    for day in range(12):
        (scores, outcomes), ids = traffic(day, 30_000), np.arange(30_000) + 30_000 * day
        small = ids % 150 == 0
        segments = {"shop": np.where(small, "small", "large")}
        engine.send_columns(at=START + day * DAY, id=ids, score=scores, segments=segments)
        prompt = ~small | (outcomes == 0)
        engine.send_columns(id=ids[prompt], outcome=outcomes[prompt])
    assert_untouched(engine)
    assert engine.status()["judged"] > 300_000
