"""Reports from a live window's cells, against exact reports of the same rows."""

import hashlib

import numpy as np
import pytest

from calib_core import binned_report, report, report_from_cells
from calib_core.cells import COARSE_EDGES, EDGES, bin_starts, fixed_edges
from calib_core.sums import N_SUMS, binned_measures
from tests.core.accuracy import FILES, SYNTHETIC, exact_and_live
from tests.core.data import binary, cell_sums, class_cell_sums, flat, many_classes, read

STATED_ERROR = {
    "mass_ece": 5e-4,
    "auc": 2.5e-3,
    "corp_miscalibration": 5e-4,
    "log_loss_calibration": 1.2e-3,
    "intercept": 0.02,
    "slope": 0.005,
    "spiegelhalter": 0.03,
}


def test_the_stored_grids_have_not_changed():
    digest = hashlib.sha256(np.concatenate([EDGES, COARSE_EDGES]).astype("<f8").tobytes()).hexdigest()
    assert (len(EDGES), len(COARSE_EDGES), digest[:16]) == (227, 45, "fe34902b70f9a110")
    assert set(COARSE_EDGES) < set(EDGES)


@pytest.mark.parametrize(
    ("edges", "binning", "counts"),
    [
        (EDGES, "width", [1, 2, 3, 4, 5, 10, 15, 20, 25, 50, 100]),
        (EDGES, "logit", [10, 20]),
        (COARSE_EDGES, "width", [10, 15, 20]),
        (COARSE_EDGES, "logit", [10]),
    ],
)
def test_bins_on_the_grid_are_exact(edges, binning, counts):
    scores, outcomes = binary(3000, spread=4, slope=0.6)
    scores[:1000] = scores[:1000].round(2)
    weights = np.random.default_rng(1).lognormal(size=3000)
    sums = cell_sums(scores, outcomes, weights, edges)
    for bins in counts:
        live = flat(report_from_cells(edges, sums, bins=bins, binning=binning)) | {"unlabelled": 0}
        exact = flat(binned_report(outcomes, scores=scores, weights=weights, bins=bins, binning=binning))
        assert {name: live[name] for name in exact} == pytest.approx(exact, abs=1e-9)


def test_other_bins_move_to_the_grid_and_say_where():
    bins = report_from_cells(EDGES, cell_sums(*binary(100)), bins=7)["bins"]
    assert {each["lower"] for each in bins} < set(EDGES)
    assert [each["lower"] for each in bins] == pytest.approx(fixed_edges(7, "width")[:-1], abs=0.005)


def test_one_score_a_cell_gives_the_whole_exact_report():
    scores, outcomes = binary(3000, slope=0.7)
    scores = scores.round(2).clip(0.01, 0.99)
    live = report_from_cells(EDGES, cell_sums(scores, outcomes)) | {"unlabelled": 0}
    assert flat(live) == pytest.approx(flat(report(outcomes, scores=scores)), abs=1e-9)


def test_many_classes_from_cells():
    scores, outcomes = many_classes(2000, 4, scale=0.7)
    top, each = class_cell_sums(scores, outcomes)
    live = flat(report_from_cells(EDGES, top, class_sums=each, bins=15)) | {"unlabelled": 0}
    exact = flat(binned_report(outcomes, scores=scores, bins=15))
    assert {name: live[name] for name in exact} == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("binning", ["width", "mass", "logit"])
def test_an_empty_window(binning):
    top, each = class_cell_sums(np.empty((0, 3)), np.empty(0, int))
    result = report_from_cells(EDGES, top, class_sums=each, binning=binning)
    assert (result["n"], result["brier"], result["classwise_ece"], result["auc"]) == (0, None, None, None)


def test_binned_measures_of_many_windows_at_once():
    samples = [binary(rows, seed=rows) for rows in (0, 1, 50, 400)]
    cells = np.array([cell_sums(*sample) for sample in samples])
    sums = np.add.reduceat(cells, bin_starts(EDGES, cells[0, :, 0], 10, "width"), axis=1)
    together = binned_measures(sums.reshape(2, 2, 10, N_SUMS))
    for index, (scores, outcomes) in enumerate(samples):
        alone = binned_report(outcomes, scores=scores)
        for name, values in together.items():
            right = np.nan if alone[name] is None else alone[name]
            assert values.flat[index] == pytest.approx(right, nan_ok=True), name


def assert_within_stated_error(scores, outcomes):
    exact, live = exact_and_live(scores, outcomes)
    for name, error in STATED_ERROR.items():
        assert live[name] == pytest.approx(exact[name], abs=error), name
    assert live["hosmer_lemeshow"] == pytest.approx(exact["hosmer_lemeshow"], rel=0.015, abs=5)


@pytest.mark.parametrize("name", FILES)
def test_live_error_on_real_scores(shared_data, name):
    assert_within_stated_error(*read(shared_data / name)[1:])


@pytest.mark.parametrize("name", SYNTHETIC)
def test_live_error_on_extreme_scores(name):
    assert_within_stated_error(*binary(200_000, **SYNTHETIC[name]))
