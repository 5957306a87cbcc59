"""The noise figures, against simulations in which the truth is known."""

import numpy as np
import pytest
from scipy import stats

from calib_core import binned_report
from calib_core.noise import expected_gap
from tests.core.accuracy import SCENARIOS, noise_figures, rejection_rates


@pytest.mark.parametrize("name", SCENARIOS)
def test_coverage_and_bias(name):
    figures = noise_figures(400, **SCENARIOS[name])
    assert figures["mce_bound_holds"] >= 0.93
    assert figures["intervals_cover"] >= 0.94
    truth = figures["true_ece"]
    assert abs(figures["ece_debiased"] - truth) < 0.6 * (figures["ece"] - truth) + 0.01 * truth
    if name.startswith("Calibrated"):
        assert figures["ece_noise_floor"] == pytest.approx(figures["ece"], rel=0.06)


@pytest.mark.parametrize(
    "scenario",
    [{"rows": 1000}, {"rows": 1000, "weight_spread": 1}, {"rows": 5000, "mean": -3, "keep_one_in": 10}],
)
def test_the_tests_hold_their_level_and_have_power(scenario):
    assert all(0.015 < rate < 0.1 for rate in rejection_rates(300, **scenario).values())
    assert all(rate > 0.7 for rate in rejection_rates(30, slope=0.6, **scenario).values())


@pytest.mark.parametrize("size", [1, 2, 7, 100, 5000])
@pytest.mark.parametrize("score", [1e-5, 0.03, 0.5, 0.9])
def test_the_noise_floor_is_the_binomials(size, score):
    hits = np.arange(size + 1)
    right = stats.binom.pmf(hits, size, score) @ np.abs(hits / size - score)
    assert expected_gap(np.array([score]), np.array([float(size)])) == pytest.approx([right])


@pytest.mark.parametrize(("hits", "size"), [(1, 5), (3, 3), (5, 20), (40, 100), (900, 1000)])
def test_the_mce_bound_is_close_to_the_exact_one(hits, size):
    bound = binned_report(np.arange(size) < hits, scores=np.full(size, 0.001))["mce_lower_bound"]
    assert bound == pytest.approx(stats.binomtest(hits, size).proportion_ci().low - 0.001, abs=0.003)


def test_a_bin_of_three_proves_nothing():
    result = binned_report([0, 1, 0] + [0, 1] * 500, scores=[0.8] * 3 + [0.5] * 1000)
    assert (result["mce"] > 0.45, result["mce_lower_bound"], result["ece_debiased"]) == (True, 0, 0)
