"""Real forecasts, against values from scikit-learn, SciPy, model-diagnostics and the literature."""

import json

import numpy as np
import pytest

from calib_core import fit, report
from tests.core.data import read

BINARY = [
    "nba_538.csv",
    "mlb_538.csv.gz",
    "niamey_precip.csv",
    "tampere_pop.csv",
    "help_hosmer_lemeshow.csv",
    "cifar10_resnet110_toplabel.csv",
    "elec2_hgb.csv.gz",
    "bank_marketing_hgb.csv.gz",
]
MANY_CLASSES = ["soccer_538_3class.csv.gz", "cifar10_vgg.csv.gz"]


@pytest.fixture(scope="module")
def expected(shared_data):
    return json.loads((shared_data / "expected.json").read_text())


def under_reference_names(result):
    return result | {
        "n_certain_and_wrong": result["certain_and_wrong"],
        "roc_auc": result["auc"],
        "ece_10": result["ece"],
        "mce_10": result["mce"],
        "bin_counts_10": [each["n"] for each in result["bins"]],
        "binned_reliability_10": result["reliability"],
        "binned_resolution_10": result["resolution"],
        "corp_mcb": result["corp"]["miscalibration"],
        "corp_dsc": result["corp"]["discrimination"],
        "corp_unc": result["corp"]["uncertainty"],
        "platt_on_logit": {
            "slope": result["calibration_slope"],
            "intercept": result["calibration_intercept"],
        },
    }


def assert_matches(result, reference):
    ours = under_reference_names(result)
    for name, value in reference.items():
        if name == "with_numpy_linspace_edges":
            assert result["mce"] != pytest.approx(value["mce_10"], abs=1e-3)
        else:
            assert ours[name] == pytest.approx(value, abs=1e-6 if name == "platt_on_logit" else 1e-9), name


def test_every_file_is_covered(expected):
    assert set(expected) == {"_meta", *BINARY, *MANY_CLASSES}


@pytest.mark.parametrize("name", BINARY)
def test_binary_reports(shared_data, expected, name):
    table, scores, outcomes = read(shared_data / name)
    reference = expected[name]
    column = reference.get("segment_column")
    result = report(outcomes, scores=scores, segments=table[column].to_numpy() if column else None)
    assert_matches(result, reference["overall"])
    assert result.get("segments", {}).keys() == reference.get("segments", {}).keys()
    for segment, values in reference.get("segments", {}).items():
        assert_matches(result["segments"][segment], values)
    fifths = np.array_split(np.arange(len(scores)), 5)
    for rows, values in zip(fifths, reference.get("by_fifth", []), strict=False):
        assert_matches(report(outcomes[rows], scores=scores[rows]), values)
    if line := reference["overall"].get("platt_on_logit"):
        platt = fit("platt", outcomes, scores=scores, smoothing=False)
        assert (platt.a, platt.b) == pytest.approx((line["slope"], line["intercept"]), abs=1e-6)


@pytest.mark.parametrize("name", MANY_CLASSES)
def test_many_classes(shared_data, expected, name):
    _, scores, outcomes = read(shared_data / name)
    reference = expected[name]["overall"]
    raw = report(outcomes, scores=scores, bins=15)
    temperature = fit("temperature", outcomes, scores=scores)
    served = report(outcomes, scores=temperature.apply(scores), bins=15)
    exact = {
        "n": raw["n"],
        "classes": len(raw["classes"]),
        "n_true_class_probability_zero": raw["certain_and_wrong"],
        "accuracy": raw["accuracy"],
        "brier_summed": raw["brier"],
        "log_loss": raw["log_loss"],
        "top_label_ece_15": raw["ece"],
        "top_label_mce_15": raw["mce"],
        "max_row_sum_error": np.abs(scores.sum(axis=1) - 1).max(),
    }
    fitted = {
        "temperature": temperature.temperature,
        "log_loss_at_temperature": served["log_loss"],
        "top_label_ece_15_at_temperature": served["ece"],
    }
    assert {*exact, *fitted} == set(reference)
    assert exact == pytest.approx({key: reference[key] for key in exact}, abs=1e-9)
    assert fitted == pytest.approx({key: reference[key] for key in fitted}, abs=1e-6)


def published_figures(scores, outcomes):
    ten, fifteen, distinct = (report(outcomes, scores=scores, bins=bins) for bins in (10, 15, 100))
    return under_reference_names(ten) | {
        "accuracy": ten["base_rate"],
        "brier_skill_score": ten["brier_skill"],
        "ece_15": fifteen["ece"],
        "mce_15": fifteen["mce"],
        "murphy_reliability_11_distinct_values": distinct["reliability"],
        "murphy_resolution_11_distinct_values": distinct["resolution"],
        "hosmer_lemeshow_chi2 (deciles, linear quantiles, right-closed)": ten["hosmer_lemeshow"]["statistic"],
        "p_value (8 df)": ten["hosmer_lemeshow"]["p_value_in_sample"],
    }


def test_published_figures(shared_data, expected):
    checked = 0
    for name in BINARY:
        for figure in expected[name].get("published", []):
            table, scores, outcomes = read(shared_data / name)
            if figure["segment"]:
                rows = (table[expected[name]["segment_column"]] == figure["segment"]).to_numpy()
                scores, outcomes = scores[rows], outcomes[rows]
            ours = published_figures(scores, outcomes)[figure["metric"]]
            assert ours == pytest.approx(figure["published"], abs=figure["tolerance"]), figure
            assert ours == pytest.approx(figure["computed"], abs=1e-9), figure
            checked += 1
    assert checked == 31
