"""Small inputs of the kinds that calibration tools have got wrong, and textbook values."""

import numpy as np
import pytest
from scipy.special import expit, logit

from calib_core import ReportBuilder, choose, fit, report
from calib_core.calibrators import Isotonic, NoFitError, OneVsRest, Temperature
from calib_core.cells import bin_of, fixed_edges
from tests.core.data import binary, many_classes

S = np.array([-1, -1, -1, -1, 1, 1, 1, 1])
Y = [1, 0, 0, 0, 1, 1, 1, 0]


def near(value):
    return pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("scores", "outcomes", "right"),
    [
        ([0, 0, 0.05, 0.95], [0, 1, 0, 1], {"ece": 0.25, "mce": 0.316667, "brier": 0.25125}),
        ([0.25, 0.3, 0.35], [0, 1, 0], {"ece": 0.2}),
        ([0.8, 0.3, 0.6], [True, False, True], {"brier": 0.096667}),
        ([0.2, 0.7, 0.9], [0, None, 1], {"brier": 0.025, "n": 2, "unlabelled": 1}),
        ([0.2, 0.7, 0.9], [0, np.nan, 1], {"brier": 0.025, "n": 2, "unlabelled": 1}),
        (np.float32([1, 0.5]), [1, 0], {"log_loss": 0.346574}),
        ([0.9, 0.2, 0.6], [1, 0, 0], {"n": 3, "brier": 0.136667}),
        ([0.5] * 10, [1] * 8 + [0] * 2, {"brier": 0.25}),
        ([0.8] * 10, [1] * 8 + [0] * 2, {"brier": 0.16, "ece": 0, "resolution": 0, "brier_skill": 0}),
        ([1.0] * 10, [1] * 8 + [0] * 2, {"brier": 0.2, "certain_and_wrong": 2}),
        ([[0.7, 0.2, 0.1]], [0], {"brier": 0.14}),
    ],
)
def test_small_reports(scores, outcomes, right):
    result = report(outcomes, scores=scores)
    assert {name: result[name] for name in right} == near(right)


@pytest.mark.parametrize("copies", [1, 1000])
@pytest.mark.parametrize("bins", [10, 15, 20, 100])
def test_a_score_on_an_edge_opens_its_bin(bins, copies):
    on_edges = np.repeat([k / bins for k in range(bins + 1)], copies)
    assert bin_of(fixed_edges(bins, "width"), on_edges)[::copies].tolist() == [*range(bins), bins - 1]


def test_named_labels():
    scores, names = [0.8, 0.3, 0.6], ["fraud", "ok", "fraud"]
    assert report(names, scores=scores, classes=["ok", "fraud"])["brier"] == near(0.096667)
    assert report([1, -1, 1], scores=scores, classes=[-1, 1])["brier"] == near(0.096667)
    assert fit("platt", names, scores=scores, classes=["ok", "fraud"]) == fit(
        "platt", [1, 0, 1], scores=scores
    )
    with pytest.raises(ValueError, match=r"declare names as classes=.*row 0 has 'fraud'"):
        report(names, scores=scores)


def test_logits_that_look_like_probabilities():
    builder = ReportBuilder()
    builder.add([0, 1], logits=[0.2, 0.8])
    builder.add([0, 1], logits=[-2, 3])
    assert builder.report()["brier"] == near(0.103723)
    assert report([0, 1, 0, 1], logits=[0.2, 0.8, -2, 3])["brier"] == near(0.103723)


@pytest.mark.parametrize("bad", [np.nan, 1.0001])
def test_one_bad_score_is_named(bad):
    scores, outcomes = binary(10_000)
    scores[7777] = bad
    with pytest.raises(ValueError, match=f"row 7777 has {bad}"):
        report(outcomes, scores=scores)


def test_counts_pass_the_limit_of_float32():
    weights = np.float32([2**24, 1])
    assert report([1, 1], scores=np.float32([0.5, 0.5]), weights=weights)["bins"][5]["weight"] == 16_777_217


def test_perfect_zeros_leave_no_residue():
    result = report([0, 0, 0], scores=[0, 0, 0])
    assert (result["brier"], result["log_loss"], result["ece"]) == (0, 0, 0)


def test_huge_scores():
    assert fit("platt", Y, logits=1e6 * S, smoothing=False).apply_logits([-1e6, 1e6]) == near([0.25, 0.75])
    assert fit("platt", Y, logits=1e6 * S).apply_logits([-1e6, 1e6]) == near([1 / 3, 2 / 3])
    result = report([0, 0], logits=[800, -800])
    assert (result["brier"], result["certain_and_wrong"], result["log_loss"]) == near((0.5, 1, 18.021827))


