import math

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from calibwatch.client import Client
from scenarios.programs import wait_until


def platt(version, a=0.5, b=-1.0):
    return {"version": version, "method": "platt", "params": {"a": a, "b": b}}


def following(client, name="m", version=None):
    model = client.model(name, version)
    assert model.wait_for_calibrator(30)
    return model


def test_binary_outputs_get_the_current_map(stub, client):
    stub.calibrator = platt(4)
    model = following(client)
    assert model.calibrate(0.8) == (pytest.approx(expit(0.5 * logit(0.8) - 1)), 4)
    for z in np.linspace(-50, 50, 201):
        assert model.calibrate(logit=z).probability == pytest.approx(expit(0.5 * z - 1), rel=1e-10, abs=0)
    assert 0 < model.serve("a", 0.0) < model.serve("b", 1.0) < 1


def test_k_class_outputs_get_the_current_map(stub, client):
    stub.calibrator = {"version": 1, "method": "temperature", "params": {"temperature": 2.0}}
    model, logits = following(client), np.array([2.0, 0.0, -1.0])
    assert model.serve("a", logits=logits) == pytest.approx(softmax(logits / 2))
    assert model.serve("b", scores=softmax(logits)) == pytest.approx(softmax(logits / 2))


def test_a_map_for_other_classes_is_not_applied_or_stamped(stub, client):
    stub.calibrator = platt(4)
    assert following(client).serve("a", scores=[0.2, 0.3, 0.5]) == pytest.approx([0.2, 0.3, 0.5])
    assert client.flush(30)
    assert stub.events()[0]["calibrator_version"] == 0


def test_what_cannot_be_calibrated_comes_back_as_it_was(stub, client):
    stub.calibrator = platt(4)
    model = following(client)
    assert (model.serve("a", 1.5), model.calibrate("high")) == (1.5, ("high", 0))
    assert math.isnan(model.serve("a", logit="high"))
    assert model.serve(object(), 0.5) == pytest.approx(expit(-1))


def test_the_stamp_is_the_version_applied_even_while_versions_change(stub, client):
    model, served = following(client), []
    while model.calibrator_version < 10:
        stub.calibrator = platt(model.calibrator_version + 1, b=(model.calibrator_version + 1) / 10)
        served.append(model.serve(len(served), 0.5))
    assert client.flush(60)
    stamps = {int(event["id"]): event["calibrator_version"] for event in stub.events()}
    assert len(set(stamps.values())) >= 5
    assert np.allclose(np.array(served)[list(stamps)], expit(np.array(list(stamps.values())) / 10))


def test_each_line_asks_for_its_own_map_and_then_by_etag(stub):
    with Client(stub.url, "secret", refresh_interval_seconds=0.02) as client:
        client.model("../a b?")
        client.model("m", "1&x=2")
        wait_until(lambda: len(set(stub.gets)) == 4)
    paths = ["%2E%2E%2Fa%20b%3F/calibrator?model_version=", "m/calibrator?model_version=1%26x%3D2"]
    assert set(stub.gets) == {
        (f"/v1/models/{path}", code, "Bearer secret") for path in paths for code in (200, 304)
    }
    assert [code for _, code, _ in stub.gets].count(200) == 2


@pytest.mark.parametrize(
    "broken",
    [{"version": 5, "method": "newer", "params": {}}, platt(5, a="x"), platt(5, a=None), {"detail": "?"}],
)
def test_a_map_that_cannot_be_used_leaves_the_last_one_in_place(stub, client, broken):
    stub.calibrator = platt(4)
    model = following(client)
    stub.calibrator = broken
    assert wait_until(lambda: client.stats().last_problem).startswith("cannot refresh")
    assert model.calibrate(0.5) == (pytest.approx(expit(-1)), 4)
    stub.calibrator = platt(6)
    wait_until(lambda: model.calibrator_version == 6)
