"""A map with offsets, through the client, `apply` and the served view of a real service."""

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from calibwatch.client import Client

FORM = {
    "method": "platt",
    "params": {"a": 1.0, "b": 0.2},
    "offsets": {"carrier": {"DL": 0.5, "7": -1.0}, "night": {"true": 0.25}},
}


def at(offset, score=0.3):
    return pytest.approx(expit(logit(score) + 0.2 + offset), abs=1e-12)


@pytest.fixture
def path(live, model):
    live.http.put(f"/v1/models/{model}/calibrator", json=FORM).raise_for_status()
    return f"/v1/models/{model}"


def test_apply_takes_segments_in_each_form(live, path):
    def served(**body):
        return live.http.post(f"{path}/apply", json=body).raise_for_status().json()["served"]

    assert live.get(f"{path}/calibrator")["offsets"] == FORM["offsets"]
    assert served(score=0.3) == served(score=0.3, segments={"carrier": "new"}) == at(0)
    assert served(score=0.3, segments={"carrier": "DL", "night": True}) == at(0.75)
    assert served(score=[0.3] * 3, segments={"carrier": [7.0, None, "DL"], "night": True}) == [
        at(-0.75),
        at(0.25),
        at(0.75),
    ]
    assert served(logit=[logit(0.3)] * 2, segments=[{"carrier": 7}, None]) == [at(-1), at(0)]
    assert served(score=[0.3] * 60_000, segments={"carrier": ["x"] * 59_999 + ["DL"]})[-2:] == [
        at(0),
        at(0.5),
    ]
    for wrong in ({"carrier": ["DL"]}, {"carrier": ["DL"] * 3}, {"carrier": [["DL"]] * 2}, "DL"):
        answer = live.http.post(f"{path}/apply", json={"score": [0.3, 0.4], "segments": wrong})
        assert (answer.status_code, answer.json()["detail"][:9]) == (422, "segments:")


def test_each_prediction_counts_as_what_was_really_applied(live, model, path):
    delta = {"carrier": "DL"}
    with Client(live.url) as client:
        own = client.model(model)
        assert own.wait_for_calibrator(60)
        assert own.serve("served", 0.3, segments=delta | {"night": np.True_}) == at(0.75)
        for id, segments in (("both", delta), ("base", None)):
            probability, version = own.calibrate(0.3, segments=segments)
            assert (probability, version) == (at(0.5 * bool(segments)), 1)
            own.log_prediction(id, 0.3, calibrator_version=version, segments=delta)
        assert own.serve("bad", 0.3, segments={"carrier": object()}) == at(0)
        assert own.calibrate(scores=[0.7, 0.3], segments=delta).probability[1] == at(0.5)
    event = {"model": model, "score": 0.3, "segments": delta}
    live.send(
        [
            event | {"id": "older client", "calibrator_version": 1},
            event | {"id": "port", "calibrator_version": 1, "offsets_applied": True},
            event | {"id": "unnamed"},
            event | {"id": "unnamed base", "offsets_applied": False},
        ]
    )
    offsets = {"served": 0.75, "both": 0.5, "base": 0, "older client": 0, "port": 0.5, "unnamed": 0.5}
    offsets["unnamed base"] = 0
    live.send([{"model": model, "id": id, "outcome": 0} for id in offsets])
    for id, offset in offsets.items():
        assert live.get(f"{path}/prediction", id=id)["predictions"][0]["served"] == at(offset), id
    mean = np.mean(expit(logit(0.3) + 0.2 + np.array([*offsets.values()])))
    assert live.get(f"{path}/report", view="served")["mean_score"] == pytest.approx(mean)
    assert [each["offset"] for each in live.get(f"{path}/segments")["segments"]] == [0.5, -1, 0.25]
    assert "3 offsets by carrier, night" in live.http.get("/", params={"model": model}).text
    assert "Offset now: +0.50" in live.http.get("/", params={"model": model, "segment": "carrier:DL"}).text


def test_a_rollback_brings_the_offsets_back(live, path):
    live.http.put(f"{path}/calibrator", json={"method": "identity"}).raise_for_status()
    assert "offsets" not in live.get(f"{path}/calibrator")
    assert live.http.post(f"{path}/rollback").json()["offsets"] == FORM["offsets"]


