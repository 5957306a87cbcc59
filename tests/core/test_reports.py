import doctest
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logit
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from calib_core import ReportBuilder, binned_report, fit, report
from tests.core.data import binary, flat, many_classes
from tests.support.memory import peak_bytes

BINNINGS = ["width", "mass", "logit"]


def five_terms(result):
    within = result["within_bin_variance"] - 2 * result["within_bin_covariance"]
    return result["reliability"] - result["resolution"] + result["uncertainty"] + within


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [2, 12])
def test_binary_measures_match_scikit_learn(weighted, decimals):
    scores, outcomes = binary(70_000, slope=0.8, shift=0.2)
    scores = scores.round(decimals).clip(0.001, 0.999)
    weights = np.random.default_rng(1).lognormal(size=len(scores)) if weighted else None
    result, by = report(outcomes, scores=scores, weights=weights), {"sample_weight": weights}
    pooled = IsotonicRegression().fit(scores, outcomes, **by).predict(scores)
    line = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    line.fit(logit(scores)[:, None], outcomes, **by)
    brier, loss = metrics.brier_score_loss(outcomes, scores, **by), metrics.log_loss(outcomes, scores, **by)
    oracle = {
        "brier": brier,
        "brier_skill": metrics.r2_score(outcomes, scores, **by),
        "log_loss": loss,
        "auc": metrics.roc_auc_score(outcomes, scores, **by),
        "corp.miscalibration": brier - metrics.brier_score_loss(outcomes, pooled, **by),
        "log_loss_refinement": metrics.log_loss(outcomes, pooled, **by),
        "log_loss_calibration": loss - metrics.log_loss(outcomes, pooled, **by),
        "sharpness": float(np.cov(scores, aweights=weights, ddof=0)),
        "calibration_slope": line.coef_[0, 0],
        "calibration_intercept": line.intercept_[0],
    }
    assert {name: flat(result)[name] for name in oracle} == pytest.approx(oracle, abs=1e-9)


def test_equal_mass_bins_match_scikit_learn():
    scores, outcomes = binary(1234)
    rates, means = calibration_curve(outcomes, scores, n_bins=7, strategy="quantile")
    bins = report(outcomes, scores=scores, bins=7, binning="mass")["bins"]
    assert [each["observed_rate"] for each in bins] == pytest.approx(rates)
    assert [each["mean_score"] for each in bins] == pytest.approx(means)


def test_equal_mass_bins_keep_a_large_tie_apart():
    result = report([0] * 100, scores=[0.2] * 5 + [1.0] * 95, binning="mass")
    assert [each["n"] for each in result["bins"]] == [5, 95]


def test_logit_bins_spread_rare_events():
    scores, outcomes = binary(5000, mean=-6, spread=1)
    bins = report(outcomes, scores=scores, binning="logit")["bins"]
    assert logit([each["lower"] for each in bins[1:]]) == pytest.approx(range(-8, 9, 2), abs=1e-6)
    assert sum(each["n"] > 50 for each in bins) == 4


def test_tests_and_intervals_match_their_formulas():
    p, y = binary(800, slope=0.8)
    result = report(y, scores=p)
    z = ((y - p) * (1 - 2 * p)).sum() / np.sqrt(((1 - 2 * p) ** 2 * p * (1 - p)).sum())
    assert result["spiegelhalter"] == pytest.approx({"statistic": z, "p_value": 2 * stats.norm.sf(abs(z))})
    test = result["hosmer_lemeshow"]
    assert [test["p_value"], test["p_value_in_sample"]] == pytest.approx(
        stats.chi2.sf(test["statistic"], [10, 8])
    )
    for each in result["bins"]:
        exact = stats.binomtest(round(each["observed_rate"] * each["n"]), each["n"]).proportion_ci()
        assert each["interval"] == pytest.approx(list(exact))


