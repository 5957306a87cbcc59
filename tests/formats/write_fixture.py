"""Writes the fixture of a new stored format: python -m tests.formats.write_fixture"""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from calibwatch.store.framing import FORMAT_VERSION
from scenarios.engine import START, traffic
from scenarios.service import Service

MODELS = {"binary": "v1", "classes": ""}


def answers(service):
    """What must never change, whatever a later release adds to its answers."""
    result = {}
    for model, version in MODELS.items():
        path = f"/v1/models/{model}"
        counts = service.get(path, model_version=version)["counts"]
        reports = [
            service.get(f"{path}/report", model_version=version, **query)
            for query in ({}, {"view": "served"}, {"window": "last_10000"}, {"segment": "half:b"})
        ]
        result[model] = {
            "counts": [counts[name] for name in ("received", "counted", "pending", "duplicate", "rejected")],
            "reports": [[each[name] for name in ("n", "brier", "ece", "log_loss")] for each in reports],
            "versions": [
                [each[name] for name in ("version", "method", "params", "at")]
                for each in service.get(f"{path}/calibrators", model_version=version)["versions"]
            ],
            "incidents": [
                each["at"] for each in service.get(f"{path}/incidents", model_version=version)["incidents"]
            ],
        }
    return result


def finish(service):
    """Outcomes for stored predictions, and a correction: the ids' hashes must still match."""
    service.send([{"model": "binary", "id": name, "outcome": 1} for name in ("waits", "in the log", 1)])
    service.send({"model": "classes", "id": "waits", "outcome": 2})


def fill(service):
    """Leaves a checkpoint, and after it a log with every kind of record."""
    scores, outcomes = traffic(0, 1500, shift=1.5)
    shared = {
        "id": np.arange(1500),
        "timestamp": START + np.arange(1500),
        "segments": {"half": ["a", "b"] * 750},
    }
    service.send_columns(model="binary", model_version="v1", score=scores, outcome=outcomes, **shared)
    rows = np.random.default_rng(0).dirichlet([1] * 3, 1500)
    service.send_columns(
        model="classes", scores=rows, outcome=np.arange(1500) % 3, weight=1 + outcomes, **shared
    )
    service.send({"model": "binary", "model_version": "v1", "id": "waits", "score": 0.3})
    service.send({"model": "classes", "id": "waits", "logits": [1, 2, 3]})
    answers(service)
    service.stop()
    service.settings["tolerance"] = 0.06
    service.start()
    service.http.post("/v1/models/binary/pin").raise_for_status()
    service.send(
        [{"model": "binary", "model_version": "v1", "id": "in the log", "score": s} for s in (0.6, 7)]
    )


if __name__ == "__main__":
    backup = Path(__file__).with_name(f"format-{FORMAT_VERSION}.backup")
    assert not backup.exists(), "a released format's fixture is never written again"
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Service(Path(folder), partitions=2)) as service,
    ):
        fill(service.start())
        expected = {"stored": answers(service)}
        service.stop(signal.SIGKILL)
        command = ["backup", backup, "--store", service.settings["store"]]
        subprocess.run([sys.executable, "-m", "calibwatch", *command], check=True)
        finish(service.start())
        expected["finished"] = answers(service)
    backup.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n")
