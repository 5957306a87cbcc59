from datetime import datetime

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import binned_statistic
from sklearn.metrics import brier_score_loss, log_loss

import calib_core
from scenarios.engine import DAY, START, Engine, traffic

PLATT = {"method": "platt", "params": {"a": 0.7, "b": 0.3}}
EXACT = ("n", "base_rate", "mean_score", "brier", "log_loss", "ece", "mce", "reliability", "resolution")
EXACT += ("uncertainty", "within_bin_variance", "within_bin_covariance")


def plain_figures(scores, outcomes, weights):
    edges = np.arange(11) / 10
    mass, gap = (
        binned_statistic(scores, v, "sum", edges)[0] for v in (weights, weights * (outcomes - scores))
    )
    return {
        "n": len(scores),
        "brier": brier_score_loss(outcomes, scores, sample_weight=weights),
        "log_loss": log_loss(outcomes, scores, sample_weight=weights, labels=[0, 1]),
        "ece": np.abs(gap).sum() / weights.sum(),
        "mce": np.abs(gap[mass > 0] / mass[mass > 0]).max(),
    }


def assert_close(report, expected, names=None):
    names = names or expected
    assert {name: report[name] for name in names} == pytest.approx({n: expected[n] for n in names}, abs=1e-9)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("seed", range(3))
def test_every_window_matches_a_batch_computation_over_its_stated_bounds(seed):
    random, size = np.random.default_rng(seed), 24_000
    engine = Engine(refit="off")
    engine.command("register", calibrator=PLATT)
    scores, outcomes = traffic(seed, size)
    scores[::7], weights = scores[::7].round(1).clip(0.1, 0.9), random.choice([1, 0.3, 12.5], size)
    received = START + np.sort(50 * DAY * (1 - random.random(size) ** 4))
    times = (received - random.exponential(1800, size)).round(3)
    countries = random.choice(["KR", "DE"], size)
    for rows in np.array_split(np.arange(size), 150):
        columns = {"score": scores[rows], "outcome": outcomes[rows], "weight": weights[rows]}
        segments = {"country": countries[rows]}
        engine.send_columns(at=received[rows[-1]], timestamp=times[rows], segments=segments, **columns)
        if random.random() < 0.05:
            engine.restart()

    served = expit(0.7 * logit(scores) + 0.3)
    for window, span in {"1h": 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "all": None}.items():
        bounds = engine.report(window)["window"]
        inside = (times >= seconds(bounds["from"])) & (times <= seconds(bounds["to"]))
        if span:
            assert span * 11 / 12 <= seconds(bounds["to"]) - seconds(bounds["from"]) <= span + 0.001
        for view, values in (("raw", scores), ("served", served)):
            for segment, rows in ((None, inside), ("country:KR", inside & (countries == "KR"))):
                expected = plain_figures(values[rows], outcomes[rows], weights[rows])
                assert_close(engine.report(window, view, segment), expected)
    last = engine.report("last_10000")
    assert 9500 < last["n"] <= 10_000
    assert_close(last, plain_figures(*(column[-last["n"] :] for column in (scores, outcomes, weights))))


@pytest.mark.parametrize("classes", [3, 10])
def test_k_classes_match_the_exact_report(classes):
    random, engine = np.random.default_rng(1), Engine(bins=15, refit="off")
    logits, outcomes = random.normal(0, 2, (3000, classes)), random.integers(classes, size=3000)
    engine.send_columns(id=np.arange(1500), logits=logits[:1500])
    engine.send_columns(id=np.arange(1500, 3000), scores=softmax(logits[1500:], axis=1))
    engine.restart()
    engine.send_columns(id=np.arange(3000), outcome=outcomes)
    expected = calib_core.report(outcomes, logits=logits, bins=15)
    assert_close(engine.report(), expected, (*EXACT, "classwise_ece", "accuracy"))
    assert engine.report()["log_loss"] == pytest.approx(log_loss(outcomes, softmax(logits, axis=1)))


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (
            {"score": [0, 0, 0.05, 0.95], "outcome": [0, 1, 0, 1]},
            {"ece": 0.25, "mce": 0.316667, "brier": 0.25125},
        ),
        ({"score": [0.25, 0.3, 0.35], "outcome": [0, 1, 0]}, {"ece": 0.2}),
        ({"score": [0.8, 0.3, 0.6], "outcome": [True, False, True]}, {"brier": 0.096667}),
        ({"id": [1, 2, 3], "score": [0.2, 0.7, 0.9], "outcome": [0, None, 1]}, {"brier": 0.025, "n": 2}),
        ({"logit": [0.2, 0.8, -2, 3], "outcome": [0, 1, 0, 1]}, {"brier": 0.103723}),
        ({"score": [1, 0.5], "outcome": [1, 0]}, {"log_loss": 0.346574}),
        ({"logit": [800, -800], "outcome": [0, 0]}, {"brier": 0.5}),
        ({"score": [0.9, 0.2, 0.6], "outcome": [1, 0, 0], "timestamp": [START] * 3}, {"brier": 0.136667}),
        ({"scores": [[0.7, 0.2, 0.1]], "outcome": [0]}, {"brier": 0.14}),
    ],
)
@pytest.mark.parametrize("step", [1, 2, 4])
def test_small_cases_however_they_are_batched(events, expected, step):
    engine = Engine()
    for start in range(0, len(events["outcome"]), step):
        assert not engine.send_columns(
            **{name: column[start : start + step] for name, column in events.items()}
        )
    for view in ("raw", "served"):
        report = engine.report(view=view)
        assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_what_leaves_a_window_leaves_no_residue():
    engine = Engine(windows=["last_3"])
    for score in (0.9, 1e-9, 0.3, 0, 0, 0):
        engine.send([{"score": score, "outcome": 0}])
    assert (engine.report("last_3")["n"], engine.report("last_3")["brier"]) == (3, 0)


