"""The library as it is used beside data frames and scikit-learn."""

import json
import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator, check_sample_weight_equivalence_on_dense_data

import calib_core
from calib_core.sklearn import CalibratedClassifier

DRAW = np.random.default_rng(0)
LOGITS = DRAW.normal(0, 2, 500)
SCORES, OUTCOMES = expit(LOGITS), (DRAW.random(500) < expit(LOGITS / 2 + 0.6)).astype(int)
TWO = {"scores": np.column_stack([1 - SCORES, SCORES]), "logits": np.column_stack([-LOGITS, LOGITS]) / 2}


@pytest.mark.parametrize("kind", TWO)
def test_two_columns_are_a_binary_model(kind):
    one, two = {kind: SCORES if kind == "scores" else LOGITS}, {kind: TWO[kind]}
    assert calib_core.report(OUTCOMES, **two) == calib_core.report(OUTCOMES, **one)
    for method in ("auto", "platt", "ensemble:isotonic"):
        assert calib_core.fit(method, OUTCOMES, **two) == calib_core.fit(method, OUTCOMES, **one)
    for method in ("platt", "vector", "one_vs_rest:beta"):
        fitted = calib_core.fit(method, OUTCOMES, **two)
        apply = fitted.apply if kind == "scores" else fitted.apply_logits
        assert apply(two[kind]) == pytest.approx(np.column_stack([1 - apply(one[kind]), apply(one[kind])]))


def test_a_data_frame_whose_names_contradict_its_order_is_refused():
    frame = pl.DataFrame({"p_yes": SCORES, "p_no": 1 - SCORES})
    with pytest.raises(ValueError, match=r"select them as \['p_no', 'p_yes'\]"):
        calib_core.fit("platt", OUTCOMES, scores=frame)
    brier = pytest.approx(brier_score_loss(OUTCOMES, SCORES))
    assert calib_core.report(OUTCOMES, scores=frame["p_no", "p_yes"])["brier"] == brier
    words = np.array(["no", "yes"])[OUTCOMES]
    assert calib_core.report(words, scores=frame, classes=["yes", "no"])["brier"] == brier


def test_one_hot_outcomes_are_class_indexes():
    scores = [[0.7, 0.2, 0.1], [0.1, 0.1, 0.8], [0.3, 0.3, 0.4]]
    hot = calib_core.report([[1, 0, 0], [0, 0, 1], [0, 0, 0]], scores=scores)
    assert hot == calib_core.report([0, 2, None], scores=scores)
    for row in ([1, 1, 0], [0.5, 0.5, 0]):
        with pytest.raises(ValueError, match=r"one-hot .* row 1"):
            calib_core.report([[1, 0, 0], row, [0, 0, 1]], scores=scores)


@pytest.mark.parametrize("miss", [(1.0, 0), (0.0, 1)])
def test_a_certain_miss_is_counted_apart_from_the_slope(miss):
    rows = [(0.2, 1)] * 10 + [(0.2, 0)] * 40 + [(0.8, 1)] * 40 + [(0.8, 0)] * 10 + [miss]
    scores, outcomes = zip(*rows, strict=True)
    report = calib_core.report(outcomes, scores=scores)
    assert (report["calibration_slope"], report["certain_and_wrong"]) == (pytest.approx(1), 1)


@pytest.mark.parametrize("table", [dict, pl.DataFrame])
def test_each_column_of_segments_splits_the_rows(table):
    columns = {"land": np.array(["KR", "DE"] * 250), "new": np.arange(500) < 100}
    segments = calib_core.report(OUTCOMES, scores=SCORES, segments=table(columns))["segments"]
    assert list(segments) == ["land:DE", "land:KR", "new:False", "new:True"]
    assert segments["land:KR"]["brier"] == pytest.approx(brier_score_loss(OUTCOMES[::2], SCORES[::2]))
    assert segments["new:True"]["brier"] == pytest.approx(brier_score_loss(OUTCOMES[:100], SCORES[:100]))


def test_segments_that_look_alike_are_named():
    with pytest.warns(UserWarning, match="'Korea' and 'KOREA' and '\uff2borea'"):
        calib_core.report([0, 1, 1], scores=[0.1, 0.2, 0.3], segments=["Korea", "KOREA", "\uff2borea"])


