"""Real forecasts: left alone where they are sound, mended where they are not."""

import pytest

from scenarios.peers import log_loss, online_platt
from scenarios.streams import from_file, served_by_watch, watched


@pytest.mark.parametrize("name", ["mlb_538.csv.gz", "soccer_538_3class.csv.gz", "help_hosmer_lemeshow.csv"])
def test_sound_forecasts_are_left_alone(shared_data, name):
    watch = watched(from_file(shared_data / name))
    assert (watch.incidents, watch.current.version) == ([], 0)


@pytest.mark.parametrize(
    ("name", "retrain"), [("elec2_hgb.csv.gz", False), ("bank_marketing_hgb.csv.gz", True)]
)
def test_drifting_models_keep_up_with_online_platt_scaling(shared_data, name, retrain):
    stream = from_file(shared_data / name)
    watch, served = served_by_watch(stream, delay_rows=500)
    rival = online_platt(stream, delay_rows=500, clip=1e-15)
    assert log_loss(served, stream.outcomes) - 0.005 <= log_loss(rival, stream.outcomes) < 0.6
    assert watch.status().retrain == retrain
    assert [each.kind for each in watch.incidents].count("retrain") == retrain


def test_an_overconfident_network_is_cooled(shared_data):
    stream = from_file(shared_data / "cifar10_vgg.csv.gz")
    watch, served = served_by_watch(stream)
    assert [each.direction for each in watch.incidents] == ["overconfident"]
    accuracy = (served[5000:].argmax(axis=1) == stream.outcomes[5000:]).mean()
    assert served[5000:].max(axis=1).mean() == pytest.approx(accuracy, abs=0.015)
