"""The client and the example against the real service."""

import math
import os
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from scipy.special import expit, logit

from calibwatch.client import Client
from scenarios.programs import free_port, wait_until

TOKENS = {f"{role}_token": f"{role}-0123456789abcdef" for role in ("read", "ingest", "admin")}
PLATT = {"method": "platt", "params": {"a": 0.5, "b": -1.0}}


def counted(running):
    return {each["model"]: each["counts"]["pairs"] for each in running.get("/v1/models")["models"]}


def test_the_service_measures_what_was_really_served_across_a_restart(service):
    running = service('refit = "off"', **TOKENS)
    name, path = "../fraud 사기?", "/v1/models/..%2Ffraud%20%EC%82%AC%EA%B8%B0%3F"
    random = np.random.default_rng(0)
    scores, outcomes, rows = random.random(600), random.integers(0, 2, 600), random.dirichlet([1, 1, 1], 50)
    with Client(running.url, TOKENS["ingest_token"], refresh_interval_seconds=0.05) as client:
        model, digits = client.model(name, "v1"), client.model("digits")
        served = [model.serve(row, scores[row], segments={f"d{row % 2}": "x"}) for row in range(200)]
        running.http.put(f"{path}/calibrator?model_version=v1", json=PLATT).raise_for_status()
        wait_until(lambda: model.calibrator_version == 1)
        served += [model.serve(row, scores[row]) for row in range(200, 400)]

        unversioned = client.model(name)
        assert unversioned.wait_for_calibrator(60)
        assert unversioned.calibrator_version == 0

        running.stop()
        served += [model.serve(row, logit=logit(scores[row])) for row in range(400, 600)]
        model.serve("not a number", math.nan)
        model.log_outcome("undeclared", "chargeback")
        for row, outcome in enumerate(outcomes):
            model.log_outcome(row, outcome)
        for row in rows:
            digits.log_prediction(None, scores=row, outcome=2)
        assert not client.flush(0.01)
        running.start()
        assert client.flush(120)
        stats = client.stats()

    assert (stats.accepted, stats.rejected, stats.invalid, stats.dropped) == (1250, 1, 1, 0)
    wait_until(lambda: counted(running) == {name: 600, "digits": 50})
    assert served[200:] == pytest.approx(expit(0.5 * logit(scores[200:]) - 1))
    for view, expected in (("raw", scores), ("served", np.array(served))):
        report = running.get(f"{path}/report", window="all", view=view)
        assert (report["n"], report["brier"]) == (600, pytest.approx(np.mean((expected - outcomes) ** 2)))
    assert running.get(f"{path}/report", window="all", segment="d1:x")["n"] == 100
    brier = running.get("/v1/models/digits/report", window="all")["brier"]
    assert brier == pytest.approx(((rows - [0, 0, 1]) ** 2).sum(axis=1).mean())


def test_the_example_serves_the_current_map_and_flushes_when_stopped(service):
    running, port = service(), free_port()
    running.http.put("/v1/models/churn/calibrator?model_version=naive-bayes-1", json=PLATT).raise_for_status()
    examples = Path(__file__).parents[2] / "examples"
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--app-dir",
        examples,
        "sklearn_server:app",
        "--port",
        str(port),
    ]
    with (
        subprocess.Popen(command, env=os.environ | {"CALIBWATCH_URL": running.url}) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):

        def listening():
            assert server.poll() is None
            try:
                return http.get("/openapi.json").is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(listening, timeout=120)
            answer = http.post(
                "/predict", json={"id": "a1", "features": [0.3, -1.2, 0.8, 0.1, 2.0, -0.4]}
            ).json()
            http.post("/outcome", json={"id": "a1", "churned": True}).raise_for_status()
        finally:
            server.terminate()

    assert answer["probability"] == pytest.approx(expit(0.5 * logit(answer["score"]) - 1))
    wait_until(lambda: counted(running).get("churn"))
    report = running.get("/v1/models/churn/report", window="all", view="served")
    assert (report["n"], report["mean_score"]) == (1, pytest.approx(answer["probability"]))
