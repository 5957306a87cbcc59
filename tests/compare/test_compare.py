"""Two versions on shared ids: the statistic, the engine's pairing, the API and the command."""

import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import brier_score_loss, log_loss

from calib_core.comparison import compare
from calibwatch.views.comparison import comparison_view
from scenarios.engine import DAY, START, Engine
from tests.files.conftest import run

__all__ = ["run"]


def rollout(rows=8000):
    """The new version is the noisier, and scores only the easier half."""
    draw = np.random.default_rng(0)
    truth = draw.normal(-1, 2, rows)
    outcomes = (draw.random(rows) < expit(truth)).astype(int)
    return expit(truth), expit(truth + draw.normal(0, 1, rows)), outcomes, np.flatnonzero(abs(truth) > 1.5)


def test_the_interval_is_never_narrower_than_a_paired_t_test_s():
    old, new, outcomes, _ = rollout()
    gaps = (new - outcomes) ** 2 - (old - outcomes) ** 2
    low, high = stats.ttest_1samp(gaps, 0).confidence_interval(0.99)
    brier = compare(outcomes, old, new)["difference"]["brier"]
    assert brier["estimate"] == pytest.approx((low + high) / 2)
    assert 0.999 <= (brier["high"] - brier["low"]) / (high - low) < 2


def test_clusters_name_no_winner_between_equals():
    draw, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        truth = draw.normal(0, 1, 4000)
        a, b = (expit(truth + draw.normal(0, 0.7, 20).repeat(200)) for _ in "ab")
        verdicts.append(compare((draw.random(4000) < expit(truth)).astype(int), a, b)["better"])
    assert verdicts.count(None) >= 97


def test_no_winner_before_a_rare_event_has_shown():
    assert compare(np.zeros(500, int), np.full(500, 0.003), np.full(500, 0.001))["better"] is None


def test_the_service_and_files_see_through_easier_rows(service, run, tmp_path):
    old, new, outcomes, easy = rollout()
    live, ids = service('refit = "off"'), np.arange(len(old))
    live.send_columns(model="m", model_version="old", id=ids, score=old)
    live.send_columns(model="m", model_version="new", id=easy, score=new[easy])
    live.send_columns(model="m", id=ids, outcome=outcomes)
    alone = [live.get("/v1/models/m/report", model_version=each)["log_loss"] for each in ("old", "new")]
    assert alone[1] < alone[0]

    lines = [f"{at},old,{old[at]},{outcomes[at]}" for at in ids] + [f"{at},new,{new[at]}," for at in easy]
    (tmp_path / "log.csv").write_text("\n".join(["id,model_version,score,outcome", *lines]))
    for source in (["--url", live.url], ["--file", tmp_path / "log.csv"]):
        answer = json.loads(run("compare", "m", "old", "new", "--json", *source).out)
        assert (answer["n"], answer["better"]) == (len(easy), "a")
        assert answer["a"]["raw"]["log_loss"] == pytest.approx(log_loss(outcomes[easy], old[easy]))
        assert answer["b"]["raw"]["brier"] == pytest.approx(brier_score_loss(outcomes[easy], new[easy]))
        assert run("compare", "m", "new", "old", *source).out.startswith("Version old is better")
        for wrong in ("old", "absent"):
            assert run("compare", "m", "old", wrong, *source).code != 0


def compared(engine):
    return comparison_view("default", engine.model(), ("a", "b"), engine.policies.default)


def test_what_was_served_decides_and_unshared_ids_tell_nothing():
    engine, (scores, _, outcomes, _) = Engine(refit="off"), rollout()
    engine.command("register", model_version="b", calibrator={"method": "platt", "params": {"a": 1, "b": 2}})
    for version, first in (("a", 0), ("b", 10_000)):
        engine.send_columns(model_version=version, id=first + np.arange(8000), score=scores, outcome=outcomes)
    assert (compared(engine)["n"], compared(engine)["better"]) == (0, None)
    engine.send_columns(model_version="b", id=np.arange(8000), score=scores)
    answer = compared(engine)
    assert (answer["better"], answer["difference"]["raw"]["log_loss"]["estimate"]) == ("a", 0)


def test_each_version_has_its_own_last_prediction():
    engine = Engine()
    engine.send([{"model_version": each, "id": 1, "score": 0.5} for each in "ab"])
    engine.send([{"model_version": "a", "id": 2, "score": 0.5}], START + DAY)
    engine.restart()
    days = [engine.status(version=each)["last_prediction_at"][:10] for each in "ab"]
    assert days == ["2023-11-16", "2023-11-15"]


def test_positives_that_come_first_do_not_favour_the_higher_scores():
    engine, draw = Engine(missing_means_negative=True, horizon="20d", refit="off"), np.random.default_rng(0)
    truth = draw.normal(-3, 1, (45, 300))
    ids, is_positive = np.arange(truth.size).reshape(truth.shape), draw.random(truth.shape) < expit(truth)
    reported_on = np.arange(45)[:, None] + draw.integers(1, 6, truth.shape)
    for day in range(45):
        for version, shift in (("a", 0), ("b", 1)):
            engine.send_columns(
                START + day * DAY, model_version=version, id=ids[day], logit=truth[day] + shift
            )
        if len(due := ids[is_positive & (reported_on == day)]):
            engine.send_columns(id=due, outcome=np.ones(len(due), int))
        if day == 4:
            assert compared(engine)["better"] is None
    assert compared(engine)["better"] == "a"
