"""A few certain misses leave a fit alone; an over-confident model's, and a forest's, do not."""

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

import calib_core

SCORES, OUTCOMES = [0.2] * 50 + [0.8] * 50, [1] * 10 + [0] * 40 + [1] * 40 + [0] * 10


@pytest.mark.parametrize("method", ["platt", "temperature", "beta", "ensemble", "auto"])
@pytest.mark.parametrize(
    ("copies", "extra"),
    [
        (1, [(1.0, 0)]),
        (1, [(0.0, 1), (1.0, 0)]),
        (1, [(0.999999, 0)]),
        (1, [(1.0, 0)] + [(1.0, 1)] * 30),
        (10, [(1.0, 0)] * 10),
    ],
)
def test_stray_misses_do_not_flatten_a_map(method, copies, extra):
    scores, outcomes = zip(*extra, strict=True)
    outcomes, scores = [*OUTCOMES * copies, *outcomes], [*SCORES * copies, *scores]
    fitted = calib_core.fit(method, outcomes, scores=scores, smoothing=len(extra) < 30)
    assert fitted.apply([0.2, 0.8]) == pytest.approx([0.2, 0.8], abs=0.02)


@pytest.mark.parametrize("method", ["temperature", "vector", "matrix", "one_vs_rest"])
def test_nor_one_of_k_classes(method):
    draw = np.random.default_rng(0)
    scores = softmax(draw.normal(0, 1.5, (200, 3)), axis=1)
    outcomes = draw.multinomial(1, scores).argmax(axis=1)
    fitted = calib_core.fit(method, [*outcomes, 1], scores=[*scores, [1, 0, 0]])
    assert fitted.apply(scores) == pytest.approx(
        calib_core.fit(method, outcomes, scores=scores).apply(scores)
    )


@pytest.mark.parametrize("model", ["over-confident", "forest"])
def test_misses_that_are_the_rule_stay_in(model):
    draw = np.random.default_rng(1)
    truth = draw.normal(0, 2, 2000)
    outcomes = draw.random(2000) < expit(truth)
    logits = (
        12 * truth if model == "over-confident" else np.where(abs(truth) > 2.5, 36 * np.sign(truth), truth)
    )
    oracle = LogisticRegression(C=1e12, tol=1e-10).fit(logits[:, None], outcomes)
    fitted = calib_core.fit("platt", outcomes, logits=logits, smoothing=False)
    assert fitted.a == pytest.approx(oracle.coef_[0, 0], rel=1e-4)


@pytest.mark.parametrize(
    "extra", [[(30, 0)], [(20.7, 0)], [(-12, 1)], [(30, 0), (-800, 1), (-15, 1)], [(30, 0)] + [(30, 1)] * 30]
)
@pytest.mark.parametrize("weight", [None, 0.3])
def test_stray_misses_are_counted_apart_from_a_reports_slope(extra, weight):
    logits, outcomes = zip(*extra, strict=True)
    logits, outcomes = np.append(logit(SCORES), logits), [*OUTCOMES, *outcomes]
    weights = weight and np.full(len(logits), weight)
    for given in ({"logits": logits}, {"scores": expit(logits)}):
        report = calib_core.report(outcomes, weights=weights, **given)
        assert (report["calibration_slope"], report["calibration_intercept"]) == pytest.approx(
            (1, 0), abs=1e-6
        )
        misses = sum((value > 0) != outcome for value, outcome in extra)
        assert report["stray_misses"] + report["certain_and_wrong"] == misses


@pytest.mark.parametrize("rows", [100, 300, 5000])
def test_an_overconfident_models_misses_stay_in_its_slope(rows):
    random = np.random.default_rng(rows)
    truth = random.normal(0, 2, rows).clip(-5, 5)
    outcomes = random.random(rows) < expit(truth)
    report = calib_core.report(outcomes, logits=6 * truth)
    oracle = LogisticRegression(C=1e12, tol=1e-9).fit(6 * truth[:, None], outcomes).coef_[0, 0]
    assert (report["calibration_slope"], report["stray_misses"]) == (pytest.approx(oracle, rel=1e-4), 0)


def test_misses_that_recur_stay_in_the_slope():
    report = calib_core.report(OUTCOMES * 10 + [0] * 10, scores=SCORES * 10 + [1 - 1e-9] * 10)
    assert (report["calibration_slope"] < 0.8, report["stray_misses"]) == (True, 0)
