import base64
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from calibwatch.settings import load_settings
from scenarios.programs import require
from tests.support.prometheus import ALERT_RULES

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/calibwatch"
TOKENS = {role: f"{role}: \"'{{{{ 0123456789abcdef" for role in ("read", "ingest", "admin")}
SQLITE = {"image": {"repository": "calibwatch"}, "tokens": TOKENS}
REDIS = SQLITE | {
    "replicas": 3,
    "store": {"kind": "redis", "url": "redis://:secret@redis:6379"},
    "monitoring": {"enabled": True, "labels": {"release": "stack"}},
    "config": 'tolerance = 0.1\n[models."a: {{b}}"]\nhorizon = "2d"\n',
    "env": [{"name": "CALIBWATCH_LOG_LEVEL", "value": "debug"}],
    "volumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/etc/ca"}],
}


def helm(values, *arguments):
    command = [require("helm"), *arguments, CHART, "--namespace", "ml", "--values", "-"]
    return subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True)


def render(values):
    run = helm(values, "template", "prod")
    assert run.returncode == 0, run.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(run.stdout) if each}


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def environment_of(objects):
    """The container's variables, resolved in order as the kubelet does."""
    found = {}
    for variable in pod_of(objects)["containers"][0]["env"]:
        source = variable.get("valueFrom", {})
        if reference := source.get("secretKeyRef"):
            assert reference["name"] == objects["Secret"]["metadata"]["name"]
            value = base64.b64decode(objects["Secret"]["data"][reference["key"]]).decode()
        elif source:
            value = {"status.podIP": "127.0.0.7"}[source["fieldRef"]["fieldPath"]]
        else:
            value = variable["value"]
            for name, earlier in found.items():
                value = value.replace(f"$({name})", earlier)
        found[variable["name"]] = value
    return found


@pytest.mark.parametrize("values", [SQLITE, REDIS], ids=["sqlite", "redis"])
def test_the_chart_lints_and_its_pod_is_confined(values):
    run = helm(values, "lint", "--strict")
    assert run.returncode == 0, run.stdout
    pod = pod_of(render(values))
    (container,) = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["resources"]["limits"]["memory"]
    assert {mount["name"] for mount in container["volumeMounts"]} == {each["name"] for each in pod["volumes"]}
    assert pod["enableServiceLinks"] is False


def test_the_service_accepts_the_settings_of_the_pod(tmp_path, monkeypatch):
    objects = render(REDIS)
    for name, value in environment_of(objects).items():
        monkeypatch.setenv(name, value)
    config = tmp_path / "calibwatch.toml"
    config.write_text(objects["ConfigMap"]["data"]["calibwatch.toml"])
    settings = load_settings(config)
    assert settings.advertise_url == "http://127.0.0.7:8750"
    assert settings.store.get_secret_value() == REDIS["store"]["url"]
    assert {role: getattr(settings, f"{role}_token").get_secret_value() for role in TOKENS} == TOKENS
    assert settings.policies().of("a: {{b}}").horizon == 2 * 86400
    assert settings.log_level == "debug"


def test_replicas_stay_in_the_service_while_the_store_is_down():
    objects = render(REDIS)
    (container,) = pod_of(objects)["containers"]
    paths = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")]
    assert paths == ["/readyz", "/healthz", "/healthz"]
    assert objects["Deployment"]["spec"]["replicas"] == 3
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == labels
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert "PersistentVolumeClaim" not in objects


def test_sqlite_gets_a_volume_and_never_two_pods():
    objects = render(SQLITE)
    assert objects["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}
    claim = {"claimName": objects["PersistentVolumeClaim"]["metadata"]["name"]}
    assert {"name": "data", "persistentVolumeClaim": claim} in pod_of(objects)["volumes"]
    assert environment_of(objects)["CALIBWATCH_STORE"] == "sqlite:////data/calibwatch.db"


def test_monitoring_uses_the_read_token_and_the_shipped_rules():
    objects = render(REDIS | {"existingSecret": "mine"})
    assert "Secret" not in objects
    monitor = objects["ServiceMonitor"]
    assert monitor["metadata"]["labels"]["release"] == "stack"
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= objects["Service"]["metadata"]["labels"].items()
    )
    assert monitor["spec"]["endpoints"][0]["authorization"]["credentials"] == {
        "name": "mine",
        "key": "read-token",
    }
    narrowed = ALERT_RULES.read_text().replace(
        'job=~".*calibwatch.*"', 'job="prod-calibwatch", namespace="ml"'
    )
    assert (
        objects["PrometheusRule"]["spec"]
        == yaml.safe_load(narrowed)
        != yaml.safe_load(ALERT_RULES.read_text())
    )


def test_a_new_config_restarts_the_pods():
    before, after = (render(SQLITE | {"config": text}) for text in ("", "bins = 5"))
    assert before["Deployment"]["spec"]["template"] != after["Deployment"]["spec"]["template"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"replicas": 2}, "SQLite serves one replica"),
        ({"store": {"url": "redis://redis"}}, "set store.kind=redis"),
        ({"store": {"kind": "redis"}}, "store.url to your Redis"),
        ({"tokens": {}}, "16 characters or more"),
        ({"tokens": dict.fromkeys(TOKENS, "x" * 16)}, "must differ"),
        ({"image": {}}, "set image.repository"),
        ({"replica": 2}, "replica"),
    ],
)
def test_values_that_cannot_work_are_refused(change, message):
    run = helm(SQLITE | change, "template", "prod")
    assert run.returncode != 0
    assert message in run.stderr


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
