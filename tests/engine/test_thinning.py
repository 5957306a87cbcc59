import numpy as np
import pytest

from calibwatch.engine.join import ledger
from calibwatch.engine.join.layout import FATES
from scenarios import deliveries
from scenarios.engine import DAY, START, Engine, as_fields, traffic

HOUR = 3600


def play(engine, hours, size, *, delays=(2, 6), shift=lambda hour: 0, first=0, each_hour=lambda hour: None):
    """``delays`` has each class's in hours, or None if it is never sent. Returns the outcomes."""
    made = {}
    for hour in range(first, first + hours):
        each_hour(hour)
        ids, scores, _ = made[hour] = hour * 10**6 + np.arange(size), *traffic(hour, size, shift(hour))
        engine.send_columns(at=START + hour * HOUR, id=ids, score=scores)
        for outcome, delay in enumerate(delays):
            if delay is not None and hour - delay in made:
                ids, _, outcomes = made[hour - delay]
                engine.send_columns(id=ids[outcomes == outcome], outcome=outcomes[outcomes == outcome])
    return np.concatenate([made[hour][2] for hour in sorted(made)])


def assert_books_balance(engine):
    counts, model = engine.counts(), engine.model()
    assert sum(counts[fate] for fate in FATES) == counts["received"]
    span = model.ledger.head.state["span"][0]
    rows = model.ledger.columns.rows[span["head"] : span["tail"]]
    rows = rows[rows["flags"] < 128]
    assert counts["pending"] == np.count_nonzero((rows["outcome"] < 0) | (rows["model_version"] == 255))
    assert counts["rejected"] == 0


def assert_sound(engine, tolerance=0.02):
    report = engine.report()
    assert (engine.watch().incidents, engine.watch().current.version) == ([], 0)
    assert report["base_rate"] == pytest.approx(report["mean_score"], abs=tolerance)
    assert_books_balance(engine)


def test_up_to_the_limit_all_is_exact():
    engine = Engine(max_ids=3000)
    play(engine, 3, 1000, delays=(0, 0))
    assert (engine.report()["n"], engine.status()["sample_rate"]) == (3000, 1)
    assert engine.status()["thinned_by"] is None


def test_a_busy_model_is_thinned_and_still_catches_a_drift():
    engine = Engine(max_ids=20_000, horizon="2d")
    play(engine, 100, 3000, shift=lambda hour: 0.6 * (hour >= 60))
    status = engine.status()
    assert (status["sample_rate"], status["thinned_by"]) == (1 / 8, "max_ids")
    assert status["counts"]["remembered"] <= 20_000
    assert 60 * HOUR < engine.watch().incidents[0].at - START < 80 * HOUR
    assert status["calibrator_version"] > 0
    assert_books_balance(engine)


@pytest.mark.parametrize(
    ("delays", "settings"),
    [((2, 6), {}), ((6, 0), {}), ((None, 5), {"missing_means_negative": True})],
)
def test_thinning_keeps_a_sound_model_sound(delays, settings):
    engine = Engine(max_ids=20_000, horizon="1d", **settings)
    play(engine, 60, 3000, delays=delays)
    assert engine.status()["sample_rate"] < 1
    assert engine.status()["judged"] > 10_000
    assert_sound(engine)


def test_windows_weigh_the_thinned_hours_as_much_as_the_others():
    engine = Engine(max_ids=16_000, refit="off")
    outcomes = play(engine, 40, 2000, delays=(0, 0), shift=lambda hour: 2 * (hour >= 8))
    assert engine.report()["base_rate"] == pytest.approx(outcomes.mean(), abs=0.015)


def test_resends_count_once_and_a_restart_or_replay_changes_nothing():
    engine = Engine(max_ids=5000)
    play(engine, 12, 1000, delays=(1, 1), each_hour=lambda hour: engine.restart())
    at_once = Engine(max_ids=5000)
    at_once.read(engine.log)
    at_once.now = engine.now
    assert at_once.status() == engine.status()
    pairs = engine.counts()["pairs"]
    play(engine, 12, 1000, delays=(1, 1))
    assert engine.counts()["pairs"] == pairs
    engine.save()
    assert sum(len(value) for key, value in engine.stored.items() if key.startswith("ids")) < 5000 * 120


def test_the_rate_recovers_a_horizon_after_a_burst():
    engine = Engine(max_ids=8000, horizon="10h", missing_means_negative=True)
    play(engine, 1, 60_000, delays=(None, 0))
    assert engine.status()["sample_rate"] < 0.2
    play(engine, 50, 300, delays=(None, 3), first=1)
    assert (engine.status()["sample_rate"], engine.status()["thinned_by"]) == (1, None)
    assert_sound(engine)


@pytest.mark.parametrize("rates", [(1, 0.1), (0.1, 1), (1, 0.5, 0.1, 0.7)])
@pytest.mark.parametrize("delay", [5, -3])
def test_no_change_of_the_sample_rate_biases_the_rows_in_flight(rates, delay):
    settings = {"horizon": "12h", "missing_means_negative": True}
    engine = Engine(sample_rate=rates[0], **settings)
    for hour in range(50):
        if 0 < hour - 15 < len(rates):
            engine.configure(sample_rate=rates[hour - 15], **settings)
        ids = np.arange(2000) + 10**6 * (hour + 10)
        if hour + delay >= 0:
            engine.send_columns(at=START + hour * HOUR, id=ids, score=traffic(hour + 10, 2000)[0])
        if hour >= delay:
            positive = traffic(hour + 10 - delay, 2000)[1] == 1
            ids = (ids - 10**6 * delay)[positive]
            engine.send_columns(at=START + hour * HOUR, id=ids, outcome=np.ones(len(ids), int))
    assert engine.status()["sample_rate"] == rates[-1]
    assert_sound(engine, 0.012)