@pytest.mark.parametrize("binning", BINNINGS)
@pytest.mark.parametrize("classes", [4, 40])
def test_many_classes_are_a_top_label_and_one_report_a_class(binning, classes):
    scores, outcomes = many_classes(3000, classes, scale=0.7)
    options = {"weights": np.random.default_rng(1).lognormal(size=3000), "binning": binning}
    result = report(outcomes, scores=scores, **options)
    top = report(scores.argmax(axis=1) == outcomes, scores=scores.max(axis=1), **options)
    each = [binned_report(outcomes == k, scores=scores[:, k], **options) for k in range(classes)]
    for name in ("ece", "mce", "auc", "ece_noise_floor", "calibration_slope"):
        assert result[name] == pytest.approx(top[name])
    for ours, alone in zip(result["classes"], each, strict=True):
        assert flat(ours["bins"]) == pytest.approx(flat(alone["bins"]))
    assert result["classwise_ece"] == pytest.approx(np.mean([one["ece"] for one in each]))
    assert result["classwise_mce"] == pytest.approx(max(one["mce"] for one in each))
    by = {"sample_weight": options["weights"]}
    assert result["brier"] == pytest.approx(metrics.brier_score_loss(outcomes, scores, **by))
    assert result["log_loss"] == pytest.approx(metrics.log_loss(outcomes, scores, **by))
    assert result["brier"] == pytest.approx(five_terms(result), abs=1e-14)
    assert flat(report(outcomes, logits=np.log(scores) + 7, **options)) == pytest.approx(flat(result))


@pytest.mark.parametrize("binning", BINNINGS)
@pytest.mark.parametrize("classes", [1, 5])
def test_chunks_give_the_report_of_the_whole(binning, classes):
    scores, outcomes = binary(900) if classes == 1 else many_classes(900, classes)
    segments, weights = np.arange(900) // 250, np.where(np.arange(900) < 300, 1, np.arange(900) % 7)
    builder, buffer = ReportBuilder(binning=binning), np.empty_like(scores[:300])
    for start in (0, 300, 600):
        rows = slice(start, start + 300)
        buffer[:] = scores[rows]
        builder.add(
            outcomes[rows], scores=buffer, weights=weights[rows] if start else None, segments=segments[rows]
        )
        builder.report()
    whole = report(outcomes, scores=scores, weights=weights, segments=segments, binning=binning)
    assert flat(builder.report()) == pytest.approx(flat(whole))


def test_a_refused_chunk_changes_nothing():
    builder = ReportBuilder(max_segments=2)
    builder.add([0, 1], scores=[0.2, 0.7], segments=["a", "b"])
    before = builder.report()
    with pytest.raises(ValueError, match="at least 3 segments, and the limit is 2"):
        builder.add([0, 1], scores=[0.2, 0.7], segments=["a", "c"])
    with pytest.raises(ValueError, match="logits, but the earlier ones had"):
        builder.add([0], logits=[0.2])
    assert builder.report() == before


def test_rows_without_a_segment_count_overall():
    result = report([0, 1, 1, 1], scores=[0.5] * 4, segments=["a", None, np.nan, 7])
    assert (result["n"], {k: v["n"] for k, v in result["segments"].items()}) == (4, {"7": 1, "a": 1})


@pytest.mark.parametrize("unit", [1e-30, 3.0, 1e30])
def test_the_size_of_weights_does_not_matter(unit):
    scores, outcomes = binary(500)
    plain, scaled = (flat(report(outcomes, scores=scores, weights=w)) for w in (None, np.full(500, unit)))
    names = [name for name in plain if not name.endswith("weight")]
    assert [scaled[name] for name in names] == pytest.approx([plain[name] for name in names])


def test_what_is_undefined_is_none():
    empty = report([], scores=[], segments=[])
    assert {name for name, value in flat(empty).items() if value is not None and "bins" not in name} == {
        "n", "effective_n", "certain_and_wrong", "unlabelled", "binning",
    }  # fmt: skip
    assert empty.keys() == report([0, 1], scores=[0.1, 0.4], segments=[1, 1]).keys()
    one_class = report([1, 1], scores=[0.6, 0.9])
    assert [one_class[name] for name in ("auc", "brier_skill", "calibration_slope")] == [None] * 3
    assert report([0, 0, 1, 1], scores=[0.1, 0.2, 0.2, 0.9])["calibration_slope"] is None