def test_k_classes(live, model):
    form = {"method": "temperature", "params": {"temperature": 2}, "offsets": {"site": {"a": [1, 0, -1]}}}
    live.http.put(f"/v1/models/{model}/calibrator", json=form).raise_for_status()
    expected = softmax(np.log([0.2, 0.3, 0.5]) / 2 + [1, 0, -1])
    with Client(live.url) as client:
        own = client.model(model)
        assert own.wait_for_calibrator(60)
        assert own.serve("x", scores=[0.2, 0.3, 0.5], segments={"site": "a"}) == pytest.approx(expected)
        own.log_outcome("x", 0)
    report = live.get(f"/v1/models/{model}/report", view="served")
    assert report["log_loss"] == pytest.approx(-np.log(expected[0]))


def test_a_map_is_refused_unless_all_its_segments_can_be_tracked(live, model):
    path = f"/v1/models/{model}"
    live.http.patch(f"{path}/settings", json={"max_segments": 2}).raise_for_status()
    refusal = live.http.put(f"{path}/calibrator", json=FORM)
    assert refusal.status_code == 409
    assert "3 segments, and max_segments is 2" in refusal.json()["detail"]
    live.http.patch(f"{path}/settings", json={"max_segments": 4}).raise_for_status()
    live.http.put(f"{path}/calibrator", json=FORM).raise_for_status()

    pair = {"model": model, "score": 0.3, "outcome": 0}
    live.send([pair | {"segments": {"airport": str(each)}} for each in range(5)])
    live.send([pair | {"segments": {"carrier": "DL"}}])
    assert live.get(path)["segments_overflowed"]
    mean = np.mean(expit(logit(0.3) + 0.2 + np.array([0] * 5 + [0.5])))
    assert live.get(f"{path}/report", view="served")["mean_score"] == pytest.approx(mean)


def test_a_dimension_that_never_comes_is_named(live, model):
    path = f"/v1/models/{model}"
    refusal = live.http.patch(f"{path}/settings", json={"calibrate_by": "carrier"})
    assert "calibrate_by: expected a list" in refusal.json()["detail"]
    live.http.patch(f"{path}/settings", json={"calibrate_by": ["carrier"]}).raise_for_status()
    live.send([{"model": model, "id": 1, "score": 0.3, "segments": {"airline": "DL"}}])
    (warning,) = live.get(path)["warnings"]
    assert warning.startswith("calibrate_by names carrier,")
    assert warning.endswith("dimensions are: airline.")
    live.send([{"model": model, "id": 2, "score": 0.3, "segments": {"carrier": "DL"}}])
    assert live.get(path)["warnings"] == []


def test_learned_offsets_wait_for_approval_and_are_then_applied(live, model):
    path, draw = f"/v1/models/{model}", np.random.default_rng(0)
    live.http.patch(f"{path}/settings", json={"calibrate_by": ["c"], "refit": "approve"}).raise_for_status()
    for _ in range(4):
        logits, shifts = draw.normal(0, 1, 5000), draw.choice([-0.7, 0.7], 5000)
        outcomes, segments = draw.random(5000) < expit(logits + shifts), np.where(shifts > 0, "a", "b")
        live.send_columns(model=model, logit=logits, outcome=outcomes, segments={"c": segments.tolist()})
    proposal = live.get(path)["awaiting_approval"]
    assert live.get(f"{path}/calibrator")["version"] == 0
    assert proposal["offsets"]["c"] == pytest.approx({"a": 0.7, "b": -0.7}, abs=0.2)
    page = live.http.get("/", params={"model": model}).text
    assert "2 have offsets" in page
    assert "It would change" not in page  # those figures are the base map's

    live.http.post(f"{path}/approve", json={"proposal": proposal["id"]}).raise_for_status()
    answer = live.http.post(f"{path}/apply", json={"logit": 0, "segments": {"c": "a"}}).json()
    assert answer["served"] == pytest.approx(
        expit(proposal["params"].get("b", 0) + proposal["offsets"]["c"]["a"])
    )
