import csv
import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss
from typer.testing import CliRunner

from calib_core import from_dict
from calibwatch.cli import app
from calibwatch.engine.model_version import ModelVersion
from scenarios.engine import START, traffic
from scenarios.late_labels import late_events


def replay(*arguments):
    result = CliRunner().invoke(app, ["replay", "--json", *map(str, arguments)], catch_exceptions=False)
    return json.loads(result.stdout)["models"], result.stderr


def write(path, **columns):
    pl.DataFrame(columns, nan_to_null=True).write_csv(path)
    return path


@pytest.mark.parametrize(
    "name", ["elec2_hgb.csv.gz", "mlb_538.csv.gz", "bank_marketing_hgb.csv.gz", "nba_538.csv"]
)
def test_raw_figures_match_the_references(shared_data, name):
    expected = json.loads((shared_data / "expected.json").read_text())[name]["overall"]
    raw = replay(shared_data / name)[0]["default"]["raw"]
    names = {
        "ece": "ece_10",
        "mce": "mce_10",
        "reliability": "binned_reliability_10",
        "resolution": "binned_resolution_10",
    }
    for measure in ("n", "base_rate", "mean_score", "brier", "log_loss", *names):
        assert raw[measure] == pytest.approx(expected[names.get(measure, measure)], abs=1e-9)
    assert [each["n"] for each in raw["bins"]] == expected["bin_counts_10"]


def test_elec2_is_mended_and_the_served_file_shows_it(shared_data, tmp_path):
    source = shared_data / "elec2_hgb.csv.gz"
    result = replay(source, "--served-out", tmp_path / "served.csv")[0]["default"]
    assert result["alarms"]
    assert result["served"]["log_loss"] < 0.60
    served, rows = pl.read_csv(tmp_path / "served.csv"), pl.read_csv(source)
    assert (served.columns, served["id"].to_list()) == (["model", "id", "served"], rows["id"].to_list())
    assert log_loss(rows["outcome"], served["served"]) == pytest.approx(result["served"]["log_loss"])
    held = replay(source, "--no-refit")[0]["default"]
    assert (bool(held["alarms"]), held["versions"]) == (True, [])


@pytest.mark.parametrize("name", ["mlb_538.csv.gz", "soccer_538_3class.csv.gz"])
def test_sound_forecasts_raise_no_alarm_and_change_nothing(shared_data, name):
    result = replay(shared_data / name)[0]["default"]
    assert (result["alarms"], result["versions"]) == ([], [])


def test_a_reversed_ranking_asks_for_retraining(shared_data):
    result = replay(shared_data / "bank_marketing_hgb.csv.gz")[0]["default"]
    assert "retrain" in {alarm["kind"] for alarm in result["alarms"]}
    assert all(version["params"].get("a", 1) > 0 for version in result["versions"])


def test_ten_overconfident_classes_get_the_whole_loop(shared_data):
    result = replay(shared_data / "cifar10_vgg.csv.gz")[0]["default"]
    assert result["alarms"]
    assert result["served"]["log_loss"] < 0.22 < result["raw"]["log_loss"]


def test_nothing_served_depends_on_a_later_outcome(tmp_path):
    scores, outcomes = traffic(0, 6000, shift=0.8)
    served = []
    for flipped in (0, 1):
        labels = outcomes ^ (flipped * (np.arange(6000) >= 3000))
        source = write(tmp_path / "in.csv", score=scores, outcome=labels, timestamp=START + np.arange(6000))
        replay(source, "--served-out", tmp_path / "out.csv")
        served.append(pl.read_csv(tmp_path / "out.csv")["served"].to_numpy())
    assert np.array_equal(served[0][:3001], served[1][:3001])
    assert not np.allclose(served[0], served[1])


@pytest.mark.parametrize("pattern", ["negatives first", "0 now, 1 at the chargeback"])
@pytest.mark.parametrize("shift", [0, 0.7])
def test_late_labels_in_separate_files(tmp_path, pattern, shift):
    events = late_events(pattern, seed=8, shift=shift)
    scored = ~np.isnan(events["score"])
    files = [
        write(tmp_path / f"{field}.csv", **{name: events[name][rows] for name in ("id", field, "timestamp")})
        for field, rows in (("outcome", ~scored), ("score", scored))
    ]
    result = replay(*files)[0]["default"]
    assert (bool(result["alarms"]), bool(result["versions"])) == (bool(shift), bool(shift))


