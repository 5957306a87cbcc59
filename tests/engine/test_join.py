from collections import Counter

import numpy as np
import pytest

from calibwatch.engine.join.layout import FATES
from scenarios.engine import DAY, START, Engine


def fates(engine):
    counts = engine.counts()
    assert sum(counts[fate] for fate in FATES) == counts["received"]
    return {fate: counts[fate] for fate in FATES if counts[fate]}


@pytest.mark.parametrize("order", [1, -1])
def test_halves_join_in_either_order_days_apart(order):
    engine = Engine()
    first, second = [{"id": 7, "score": 0.8}, {"id": "7", "outcome": 1}][::order]
    engine.send([first])
    assert fates(engine) == {"pending": 1}
    engine.restart()
    engine.send([second], at=START + 9 * DAY)
    assert fates(engine) == {"counted": 2}
    assert engine.report("1h")["brier"] == pytest.approx(0.04)


def test_a_resend_counts_once():
    engine = Engine()
    events = [{"id": "a", "score": 0.8}, {"id": "a", "outcome": 1}, {"id": "b", "score": 0.3, "outcome": 0}]
    engine.send(events * 3)
    assert fates(engine) == {"counted": 3, "duplicate": 6}
    assert engine.report()["n"] == 2


def test_a_correction_changes_the_bucket_that_holds_its_pair():
    engine = Engine()
    engine.send([{"id": "a", "score": 0.8, "outcome": 0}])
    engine.send([{"id": "b", "score": 0.5, "outcome": 0}, {"id": "a", "outcome": 1}], at=START + 3 * DAY)
    assert (engine.report("24h")["n"], engine.report("24h")["brier"]) == (1, 0.25)
    for window in ("7d", "last_10000", "all"):
        assert (engine.report(window)["n"], engine.report(window)["brier"]) == (2, pytest.approx(0.145))
    assert engine.counts()["corrections"] == 1


def test_a_resent_older_outcome_does_not_undo_a_correction():
    engine = Engine()
    first, corrected = ({"id": "a", "outcome": y, "timestamp": START - 10 + y} for y in (0, 1))
    engine.send([{"id": "a", "score": 0.8}, first, corrected, first])
    assert engine.report()["base_rate"] == 1
    assert fates(engine) == {"counted": 3, "duplicate": 1}


def test_ids_expire_at_the_horizon_from_receipt_and_not_before():
    engine = Engine(horizon="1d")
    engine.send([{"id": "a", "score": 0.8, "timestamp": "1999-01-01T00:00:00Z"}, {"id": "b", "outcome": 1}])
    engine.tick(START + DAY)
    assert fates(engine) == {"pending": 2}
    engine.tick(START + DAY + 1)
    assert fates(engine) == {"expired": 2}
    assert engine.counts()["remembered"] == 0
    engine.send([{"id": "a", "outcome": 1}])
    assert engine.report()["n"] == 0


def test_missing_means_negative_counts_a_zero_at_the_horizon():
    engine = Engine(horizon="1d", missing_means_negative=True)
    engine.send([{"id": "a", "score": 0.1}, {"id": "b", "score": 0.9}, {"id": "b", "outcome": 1}])
    engine.tick(START + DAY + 1)
    assert (engine.report()["n"], engine.report()["brier"]) == (2, pytest.approx(0.01))
    assert fates(engine) == {"counted": 3}


def test_nothing_waits_for_a_prediction_that_expects_no_outcome():
    engine = Engine(horizon="1d", missing_means_negative=True)
    engine.send(
        [{"id": "a", "score": 0.9, "expects_outcome": False}, {"score": 0.9, "expects_outcome": False}]
    )
    engine.send([{"id": "b", "score": 0.5, "outcome": 1}, {"id": "c", "score": 0.5, "outcome": 0}])
    assert engine.status()["judged"] == 2
    engine.tick(START + 2 * DAY)
    assert fates(engine) == {"counted": 2, "unlabelled": 2}


def test_one_outcome_labels_every_model_version_that_scored_the_id():
    engine = Engine()
    engine.send(
        [{"id": 1, "score": 0.9, "model_version": "old"}, {"id": 1, "score": 0.6, "model_version": 2}]
    )
    engine.command(
        "register", model_version="old", calibrator={"method": "platt", "params": {"a": 2, "b": 0}}
    )
    engine.send([{"id": 1, "outcome": 1}, {"id": 1, "score": 0.5, "model_version": "late"}])
    briers = {version: engine.report(version=version)["brier"] for version in ("old", "2", "late")}
    assert briers == pytest.approx({"old": 0.01, "2": 0.16, "late": 0.25})
    assert [engine.watch(version).current.version for version in briers] == [1, 0, 0]


