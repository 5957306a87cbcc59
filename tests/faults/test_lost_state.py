"""The store loses what it held, and production goes on with the right map."""

import re
import time

import pytest

from calibwatch.client import Client
from scenarios.engine import traffic
from scenarios.programs import wait_until
from scenarios.redis import RedisServer
from tests.support.faults import insist

PLATT = {"method": "platt", "params": {"a": 1.0, "b": -1.0}}


def problems(running):
    shown = re.findall(r'calibwatch_problem\{kind="(\w+)"\} 1', running.http.get("/metrics").text)
    return set(shown) & {each["kind"] for each in running.get("/v1/models")["problems"]}


def not_ready_because(running, cause):
    return wait_until(lambda: cause in running.http.get("/readyz").text)


def test_a_client_keeps_its_map_until_a_person_says_otherwise(service, tmp_path):
    def has_asked_again(client):
        before = client._background.outbox.problems
        return wait_until(lambda: client._background.outbox.problems > before + 6)

    with RedisServer(tmp_path) as server:
        running = service(store=server.url, partitions=2, lease=2)
        for name in ("pinned", "free", "deleted"):
            running.http.put(f"/v1/models/{name}/calibrator", json=PLATT).raise_for_status()
        running.http.post("/v1/models/pinned/pin").raise_for_status()
        with Client(running.url, map_dir=tmp_path / "maps", refresh_interval_seconds=0.05) as client:
            pinned, free, deleted = models = [client.model(name) for name in ("pinned", "free", "deleted")]
            assert all(model.wait_for_calibrator(60) for model in models)
            served = pinned.calibrate(0.5)
            running.http.delete("/v1/models/deleted").raise_for_status()
            wait_until(lambda: deleted.calibrator_version == 0)
            assert problems(running) == set()

            time.sleep(1)  # a model's lives are told apart by the second in which they began
            server.client.flushall()
            wait_until(lambda: problems(running) == {"state_lost", "maps_lost"})
            wait_until(lambda: "nobody deleted it" in client.stats().last_problem)
            assert "the store was emptied" in running.log.read_text()
            assert pinned.calibrate(0.5) == free.calibrate(0.5) == served
            with Client(running.url, map_dir=tmp_path / "maps") as started_since:
                assert started_since.model("pinned").wait_for_calibrator(60)
                assert started_since.model("pinned").calibrate(0.5) == served

            scores, outcomes = (each.tolist() for each in traffic(0, 8000, shift=1))
            for name in ("pinned", "free"):
                insist(
                    [running],
                    "POST",
                    "/v1/batches",
                    json={"model": name, "score": scores, "outcome": outcomes},
                )
            wait_until(lambda: free.calibrate(0.5).probability > 0.5)
            assert insist([running], "GET", "/v1/models/pinned")["calibrator_version"] > 0
            has_asked_again(client)
            assert pinned.calibrate(0.5) == served
            insist([running], "DELETE", "/v1/models/pinned")
            wait_until(lambda: pinned.calibrate(0.5) == (pytest.approx(0.5), 0))

        server.client.config_set("maxmemory-policy", "allkeys-lru")
        not_ready_because(running, "allkeys-lru")
        server.client.config_set("maxmemory-policy", "noeviction")
        wait_until(running.ready)
        server.client.delete("calibwatch:0:{460}:values")
        not_ready_because(running, "evicted or deleted")
        assert "calibwatch_store_up 0" in running.http.get("/metrics").text