def test_calibrated_probabilities_are_left_alone():
    scores = np.repeat([0.1, 0.2, 0.5, 0.9], 10)
    outcomes = np.concatenate([np.arange(10) < positives for positives in (1, 2, 5, 9)])
    assert fit("platt", outcomes, scores=scores, smoothing=False).params == near({"a": 1, "b": 0})
    assert fit("beta", outcomes, scores=scores, smoothing=False).params == near({"a": 1, "b": 1, "c": 0})


def test_temperature_does_not_stall():
    assert fit("temperature", Y, logits=4 * S).temperature == near(3.640957)
    assert fit("temperature", Y, logits=np.column_stack([0 * S, 4 * S])).temperature == near(3.640957)


def test_a_fit_that_reverses_the_ranking_says_so():
    assert not fit("platt", Y, logits=-2 * S).keeps_ranking
    for method in ("temperature", "beta"):
        with pytest.raises(NoFitError, match="reverse"):
            fit(method, Y, logits=-2 * S)
    choice = choose(Y * 200, logits=np.tile(-2 * S, 200))
    assert choice.calibrator.method == "identity"
    assert choice.held_out_log_loss["platt"] < choice.held_out_log_loss["identity"]
    assert "reverse" in choice.refused["platt"]


@pytest.mark.parametrize("seed", range(5))
def test_ties_in_isotonic(seed):
    order = np.random.default_rng(seed).permutation(5)
    isotonic = fit("isotonic", np.array([1, 1, 1, 0, 0])[order], scores=np.array([0.2] * 4 + [0.7])[order])
    assert isotonic.apply([0, 0.2, 0.5, 0.7, 1]) == near([0.6] * 5)


def test_isotonic_at_the_margins():
    assert Isotonic([-1, 1], [0.2, 0.7]).apply([0, 0.01, 0.99, 1]).tolist() == [0.2, 0.2, 0.7, 0.7]
    assert Isotonic([0, 4e-310, 1], [0.1, 0.5, 0.9]).apply_logits([2e-310]) == near([0.3])
    served = fit("isotonic", [0, 1, 1], scores=[0, 4e-310, 1]).apply([0, 2e-310, 0.5, 1])
    assert ((served > 0) & (served < 1)).all()


def test_five_terms_where_three_do_not_add_up():
    result = report([0, 1, 0, 1], scores=[0.1, 0.3, 0.6, 0.8], bins=2)
    names = "brier reliability resolution uncertainty within_bin_variance within_bin_covariance".split()  # noqa: SIM905
    assert [result[name] for name in names] == near([0.225, 0.065, 0, 0.25, 0.01, 0.05])


def test_each_segment_has_its_own_value():
    result = report([1, 1, 0, 0], scores=[0.9] * 4, segments=["a", "a", "b", "b"])
    assert {name: each["brier"] for name, each in result["segments"].items()} == near({"a": 0.01, "b": 0.81})
    assert result["brier"] == near(0.41)


def test_one_vs_rest_when_every_map_gives_zero():
    served = OneVsRest([Isotonic([0], [0])] * 4).apply([[0.1, 0.2, 0.3, 0.4]])
    assert served[0] == near([0.25] * 4)


def test_textbook_decomposition():
    scores = np.repeat(np.arange(10) / 10 + 0.05, 100)
    outcomes = np.concatenate([np.arange(100) < count for count in (4, 12, 28, 33, 47, 52, 68, 73, 88, 93)])
    result = report(outcomes, scores=scores)
    right = {"brier": 0.1657, "reliability": 0.00062, "resolution": 0.084916, "uncertainty": 0.249996}
    assert {name: result[name] for name in right} == near(right)


def test_a_shift_changes_calibration_and_not_discrimination():
    scores, outcomes = binary(2000)
    before, after = report(outcomes, scores=scores), report(outcomes, scores=expit(logit(scores) + 1.8))
    assert after["auc"] == near(before["auc"])
    assert after["corp"]["discrimination"] == near(before["corp"]["discrimination"])
    assert after["corp"]["miscalibration"] > 10 * before["corp"]["miscalibration"]


def test_platts_targets_on_separable_data():
    outcomes, logits = [0, 0, 0, 1, 1], [-1, -1, -1, 1, 1]
    assert fit("platt", outcomes, logits=logits).apply_logits([-1, 1]) == near([1 / 5, 3 / 4])
    with pytest.raises(NoFitError, match="separate"):
        fit("platt", outcomes, logits=logits, smoothing=False)


def test_isotonic_looks_perfect_on_its_own_data():
    scores, outcomes = binary(2000, slope=0.5)
    served = fit("isotonic", outcomes, scores=scores, smoothing=False).apply(scores)
    assert report(outcomes, scores=served)["ece"] == near(0)


@pytest.mark.parametrize("temperature", [0.01, 0.5, 3, 1000])
def test_temperature_keeps_the_top_class(temperature):
    scores, _ = many_classes(500, 7)
    assert (Temperature(temperature).apply(scores).argmax(axis=1) == scores.argmax(axis=1)).all()
