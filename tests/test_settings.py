import re
from pathlib import Path

import httpx
import pytest

from calibwatch.errors import CalibwatchError
from calibwatch.settings import Settings, load_settings


def load(tmp_path, text, **flags):
    (tmp_path / "config.toml").write_text(text)
    return load_settings(tmp_path / "config.toml", **flags)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("CALIBWATCH_PORT", "2")
    monkeypatch.setenv("CALIBWATCH_HORIZON", "36h")
    monkeypatch.setenv("CALIBWATCH_BINS", "15")
    monkeypatch.setenv("CALIBWATCH_KAFKA__GROUP", "mine")
    text = 'port = 1\nhorizon = "1d"\ntolerance = 0.1\n[kafka]\nbrokers = "b"\ntopics = ["t"]'
    settings = load(tmp_path, text, port=3, host=None)
    assert (settings.port, settings.horizon, settings.tolerance, settings.bins) == (3, 36 * 3600, 0.1, 15)
    assert (settings.host, settings.kafka.brokers, settings.kafka.group) == ("127.0.0.1", "b", "mine")


def test_a_model_inherits_what_it_does_not_override(tmp_path):
    policies = load(tmp_path, 'tolerance = 0.1\n[models.fraud]\nmaturity = "7d"').policies()
    assert (policies.of("fraud").tolerance, policies.of("fraud").maturity) == (0.1, 7 * 86400)
    assert policies.of("other").maturity == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tolerence = 0.1", "tolerence: no such setting"),
        ("[models.fraud]\nhorizn = 1", "models.fraud.horizn: no such setting"),
        ('horizon = "soon"', "horizon: expected seconds or a duration"),
        ('windows = ["hourly"]', "windows.0: expected a duration"),
        ("bins = 7", "bins: Input should be 2, 3, 4, 5, 10, 15 or 20"),
        ('maturity = "40d"', "maturity cannot be longer than horizon"),
        ("port = ", "cannot read the config"),
        ('admin_tokn = "hunter2"', "admin_tokn: no such setting"),
    ],
)
def test_a_mistake_names_its_key_and_shows_no_secret(tmp_path, text, message):
    with pytest.raises(CalibwatchError, match=re.escape(message)) as raised:
        load(tmp_path, text)
    assert "hunter2" not in str(raised.value)


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []


def test_what_kubernetes_puts_in_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("CALIBWATCH_PORT", "tcp://127.0.0.11:8750")
    monkeypatch.setenv("CALIBWATCH_PORT_8750_TCP", "tcp://127.0.0.11:8750")
    monkeypatch.setenv("CALIBWATCH_SERVICE_HOST", "127.0.0.11")
    monkeypatch.setenv("CALIBWATCH_KAFKA__OPTIONS__SASL_PASSWORD", "12345")
    settings = load(tmp_path, 'port = 1\n[kafka]\nbrokers = "b"\ntopics = ["t"]')
    assert (settings.port, settings.kafka.options["sasl_password"].get_secret_value()) == (1, "12345")


@pytest.mark.parametrize(
    "host", ["::1", "fd00:10:244::5", "fd00:1:2:3:4:5:6:7", "[::1]", "127.0.0.1", "worker"]
)
def test_a_pods_address_makes_a_url_that_works(tmp_path, host):
    url = httpx.URL(load(tmp_path, "", advertise_url=f"http://{host}:8750").advertise_url)
    assert (url.host, url.port) == (host.strip("[]"), 8750)


@pytest.mark.parametrize("url", ["worker:8750", "http://:8750", "http://worker:port"])
def test_an_advertise_url_that_cannot_work_is_refused(tmp_path, url):
    with pytest.raises(CalibwatchError, match="advertise_url"):
        load(tmp_path, "", advertise_url=url)