def test_deleting_a_model_version_leaves_the_others_whole():
    engine = Engine()
    engine.send([{"id": 1, "score": 0.9, "model_version": name} for name in "ab"])
    engine.save()
    engine.command("delete", model_version="a")
    engine.restart()
    engine.send([{"id": 2, "score": 0.5, "model_version": "c"}, {"id": 1, "outcome": 1}])
    assert [engine.report(version=version)["n"] for version in "bc"] == [1, 0]
    assert fates(engine) == {"counted": 2, "expired": 1, "pending": 1}


def test_sampling_keeps_or_drops_both_halves():
    engine = Engine(sample_rate=0.25)
    engine.send_columns(id=np.arange(8000), score=np.full(8000, 0.5))
    engine.send_columns(id=np.arange(8000), outcome=np.arange(8000) % 2)
    assert fates(engine).keys() == {"counted", "sampled_out"}
    assert engine.report()["n"] == pytest.approx(2000, abs=150)


def test_an_event_of_another_shape_is_rejected_by_the_engine_too():
    engine = Engine()
    engine.send([{"id": "early", "outcome": 5}])
    engine.send([{"id": "early", "score": 0.5}])
    engine.send([{"scores": [0.5, 0.3, 0.2], "outcome": 0}])
    engine.send([{"id": "early", "outcome": 2}])
    assert fates(engine) == {"pending": 1, "rejected": 3}


class PlainJoin:
    """The rules of the join, written with dictionaries."""

    def __init__(self, horizon):
        self.horizon, self.rows, self.pairs, self.expired = horizon, [], [], 0

    def advance(self, now):
        self.expired += sum(
            now - r["at"] > self.horizon and None in (r["score"], r["outcome"]) for r in self.rows
        )
        self.rows = [row for row in self.rows if now - row["at"] <= self.horizon]

    def take(self, event, now):
        same = [row for row in self.rows if row["id"] == event["id"]]
        for row in same if "outcome" in event else []:
            row["outcome"] = event["outcome"]
        new = {"score": None, "outcome": None, "model_version": None, "at": now} | event
        if not same or ("score" in event and all(r["model_version"] != new["model_version"] for r in same)):
            new["outcome"] = same[0]["outcome"] if same else new["outcome"]
            self.rows = [r for r in self.rows if r["id"] != event["id"] or r["score"] is not None] + [new]
            self.pairs += [new] if "score" in event else []


@pytest.mark.parametrize("seed", range(8))
def test_random_traffic_matches_a_plain_join_through_restarts(seed):
    random, engine, plain = np.random.default_rng(seed), Engine(horizon=40), PlainJoin(40)
    for step in range(120):
        now, events = START + 3 * step, []
        for number in (random.integers(0, 150, random.integers(1, 40)) + 6 * step).tolist():
            prediction = {"score": random.random(), "model_version": str(random.integers(2))}
            prediction |= {"weight": 2.5} if step > 60 and number % 3 == 0 else {}
            outcome = {"outcome": int(random.integers(2))}
            events.append({"id": number} | [prediction, outcome, prediction | outcome][random.integers(3)])
        engine.send(events, at=now)
        plain.advance(now)
        for event in events:
            plain.take(event, now)
        if random.random() < 0.3:
            engine.restart() if random.random() < 0.5 else engine.save()

    found = Counter(fates(engine))
    assert found["expired"] == plain.expired
    assert found["pending"] == sum(None in (row["score"], row["outcome"]) for row in plain.rows)
    for version in "01":
        pairs = [row for row in plain.pairs if row["model_version"] == version and row["outcome"] is not None]
        errors, weights = zip(
            *(((r["score"] - r["outcome"]) ** 2, r.get("weight", 1)) for r in pairs), strict=True
        )
        report = engine.report(version=version)
        assert (report["n"], report["brier"]) == (
            len(pairs),
            pytest.approx(np.average(errors, weights=weights)),
        )


def test_a_dated_resend_does_not_undo_an_undated_correction():
    engine, pair = Engine(), {"id": "a", "score": 0.8, "outcome": 0, "timestamp": START}
    engine.send([pair])
    engine.send([{"id": "a", "outcome": 1}, pair], at=START + DAY)
    assert (engine.report()["base_rate"], fates(engine)) == (1, {"counted": 2, "duplicate": 1})