def test_lowering_the_sample_rate_keeps_the_outcomes_of_remembered_ids():
    engine = Engine()
    engine.send_columns(id=np.arange(1000), score=np.full(1000, 0.5))
    engine.configure(sample_rate=0.01)
    engine.send_columns(id=np.arange(1000), outcome=np.arange(1000) % 2)
    assert engine.report()["n"] == 1000


@pytest.mark.parametrize("change", ["setting", "thinning"])
def test_pairs_that_come_late_by_their_outcome_keep_their_share(change):
    engine = Engine(max_ids=50_000 if change == "thinning" else 10**6)
    for hour in range(60):
        if hour == 25 and change == "setting":
            engine.configure(sample_rate=0.2)
        parts = []
        for outcome, made in enumerate((hour, hour - 4)):
            if made >= 0:
                scores, outcomes = traffic(made, 2000)
                times = START + (made - 1 + np.arange(2000) / 2000) * HOUR
                columns = np.array([made * 10**6 + np.arange(2000), scores, outcomes, times])
                parts.append(columns[:, outcomes == outcome])
        ids, scores, outcomes, times = np.hstack(parts)
        pairs = {"id": ids.astype(int), "score": scores, "outcome": outcomes.astype(int), "timestamp": times}
        engine.send_columns(at=START + hour * HOUR, **pairs)
    assert engine.status()["sample_rate"] < 1
    assert engine.status()["judged"] > 20_000
    assert not [each for each in engine.watch().incidents if each.at > START + 20 * HOUR]


def test_pairs_without_ids_that_wait_behind_a_prediction_are_thinned_too():
    engine, (scores, outcomes) = Engine(max_ids=1000, maturity="1d"), traffic(0, 20_000)
    engine.send([{"id": 1, "score": 0.5}])
    engine.send_columns(score=scores, outcome=outcomes)
    assert engine.counts()["remembered"] <= 1000
    engine.tick(START + 31 * DAY)
    engine.rest()
    assert engine.status()["judged"] > 300
    assert_sound(engine, 0.05)


def test_the_status_names_the_limit_that_was_hit(monkeypatch):
    monkeypatch.setattr(ledger, "SCORE_BYTES_PER_MODEL", 8 * 3 * 100)
    engine = Engine()
    engine.send([{"id": number, "scores": [0.5, 0.3, 0.2]} for number in range(101)])
    assert engine.status()["thinned_by"] == "scores"


def test_a_command_to_thin_that_is_repeated_thins_once():
    engine = Engine()
    play(engine, 1, 4000)
    for _ in range(2):
        engine.command("thin", rows=4000)
    assert (engine.status()["sample_rate"], engine.status()["thinned_by"]) == (0.5, "id_memory_mb")


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_events_leaves_the_books_and_the_cursors_right(seed):
    random = np.random.default_rng(seed)
    settings = [{}, {"maturity": "3h"}, {"labels_are_unbiased": True}, {"missing_means_negative": True}][seed]
    engine = Engine(max_ids=300, horizon="10h", **settings)
    for hour in range(40):
        events = []
        for number in (random.integers(0, 600, 300) + 100 * hour).tolist():
            scored = {
                "score": random.random(),
                "model_version": "ab"[random.integers(2)],
                "weight": 1 + number % 2,
            }
            scored["segments"], labelled = {"shop": number % 3}, {"outcome": int(random.integers(2))}
            kinds = [scored | {"id": number}, labelled | {"id": number}, scored | labelled | {"id": number}]
            events.append([*kinds, scored | labelled][random.integers(4)])
        engine.send(events, at=START + hour * HOUR)
        if hour % 7 == 0:
            engine.restart()
        assert_books_balance(engine)
    assert engine.status(version="a")["thinned_by"] == "max_ids"
    engine.tick(engine.now + DAY)
    progress = engine.model().ledger.head.progress
    left = [progress["pairing"]["waiting"], progress["cursor"]["unsettled"], progress["windows"]["withheld"]]
    assert (np.count_nonzero(left), engine.counts()["remembered"]) == (0, 0)
    assert engine.report(version="a")["brier"] == pytest.approx(1 / 3, abs=0.06)


@pytest.mark.parametrize("shift", [0, 0.7])
def test_pairs_without_ids_that_wait_for_a_slower_outcome_are_thinned(shift):
    made = deliveries.pairs(0, size=150_000, days=6, shift=shift)
    del made["id"]
    engine, again = Engine(max_ids=3000), Engine(max_ids=3000)
    for at, columns in deliveries.stream_join(made, "negatives 4 hours later", 0):
        engine.send_columns(at=at, **as_fields(columns))
        assert engine.model().rows_held() < 3000 * 1.5
    assert (engine.status()["thinned_by"], engine.model().id_bytes() > 0) == ("max_ids", True)
    assert (len(engine.watch().incidents), engine.watch().current.version > 0) == (bool(shift), bool(shift))
    report = engine.report()
    assert report["base_rate"] == pytest.approx(made["outcome"].mean(), abs=0.015)
    again.read(engine.log)
    assert (again.watch().versions, again.watch().status()) == (
        engine.watch().versions,
        engine.watch().status(),
    )
    assert again.counts() == engine.counts()