AWKWARD = st.sampled_from([0, 1, 0.5, 0.3, 5e-324, 1e-17, 1 - 1e-16]) | st.floats(0, 1)
WEIGHTS = st.sampled_from([0, 1, 1, 10, 1e-50, 1e50]) | st.floats(0, 100)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(AWKWARD, st.floats(allow_nan=False), st.booleans(), WEIGHTS), min_size=1, max_size=25),
    st.sampled_from(BINNINGS),
    st.integers(1, 12),
    st.sampled_from(["scores", "logits", "classes"]),
    st.booleans(),
)
def test_any_input_gives_valid_json_whose_terms_add_up(rows, binning, bins, kind, weighted):
    scores, logits, outcomes, weights = map(np.array, zip(*rows, strict=True))
    given = {
        "scores": {"scores": scores},
        "logits": {"logits": logits},
        "classes": {"logits": np.column_stack([logits, scores, -logits])},
    }[kind]
    result = report(outcomes, **given, weights=weights if weighted else None, bins=bins, binning=binning)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert sum(each["n"] for each in result["bins"]) == result["n"]
    if result["n"]:
        assert result["brier"] == pytest.approx(five_terms(result), abs=1e-14)
        assert 0 <= result["ece_debiased"] <= result["ece"] <= result["mce"] + 1e-14
        assert 0 <= result["mce_lower_bound"] <= result["mce"] + 1e-14


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scores": None}, "exactly one of scores="),
        ({"logits": [0, 1]}, "exactly one of scores="),
        ({"scores": [0.1]}, "outcomes must have one value for each of the 1 rows"),
        ({"scores": ["a", "b"]}, "scores must be an array of numbers"),
        ({"scores": [[0.1], [0.2]]}, r"shape \(n,\), or \(n, K\)"),
        ({"scores": [[0.5, 0.5], [0.5, 0.48]]}, "sum to 1 within 0.01, but row 1 has 0.98"),
        ({"scores": None, "logits": [0, np.nan]}, "logits must be numbers, but row 1"),
        ({"outcomes": [0, 2]}, "from 0 to 1.*row 1 has 2"),
        ({"outcomes": [-1, 1]}, "row 0 has -1"),
        ({"outcomes": [0.5, 1]}, "row 0 has 0.5"),
        ({"outcomes": [{}, 1]}, "outcomes must be"),
        ({"outcomes": ["a", "c"], "classes": ["a", "b"]}, "among the declared classes, but row 1 has 'c'"),
        ({"classes": ["a", "a"]}, "2 different names"),
        ({"weights": [1, -1]}, "weights must be from 0"),
        ({"weights": [np.inf, 1]}, "weights must be from 0"),
        ({"segments": ["a"]}, "segments must have one value"),
        ({"bins": 0}, "bins must be a whole number from 1 to 1000"),
        ({"binning": "quantile"}, "one of width, mass, logit"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        report(**{"outcomes": [0, 1], "scores": [0.1, 0.9]} | arguments)


def test_a_thousand_classes_in_bounded_memory():
    scores, outcomes = many_classes(500, 1000)
    builder = ReportBuilder()

    def feed():
        for _ in range(30):
            builder.add(outcomes, scores=scores)

    assert peak_bytes(feed) < 4 * scores.nbytes
    assert (builder.report()["n"], len(builder.report()["classes"])) == (15_000, 1000)


def test_a_binary_report_needs_under_fifty_bytes_a_row():
    scores, outcomes = binary(1_000_000)
    assert peak_bytes(lambda: report(outcomes, scores=scores)) < 50 * len(scores)


def test_importing_the_library_is_light():
    code = "import sys, calib_core; print({'numba', 'river', 'calibwatch', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("function", [report, fit])
def test_the_docstrings_examples_run(function):
    failed, attempted = doctest.testmod(sys.modules[function.__module__])
    assert (failed, attempted) == (0, 1)


def test_the_manuals_examples_run():
    manual = Path(__file__).resolve().parents[2] / "docs" / "library.md"
    examples = doctest.DocTestParser().get_doctest(
        manual.read_text().replace("```", ""), {}, "manual", None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert (failed, attempted > 10) == (0, True)
