import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from urllib.parse import quote

import numpy as np
import pytest
from scipy.special import expit, softmax
from typer.testing import CliRunner

from calibwatch.cli import app
from scenarios.engine import traffic

PLATT = {"method": "platt", "params": {"a": 2.0, "b": 0.0}}


def test_register_apply_and_roll_back(live, model):
    path = f"/v1/models/{model}"
    first = live.http.get(f"{path}/calibrator")
    assert (first.json()["version"], first.json()["method"]) == (0, "identity")
    unchanged = {"If-None-Match": first.headers["ETag"]}
    assert live.http.get(f"{path}/calibrator", headers=unchanged).status_code == 304

    assert live.http.put(f"{path}/calibrator", json=PLATT | {"reason": "offline"}).json()["version"] == 1
    assert live.http.get(f"{path}/calibrator", headers=unchanged).json()["params"] == PLATT["params"]
    applied = live.http.post(f"{path}/apply", json={"score": [0.75, 1]}).json()
    assert (applied["version"], applied["served"][0]) == (1, pytest.approx(0.9))
    assert applied["served"][1] < 1

    assert live.http.post(f"{path}/rollback").json()["method"] == "identity"
    history = live.get(f"{path}/calibrators")
    assert [each["source"] for each in history["versions"]] == ["initial", "registered", "rollback"]
    assert live.http.post(f"{path}/rollback", json={"version": 9}).status_code == 409


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ({"method": "platt", "params": {"a": -1, "b": 0}}, "ranking"),
        ({"method": "temperature", "params": {"temperature": 0}}, "temperature"),
        ({"method": "magic"}, "magic"),
        ({"method": "vector", "params": {"scale": [1, 1, 1], "bias": [0, 0, 0]}}, "the model has 1"),
    ],
)
def test_a_map_that_cannot_serve_is_refused(live, model, body, detail):
    live.send({"model": model, "score": 0.5, "outcome": 1})
    response = live.http.put(f"/v1/models/{model}/calibrator", json=body)
    assert response.status_code == 422
    assert detail in response.json()["detail"]
    assert live.get(f"/v1/models/{model}/calibrator")["version"] == 0


def test_a_temperature_registered_before_any_score_serves_k_classes(live, model):
    live.http.put(
        f"/v1/models/{model}/calibrator", json={"method": "temperature", "params": {"temperature": 0.5}}
    )
    live.send({"model": model, "scores": [0.5, 0.25, 0.25], "outcome": 0})
    assert live.get(f"/v1/models/{model}/report", view="served")["mean_score"] == pytest.approx(2 / 3)
    assert live.http.post(f"/v1/models/{model}/apply", json={"score": [0.5]}).status_code == 422


def test_which_model_version_a_call_means(live, model):
    path = f"/v1/models/{model}"
    live.send({"model": model, "model_version": "a", "score": 0.5, "outcome": 1})
    live.http.put(f"{path}/calibrator", json=PLATT)
    assert live.get(path)["model_version"] == "a"
    assert live.get(f"{path}/calibrator", model_version="b")["method"] == "identity"
    live.send({"model": model, "model_version": "b", "score": 0.5, "outcome": 1})
    assert "['a', 'b']" in live.http.get(path).json()["detail"]
    assert live.http.get(f"{path}/calibrator").status_code == 422
    live.send({"model": model, "score": 0.5, "outcome": 1})
    assert live.get(path)["model_version"] is None
    assert live.http.get(path, params={"model_version": "c"}).status_code == 404


def test_approval_holds_a_refit_back_and_delete_forgets_it(live):
    scores, outcomes = traffic(0, 8000, shift=0.8)
    live.send_columns(model="careful", score=scores, outcome=outcomes)
    status = live.get("/v1/models/careful")
    assert (status["state"], status["calibrator_version"]) == ("drifting", 0)
    assert live.get("/v1/models/careful/calibrator")["status"] == "invalid"
    assert live.http.post("/v1/models/careful/approve").json()["params"]["b"] == pytest.approx(0.8, abs=0.3)
    assert live.http.delete("/v1/models/careful").status_code == 200
    assert live.http.get("/v1/models/careful").status_code == 404
    assert live.get("/v1/models/careful/calibrator")["version"] == 0


@pytest.mark.parametrize("name", ["a/b/report", "100%25", '{x}"<b> é?#'])
def test_any_name_works_in_a_path(live, name):
    live.send({"model": name, "score": 0.5, "outcome": 1})
    assert live.get(f"/v1/models/{quote(name, safe='')}")["model"] == name


def test_rare_events_can_be_binned_on_the_logit_and_the_page_does_so(live, model):
    scores, outcomes = traffic(0, 5000, mean=-6)
    live.send_columns(model=model, score=scores, outcome=outcomes)
    report = live.get(f"/v1/models/{model}/report", binning="logit")
    assert report["binning"] == "logit"
    assert max(each["n"] for each in report["bins"]) < 2500
    assert "bins by logit" in live.http.get("/", params={"model": model}).text


