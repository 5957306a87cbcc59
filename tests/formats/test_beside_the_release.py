"""The real 0.1.0, as a worker and as a client, beside this release."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from scenarios.programs import wait_until
from scenarios.redis import RedisServer
from scenarios.service import Service
from tests.formats import fleet
from tests.formats.released import unpack_release

MODELS = [f"model-{number}" for number in range(8)]
OLD_CLIENT = """
import json, sys
import calibwatch.client

with calibwatch.client.Client(sys.argv[1]) as client:
    model = client.model("fraud")
    model.wait_for_calibrator(60)
    served = [model.serve(number, 0.5, segments={"shop": "a"}) for number in range(10)]
    for number in range(10):
        model.log_outcome(number, number < 4)
    client.model("digits").log_prediction(None, scores=[0.2, 0.3, 0.5], outcome=2)
    client.flush(60)
    print(json.dumps([calibwatch.client.__file__, served[0], client.stats().accepted]))
"""
OLD_CLIENT_WITH_TWO_SCORES = """
import json, sys, time
import calibwatch.client

with calibwatch.client.Client(sys.argv[1], refresh_interval_seconds=0.05) as client:
    model = client.model(sys.argv[2])
    for number in range(1200):
        served = model.serve(number, scores=[0.5, 0.5])
        if served[1] != 0.5:
            break
        time.sleep(0.05)
    print(json.dumps([served.tolist(), client.stats().rejected]))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


def test_the_old_client_works_with_this_service(release, service):
    running = service()
    fleet.register(running, "fraud", {"method": "platt", "params": {"a": 1, "b": -1}})
    command = [sys.executable, "-c", OLD_CLIENT, running.url]
    source, served, accepted = json.loads(subprocess.check_output(command, env=os.environ | release))
    assert source.startswith(release["PYTHONPATH"].split(":")[0])
    assert (served, accepted) == (pytest.approx(0.268941, abs=1e-6), 21)
    report = running.get("/v1/models/fraud/report", view="served", segment="shop:a")
    assert (report["n"], report["base_rate"], report["mean_score"]) == (10, 0.4, pytest.approx(served))
    assert running.get("/v1/models/digits/report")["n"] == 1


def test_the_old_client_calibrates_two_scores(release, service):
    running = service()
    running.send({"model": "known", "scores": [0.5, 0.5], "outcome": 1})
    for name in ("known", "new"):
        fleet.register(running, name, {"method": "platt", "params": {"a": 1, "b": -1}})
        command = [sys.executable, "-c", OLD_CLIENT_WITH_TWO_SCORES, running.url, name]
        served, rejected = json.loads(subprocess.check_output(command, env=os.environ | release))
        assert (served, rejected) == (pytest.approx([0.731059, 0.268941], abs=1e-6), 0)
        assert "two classes" in running.get(f"/v1/models/{name}")["warnings"][0]


def test_a_model_that_the_release_left_at_its_limit_recovers(release, tmp_path):
    ids, scores = list(range(3000)), [0.5] * 3000
    with contextlib.closing(Service(tmp_path, max_ids=2000, partitions=1)) as service:
        service.environment = release
        service.start().send_columns(id=ids, score=scores)
        assert service.get("/v1/models/default")["counts"]["rejected"] == 1000
        service.stop()
        service.environment = {}
        service.start().send_columns(id=[3000 + each for each in ids], score=scores)
        service.send_columns(id=list(range(6000)), outcome=[0, 1] * 3000)
        status = service.get("/v1/models/default")
        assert (status["counts"]["rejected"], status["thinned_by"]) == (1000, "max_ids")
        assert status["counts"]["pairs"] == pytest.approx(5000 * status["sample_rate"], rel=0.1)


def test_an_old_worker_beside_a_new_one_harms_nothing(release, tmp_path):
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path))
        settings = {"store": redis.url, "partitions": 4, "checkpoint_interval": "1h"}
        old, new = (stack.enter_context(contextlib.closing(Service(tmp_path, **settings))) for _ in range(2))
        old.environment = release
        old.start()
        for model in MODELS:
            fleet.send_pairs(old, model, 0, 1000, shift=1.5)
        redis.client.xadd("calibwatch:events", {"json": json.dumps({"model": "streamed", "score": 0.5})})
        wait_until(lambda: len(old.get("/v1/models")["models"]) == len(MODELS) + 1)
        served = {model: old.get(f"/v1/models/{model}/calibrators")["versions"][-1] for model in MODELS}
        assert all(each["version"] for each in served.values())

        new.start()
        for first, worker in enumerate([new, old, new, old]):
            for model in MODELS:
                worker.send({"model": model, "id": 1000 + first, "score": 0.5, "outcome": 1})
        wait_until(lambda: "from a newer release" in old.log.read_text())
        for model in MODELS:
            assert new.get(f"/v1/models/{model}/calibrator")["params"] == served[model]["params"]
        old.stop()

        wait_until(lambda: new.get("/v1/models")["complete"])
        assert new.get("/v1/models/streamed")["counts"]["received"] == 1
        for model in MODELS:
            counts = new.get(f"/v1/models/{model}")["counts"]
            assert (counts["received"], counts["counted"]) == (1004, 1004)
            current = new.get(f"/v1/models/{model}/calibrator")
            assert (current["version"], current["params"]) == (
                served[model]["version"],
                served[model]["params"],
            )

        new.stop()
        before = redis.client.hgetall(next(redis.client.scan_iter("calibwatch:0:*:values")))
        assert old.launch().process.wait(120) == 1
        assert "from a newer release" in old.log.read_text().splitlines()[-1]
        assert redis.client.hgetall(next(redis.client.scan_iter("calibwatch:0:*:values"))) == before