def test_a_quiet_window_empties_by_the_clock_and_an_old_timestamp_does_not_move_it():
    engine = Engine()
    engine.send([{"score": 0.5, "outcome": 1}, {"score": 0.5, "outcome": 1, "timestamp": 0}])
    assert engine.report("1h")["n"] == 1
    engine.now += 3601
    assert (engine.report("1h")["n"], engine.report("1h")["brier"], engine.report()["n"]) == (0, None, 2)


def test_served_uses_the_version_of_the_time_and_an_unknown_one_counts_raw_alone():
    engine = Engine()
    engine.send([{"id": "before", "score": 0.5}])
    engine.command("register", calibrator={"method": "platt", "params": {"a": 1, "b": float(logit(0.9))}})
    claims = {"after": None, "cached": 0, "unknown": 9}
    engine.send([{"id": name, "score": 0.5, "calibrator_version": claim} for name, claim in claims.items()])
    engine.send([{"id": name, "outcome": 1} for name in ("before", *claims)])
    served = engine.report(view="served")
    assert (served["n"], served["mean_score"]) == (3, pytest.approx((0.5 + 0.9 + 0.5) / 3))
    assert (engine.report()["n"], engine.counts()["unknown_versions"]) == (4, 1)


def test_changing_bins_and_windows_keeps_history():
    engine, (scores, outcomes) = Engine(refit="off"), traffic(0, 6000)
    for day, rows in enumerate(np.array_split(np.arange(6000), 60)):
        engine.send_columns(at=START + day * DAY / 3, id=rows, score=scores[rows], outcome=outcomes[rows])
        if day == 30:
            engine.restart()
            engine.configure(bins=15, windows=["10m", "90d", "last_100"], refit="off")
    outcomes[::50] ^= 1
    engine.send_columns(id=np.arange(0, 6000, 50), outcome=outcomes[::50])
    for window in ("90d", "all"):
        assert_close(engine.report(window), calib_core.report(outcomes, scores=scores, bins=15), EXACT)
    assert_close(
        engine.report("last_100"), calib_core.report(outcomes[-100:], scores=scores[-100:], bins=15), EXACT
    )


def test_segments_past_the_cap_still_count_overall():
    engine = Engine(max_segments=2)
    engine.send([{"score": 0.1 * k, "outcome": 0, "segments": {"user": k}} for k in range(1, 5)])
    assert engine.report(segment="user:2")["brier"] == pytest.approx(0.04)
    assert (engine.report()["n"], engine.status()["segments"]) == (4, ["user:1", "user:2"])
    assert engine.status()["segments_overflowed"]


def test_the_memory_budget_coarsens_buckets_and_keeps_totals():
    engine, (scores, outcomes) = Engine(window_memory_mb=0.4, refit="off"), traffic(0, 20_000)
    for hour, rows in enumerate(np.array_split(np.arange(20_000), 100)):
        engine.send_columns(at=START + hour * 3600, score=scores[rows], outcome=outcomes[rows])
    engine.save()
    assert engine.model().model_versions[""].windows.nbytes() <= 0.4 * 2**20
    assert_close(engine.report(), plain_figures(scores, outcomes, np.ones(20_000)))
    assert engine.report("1h")["n"] == 400


def test_stored_state_levels_off_over_ten_times_the_longest_window():
    engine, sizes = Engine(horizon="1d", windows=["1h", "1d", "last_1000"]), []
    for step in range(240):
        scores, outcomes = traffic(step, 500)
        engine.send_columns(
            at=START + step * 3600, id=np.arange(500) + 500 * step, score=scores, outcome=outcomes
        )
        engine.save()
        sizes.append(sum(len(value) for key, value in engine.stored.items() if not key.startswith("day")))
    assert max(sizes[160:]) < 1.1 * max(sizes[40:80])
    assert len(engine.model().ledger.columns.rows) < 1.2 * 27 * 500


def test_time_windows_fill_after_a_spell_with_none():
    engine = Engine(windows=["all"])
    engine.send([{"score": 0.5, "outcome": 1}])
    engine.configure()
    engine.send([{"score": 0.5, "outcome": 1}], at=START + DAY)
    assert (engine.report("1h")["n"], engine.report()["n"]) == (1, 2)
