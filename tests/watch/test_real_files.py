"""Real forecasts, with labels as people get them: left alone where sound, and never served worse than raw."""

from functools import cache

import pytest

from calib_core.scores import to_probabilities
from scenarios import peers
from scenarios.real import delivered
from scenarios.streams import from_file, served_by_watch, watched


@cache
def replayed(path, labels, **settings):
    real = delivered(path, labels)
    result, served = real.replayed(**settings)
    raw, ours = (peers.log_loss(each, real.outcomes) for each in (to_probabilities(real.logits), served))
    return real, result, raw, ours


@pytest.mark.parametrize("name", ["mlb_538.csv.gz", "soccer_538_3class.csv.gz", "help_hosmer_lemeshow.csv"])
def test_sound_forecasts_are_left_alone(shared_data, name):
    watch = watched(from_file(shared_data / name))
    assert (watch.incidents, watch.current.version) == ([], 0)


@pytest.mark.parametrize(
    ("name", "labels", "share"),
    [
        ("flights_hgb.csv.gz", "as they came", 0.85),
        ("flights_hgb.csv.gz", "nightly", 1.2),
        ("california_rf.csv.gz", "nightly", 0.75),
        ("elec2_hgb.csv.gz", "a week late", 0.97),
        ("bank_marketing_hgb.csv.gz", "nightly", 0.97),
    ],
)
def test_it_earns_most_of_what_hindsight_would(shared_data, name, labels, share):
    real, result, raw, ours = replayed(shared_data / name, labels)
    assert raw - ours >= share * (raw - peers.hindsight(real))
    assert result["status"]["gain_over_raw"]["log_loss"] == pytest.approx(raw - ours, abs=1e-6)
    assert result["status"]["retrain"] == name.startswith("bank")


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("flights_hgb.csv.gz", "a week late"),
        ("commits_rf.csv.gz", "as they came"),
        ("commits_rf.csv.gz", "at once"),
    ],
)
def test_it_does_no_harm_where_there_is_little_to_gain(shared_data, name, labels):
    _, _, raw, ours = replayed(shared_data / name, labels)
    assert ours <= raw + 0.0005


def test_a_model_that_wanders_for_good_is_followed_and_pages_nobody(shared_data):
    real, result, _, _ = replayed(shared_data / "flights_hgb.csv.gz", "nightly")
    first, *turns = (each for each in result["alarms"] if each["kind"] != "segment")
    assert [each["at"] for each in turns] in ([], [first["cleared_at"]]), "one unbroken alarm, which may turn"
    assert all(each["cleared_at"] < "2013-04" for each in (first, *turns))
    assert (result["status"]["phase"], result["status"]["alarm"]) == ("wandering", False)
    moments = [version["at"] for version in result["versions"]]
    assert len(set(moments)) == len(moments) <= len(set(real.known_at))


def test_offsets_by_segment_earn_what_hindsight_would(shared_data):
    path = shared_data / "flights_hgb.csv.gz"
    real, result, raw, ours = replayed(path, "nightly", calibrate_by=("carrier", "origin", "dest"))
    assert raw - ours >= 0.9 * (raw - peers.hindsight_with_segments(real))
    assert result["status"]["gain_over_raw"]["log_loss"] == pytest.approx(raw - ours, abs=1e-6)
    assert replayed(path, "nightly")[1]["status"]["offsets_gain"]["log_loss"] > 0.002


def test_with_refits_off_the_headline_is_of_the_present(shared_data):
    _, result, _, _ = replayed(shared_data / "flights_hgb.csv.gz", "nightly", refit="off")
    status, drifts = result["status"], [each for each in result["alarms"] if each["kind"] == "drift"]
    assert {"too_low", "too_high"} <= {each["direction"] for each in drifts}
    assert (status["state"], drifts[-1]["direction"]) == ("drifting", "too_low")
    assert status["error"]["from"] > "2013-11"
    assert (
        f"serves {status['error']['mean_served']:.0%} where {status['error']['observed']:.0%}"
        in status["reason"]
    )


def test_a_lasting_error_among_strong_clusters_raises_an_alarm(shared_data):
    _, result, _, _ = replayed(shared_data / "california_rf.csv.gz", "at once", refit="off")
    assert result["alarms"][0]["at"] < "2021-09"
    assert result["status"]["state"] == "drifting"


def test_an_overconfident_network_is_cooled(shared_data):
    stream = from_file(shared_data / "cifar10_vgg.csv.gz")
    watch, served = served_by_watch(stream)
    assert [each.direction for each in watch.incidents] == ["overconfident"]
    accuracy = (served[5000:].argmax(axis=1) == stream.outcomes[5000:]).mean()
    assert served[5000:].max(axis=1).mean() == pytest.approx(accuracy, abs=0.015)