def test_a_kept_version_can_be_read_and_applied(live, model):
    path = f"/v1/models/{model}"
    assert live.get(f"{path}/calibrator", version=0)["method"] == "identity"
    assert live.http.get(f"{path}/calibrator?version=1").status_code == 404
    first = live.http.put(f"{path}/calibrator", json=PLATT).json()
    live.http.put(f"{path}/calibrator", json=first | {"params": {"a": 1, "b": 3}}).raise_for_status()
    assert live.get(f"{path}/calibrator", version=1) == first | {"status": "superseded"}
    assert live.get(f"{path}/calibrator", version=2) == live.get(f"{path}/calibrator")
    applied = live.http.post(f"{path}/apply", json={"score": 0.75, "version": 1}).json()
    assert applied == {"version": 1, "served": pytest.approx(0.9)}
    missing = live.http.post(f"{path}/apply", json={"score": 0.75, "version": 3})
    assert (missing.status_code, "does not exist" in missing.text) == (404, True)


@pytest.mark.parametrize(
    ("call", "body", "named"),
    [
        ("GET /calibrator?verison=3", None, "verison"),
        ("GET /calibrator?version=1&version=0", None, "more than once"),
        ("GET /report?windw=1h", None, "windw"),
        ("GET ?version=1", None, "takes model_version"),
        ("POST /apply?version=0", {"score": 0.5}, "version"),
        ("POST /apply", {"score": 0.5, "model_version": "b"}, "model_version"),
        ("PUT /calibrator", PLATT | {"model_version": "b"}, "model_version"),
        ("POST /unpin", {"version": 1}, "version"),
        ("DELETE ?version=1", None, "version"),
        ("DELETE ", {"model_version": "b"}, "model_version"),
    ],
)
def test_what_a_call_does_not_take_is_refused_and_changes_nothing(live, model, call, body, named):
    path, (method, tail) = f"/v1/models/{model}", call.split(" ")
    before = live.http.put(f"{path}/calibrator", json=PLATT).json()
    response = live.http.request(method, path + tail, json=body)
    assert (response.status_code, named in response.json()["detail"]) == (422, True)
    assert live.get(f"{path}/calibrator") == before


@pytest.mark.parametrize("shape", [(), (0,), (30_000,), (0, 3), (10_000, 3)])
def test_apply_gives_the_same_however_many_pieces_it_takes(live, model, shape):
    path, logits = f"/v1/models/{model}", np.random.default_rng(0).normal(size=shape)
    live.http.put(f"{path}/calibrator", json={"method": "temperature", "params": {"temperature": 2}})
    field, expected = ("logits", softmax(logits / 2, 1)) if len(shape) == 2 else ("logit", expit(logits / 2))
    text = json.dumps({field: logits.tolist()}, indent=1)
    answer = live.http.post(
        f"{path}/apply", content=text, headers={"Content-Type": "application/json"}
    ).json()
    assert np.shape(answer["served"]) == np.shape(expected.tolist())
    assert np.allclose(np.ravel(answer["served"]), expected.ravel())
    if logits.size > 1:
        last = [1, 2] if len(shape) == 2 else "x"
        assert live.http.post(f"{path}/apply", json={field: [*logits.tolist(), last]}).status_code == 422


def test_the_purge_command_says_what_it_would_delete_and_then_does(live, model):
    live.send([{"model": f"{model}-{number}", "score": 0.5, "outcome": 1} for number in range(3)])
    assert live.http.delete("/v1/models").status_code == 422
    command = ["purge", f"{model}-[01]", "--url", live.url]
    assert f"2 models ('{model}-0', '{model}-1')" in str(CliRunner().invoke(app, command).exception)
    assert CliRunner().invoke(app, [*command, "--yes"]).output == "Deleted 2 models.\n"
    assert [live.http.get(f"/v1/models/{model}-{n}").status_code for n in range(3)] == [404, 404, 200]


def test_the_exported_sql_is_apply(live, model):
    def export(name):
        command = [sys.executable, "-m", "calibwatch", "export", name, "--as", "sql", "--url", live.url]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert export(model).returncode == 1
    path = f"/v1/models/{model}"
    live.http.put(f"{path}/calibrator", json={"method": "platt", "params": {"a": 0.8, "b": -0.4}})
    with closing(sqlite3.connect(":memory:")) as engine:
        (served,) = engine.execute(f"SELECT {export(model).stdout} FROM (SELECT 0.83 AS score)").fetchone()
    assert served == pytest.approx(live.http.post(f"{path}/apply", json={"score": 0.83}).json()["served"])


def test_every_call_refuses_a_parameter_that_it_does_not_take(live, model):
    for path, methods in live.get("/openapi.json")["paths"].items():
        for method in methods if path.startswith("/v1") else ():
            response = live.http.request(method, path.format(model=model), params={"typo": 1})
            assert "unknown query parameter 'typo'" in response.text, (method, path)
