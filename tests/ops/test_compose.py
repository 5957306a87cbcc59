import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from calibwatch.settings import load_settings
from scenarios.programs import require
from tests.support.prometheus import ALERT_RULES

COMPOSE = Path(__file__).parents[2] / "deploy/compose"


def compose_config(env_file):
    command = [
        require("docker-compose"),
        "--env-file",
        env_file,
        "--profile",
        "demo",
        "config",
        "--format",
        "json",
    ]
    return subprocess.run(
        command, cwd=COMPOSE, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True
    )


@pytest.fixture
def env_file(tmp_path):
    subprocess.run([shutil.copy(COMPOSE / "new-secrets.sh", tmp_path)], check=True)
    return tmp_path / ".env"


@pytest.fixture
def services(env_file):
    run = compose_config(env_file)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)["services"]


def test_secrets_are_private_different_and_never_replaced(env_file):
    before = env_file.read_text()
    secrets = [line.split("=")[1] for line in before.splitlines()]
    assert len(set(secrets)) == 5
    assert {len(secret) for secret in secrets} == {48}
    assert env_file.stat().st_mode & 0o077 == 0
    assert subprocess.run([env_file.parent / "new-secrets.sh"], capture_output=True).returncode != 0
    assert env_file.read_text() == before


def test_no_secret_has_a_default(env_file):
    lines = env_file.read_text().splitlines()
    for missing in lines:
        env_file.write_text("\n".join(line for line in lines if line != missing))
        assert "run new-secrets.sh" in compose_config(env_file).stderr, missing


def test_ports_are_on_loopback_and_mounted_files_exist(services):
    assert set(services) == {"calibwatch", "redis", "prometheus", "alertmanager", "grafana", "demo"}
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    mounts = [
        mount for each in services.values() for mount in each.get("volumes", []) if mount["type"] == "bind"
    ]
    assert all(Path(mount["source"]).exists() and mount["read_only"] for mount in mounts)
    assert str(ALERT_RULES.resolve()) in {mount["source"] for mount in mounts}


def test_the_service_accepts_its_settings(services, monkeypatch):
    for name, value in services["calibwatch"]["environment"].items():
        monkeypatch.setenv(name, value)
    settings = load_settings(COMPOSE / "calibwatch.toml")
    assert settings.store.get_secret_value() == f"redis://:{services['redis']['command'][-1]}@redis:6379"
    assert settings.admin_token.get_secret_value() == services["demo"]["environment"]["CALIBWATCH_TOKEN"]


def test_prometheus_accepts_its_config(tmp_path):
    config = yaml.safe_load((COMPOSE / "prometheus.yml").read_text())
    config["scrape_configs"][0]["authorization"]["credentials_file"] = "read_token"
    (tmp_path / "read_token").write_text("token")
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(ALERT_RULES, tmp_path)
    command = [require("promtool"), "check", "config", tmp_path / "prometheus.yml"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "rules found" in run.stdout


def test_the_entrypoint_makes_a_writable_cache_and_becomes_the_command(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/calibwatch").symlink_to(shutil.which("printenv"))
    (tmp_path / "kernels/join").mkdir(parents=True)
    (tmp_path / "kernels/join/index.nbi").write_text("compiled")
    entrypoint = shutil.copy(COMPOSE.parent / "image/entrypoint.py", tmp_path / "bin")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "SASL.PASSWORD": "a  b"}
    for _ in ("first start", "restart"):
        assert (
            subprocess.check_output([sys.executable, entrypoint, "SASL.PASSWORD"], env=environment)
            == b"a  b\n"
        )
    assert (tmp_path / "cache/join/index.nbi").read_text() == "compiled"