def test_one_wild_timestamp_is_reported_and_does_not_move_the_clock(tmp_path):
    times = ["2020-01-01T00:00:00Z", "2220-01-01T00:00:00Z", "2020-01-02T00:00:00Z"]
    source = write(tmp_path / "in.csv", id=[1, 2, 3], score=[0.5] * 3, timestamp=times)
    models, complaints = replay(source)
    assert "line 3" in complaints
    assert models["default"]["status"]["counts"]["pending"] == 2


def test_model_versions_are_kept_apart_and_names_stay_text_in_a_spreadsheet(tmp_path):
    columns = {"model": ["=1+1"] * 2, "model_version": ["a", "b"], "id": ["@x", "-5"]}
    source = write(tmp_path / "in.csv", **columns, score=[0.2, 0.4], outcome=[0, 1])
    assert list(replay(source, "--served-out", tmp_path / "out.csv")[0]) == ["=1+1@a", "=1+1@b"]
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows[1:] == [["'=1+1@a", "'@x", "0.2"], ["'=1+1@b", "-5", "0.4"]]


def test_an_outcomes_weight_counts_as_it_does_in_a_report(tmp_path):
    path = tmp_path / "halves.csv"
    path.write_text("id,score,outcome,weight\na,0.2,,\nb,0.6,,\na,,0,9\nb,,1,1\n")
    report = json.loads(CliRunner().invoke(app, ["report", "--json", str(path)]).stdout)
    for found in (report, replay(path)[0]["default"]["raw"]):
        assert (found["base_rate"], found["brier"]) == pytest.approx((0.1, 0.052))


def test_outcomes_without_times_meet_their_predictions_and_repeated_ids_are_noted(tmp_path):
    scores, outcomes = traffic(0, 200)
    ids = np.minimum(np.arange(200), 197)
    predictions = write(tmp_path / "p.csv", id=ids, score=scores, t=START + 86400 * np.arange(200))
    models, notes = replay(predictions, write(tmp_path / "o.csv", id=ids, outcome=outcomes), "--time", "t")
    assert models["default"]["raw"]["n"] == 198
    assert "repeat an id, counted once: 2." in notes


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_pair_with_its_outcomes_time_is_replayed_as_two_halves(tmp_path, has_ids):
    (scores, outcomes), ids = traffic(0, 6000, shift=0.8), np.arange(6000)
    times, known = START + 60 * ids, START + 60 * ids + 3600 * (2 - outcomes)
    halves = (
        write(tmp_path / "p.csv", id=ids, score=scores, timestamp=times),
        write(tmp_path / "o.csv", id=ids, outcome=outcomes, timestamp=known),
    )
    pairs = {"score": scores, "outcome": outcomes, "timestamp": times, "landed": known}
    whole = write(tmp_path / "pairs.csv", **pairs, **({"id": ids} if has_ids else {}))
    found = replay(whole, "--outcome-time", "landed", "--served-out", tmp_path / "served.csv")[0]
    assert found == replay(*halves)[0]
    assert found["default"]["versions"]
    assert pl.read_csv(tmp_path / "served.csv")["id"].null_count() == (0 if has_ids else 6000)


def test_the_served_file_and_view_have_the_offsets_of_the_columns_to_calibrate_by(tmp_path, monkeypatch):
    def start_with_offsets(*arguments):
        started = start(*arguments)
        started.watch.register(from_dict({"method": "identity", "offsets": {"shop": {"1": 0.7}}}), 0, "")
        return started

    start = ModelVersion.start
    monkeypatch.setattr(ModelVersion, "start", start_with_offsets)
    (scores, outcomes), shops = traffic(0, 300), np.arange(300) % 3
    path = write(tmp_path / "pairs.csv", score=scores, outcome=outcomes, shop=shops, value=shops)
    options = ("--no-refit", "--calibrate-by", "shop", "--amount", "value")
    result = replay(path, *options, "--served-out", tmp_path / "served.csv")[0]["default"]["served"]
    expected = expit(logit(scores) + 0.7 * (shops == 1))
    assert pl.read_csv(tmp_path / "served.csv")["served"].to_numpy() == pytest.approx(expected)
    assert result["log_loss"] == pytest.approx(log_loss(outcomes, expected))
    assert result["money"]["expected"] == pytest.approx(shops @ expected)


@pytest.mark.parametrize("delay", [30, 600])
def test_a_busy_stream_whose_labels_trail_is_not_one_endless_delivery(tmp_path, delay):
    (scores, outcomes), times = traffic(0, 8000, shift=0.8), START + np.arange(8000)
    pairs = {"score": scores, "outcome": outcomes, "timestamp": times, "outcome_timestamp": times + delay}
    found = replay(write(tmp_path / "pairs.csv", **pairs))[0]["default"]
    assert found["served"]["log_loss"] < found["raw"]["log_loss"] - 0.03