def test_a_report_draws_itself_and_is_still_a_dict():
    report = calib_core.report(OUTCOMES, scores=SCORES, segments=["<b>x", "y"] * 250)
    assert json.loads(json.dumps(report)) == report == pickle.loads(pickle.dumps(report))
    html = report._repr_html_()
    assert html.count('class="mark"') == 10
    assert "&lt;b&gt;x" in html
    assert "& {\n  color-scheme" in html
    others = [
        report["segments"]["y"],
        calib_core.binned_report([0], scores=[[0.7, 0.2, 0.1]]),
        calib_core.report([None], scores=[0.5]),
    ]
    assert all("Reliability diagram" in each._repr_html_() for each in others)


@pytest.mark.filterwarnings("ignore")
def test_the_estimator_passes_scikit_learns_checks():
    results = check_estimator(CalibratedClassifier(GaussianNB(), cv=2))
    assert sum(each["status"] == "passed" for each in results) > 40


@pytest.mark.parametrize("method", ["auto", "one_vs_rest:isotonic"])
def test_a_weight_is_a_number_of_repeats(method):
    exact = LinearSVC(dual=False, tol=1e-12)
    check_sample_weight_equivalence_on_dense_data("svm", CalibratedClassifier(exact, method=method))


@pytest.mark.parametrize("scale", [10, 10**9])
def test_a_table_of_counts_is_calibrated_as_its_rows_would_be(scale):
    x, y = [[-1], [-1], [1], [1]], [0, 1, 0, 1]
    trained = LogisticRegression().fit([[-1], [1]], [0, 1])
    calibrated = CalibratedClassifier(trained).fit(x, y, sample_weight=scale * np.array([95, 5, 40, 60]))
    assert calibrated.predict_proba([[-1], [1]])[:, 1] == pytest.approx([0.05, 0.6], abs=0.003)


def test_a_classifier_that_takes_no_weights_still_gets_a_weighted_map():
    x, y = make_classification(300, random_state=0)
    calibrated = CalibratedClassifier(KNeighborsClassifier(30), method="platt").fit(x, y)
    with pytest.warns(UserWarning, match="only the map is weighted"):
        weighted = clone(calibrated).fit(x, y, sample_weight=1 - 0.9 * y)
    assert weighted.calibrator_.b - calibrated.calibrator_.b == pytest.approx(np.log(0.1), abs=0.5)


@pytest.mark.parametrize(("kind", "classes"), [(GaussianNB, 2), (GaussianNB, 3), (RidgeClassifier, 2)])
def test_a_fitted_classifier_is_calibrated_and_not_trained_again(kind, classes):
    x, y = make_classification(3000, n_informative=3, n_redundant=12, n_classes=classes, random_state=0)
    y = np.array(["a", "b", "c"])[y]
    trained = kind().fit(x[:1000], y[:1000])
    before = pickle.dumps(trained)
    calibrated = clone(CalibratedClassifier(trained)).fit(x[1000:2000], y[1000:2000])
    assert pickle.dumps(trained) == before
    served, sent = calibrated.predict_proba(x[2000:]), calib_core.from_dict(calibrated.calibrator_.to_dict())
    if kind is GaussianNB:
        raw = trained.predict_proba(x[2000:])
        assert served == pytest.approx(sent.apply(raw))
    else:
        raw = expit(trained.decision_function(x[2000:]))
        assert served[:, 1] == pytest.approx(sent.apply(raw))
    assert log_loss(y[2000:], served) < 0.98 * log_loss(y[2000:], raw)


def test_an_unfitted_classifier_gets_its_map_from_held_out_rows():
    x, y = make_classification(300, 100, random_state=0)
    calibrated = CalibratedClassifier(LogisticRegression(C=100), method="temperature").fit(x, y)
    assert calibrated.estimator_.score(x, y) == 1
    assert calibrated.calibrator_.temperature > 2


def test_the_library_alone_loads_neither_scikit_learn_nor_the_service():
    code = "import sys, calib_core; sys.exit(bool({'sklearn', 'calibwatch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
