"""Several workers on one Redis Cluster, as real processes."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from scenarios.programs import wait_until
from scenarios.redis import RedisCluster, RedisServer
from tests.support.faults import MODELS, asking, assert_same_as_undisturbed, bodies, deliver, insist
from tests.support.kafka import MockKafka


def shares(workers):
    pattern = r"^calibwatch_owned_partitions (\d+)"
    return sorted(int(re.search(pattern, each.http.get("/metrics").text, re.M)[1]) for each in workers)


def listed(worker):
    return [status["model"] for status in asking(worker)("/v1/models")["models"]]


def exported(workers):
    text = "".join(worker.http.get("/metrics").text for worker in workers)
    return sorted(re.findall(r'^calibwatch_drift_alarm\{model="(\w)"', text, re.M))


def test_kill_one_pause_one_add_one_and_fail_over_a_primary(service, tmp_path):
    sent = list(bodies(100))
    parts = iter([(sent[start : start + 60], start) for start in range(0, len(sent), 60)])
    with RedisCluster(tmp_path) as cluster, ThreadPoolExecutor(1) as pool:
        settings = {"store": cluster.url, "redis_min_replicas": 1, "lease": 3, "checkpoint_interval": 1}
        workers = [service(**settings) for _ in range(3)]
        wait_until(lambda: shares(workers) == [5, 5, 6])
        deliver(workers, *next(parts))

        load = pool.submit(deliver, workers, *next(parts))
        workers.pop(0).stop(signal.SIGKILL)
        wait_until(lambda: shares(workers) == [8, 8])
        load.result()

        load, paused = pool.submit(deliver, workers, *next(parts)), workers.pop(0)
        paused.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: shares(workers) == [16])
        load.result()
        paused.process.send_signal(signal.SIGCONT)
        workers.insert(0, paused)

        load = pool.submit(deliver, workers, *next(parts))
        workers.append(service(**settings))
        load.result()

        load = pool.submit(deliver, workers, *next(parts))
        cluster.fail_over().start()
        load.result()

        wait_until(lambda: shares(workers) == [5, 5, 6])
        for worker in workers:
            assert_same_as_undisturbed(asking(worker), sent)
            wait_until(lambda worker=worker: listed(worker) == list(MODELS))
        wait_until(lambda: exported(workers) == list(MODELS))
        pins = [insist([worker], "POST", "/v1/models/a/pin", json={"version": 0}) for worker in workers]
        versions = {asking(worker)("/v1/models/a/calibrator")["version"] for worker in workers}
        assert versions == {pins[-1]["version"]}


def test_two_workers_agree_on_orders_deletions_and_the_last_maps(service, tmp_path):
    def accepts(prefix):
        events = [{"model": prefix + name, "score": 0.5, "outcome": 1} for name in MODELS]
        return workers[0].http.post("/v1/events", json=events).json().get("accepted") == len(MODELS)

    paths = [f"/v1/models/{name}" for name in MODELS]
    with RedisServer(tmp_path) as server:
        workers = [service(store=server.url, max_models=len(MODELS)) for _ in range(2)]
        wait_until(lambda: shares(workers) == [8, 8])
        assert accepts("")
        for path in paths:
            for b in (1, 5):
                insist(
                    workers, "PUT", f"{path}/calibrator", json={"method": "platt", "params": {"a": 1, "b": b}}
                )
            assert [asking(each)(f"{path}/calibrator")["version"] for each in workers] == [2, 2]
            for worker in workers:
                answer = insist([worker], "POST", f"{path}/rollback", headers={"Idempotency-Key": "once"})
                assert answer["version"] == 3
        server.kill()
        assert {each.get(f"{path}/calibrator")["version"] for each in workers for path in paths} == {3}

        server.start()
        wait_until(lambda: all(each.ready() for each in workers) and shares(workers) == [8, 8])
        for path in paths:
            insist(workers, "DELETE", path, headers={"Idempotency-Key": "once"})
        wait_until(lambda: accepts("new "))


def test_moving_from_sqlite_to_redis_keeps_history_pending_predictions_and_versions(service, tmp_path):
    sent, old = list(bodies(40)), service()
    deliver([old], sent[:90])
    with RedisServer(tmp_path) as server:
        for command, store in (("backup", old.settings["store"]), ("restore", server.url)):
            arguments = [command, tmp_path / "backup", "--store", store]
            subprocess.run([sys.executable, "-m", "calibwatch", *arguments], check=True)
        new = service(store=server.url)
        deliver([new], sent[90:], 90)
        assert_same_as_undisturbed(new.get, sent)


def test_kafka_topics_join_and_a_redelivery_counts_once_even_without_ids(service):
    def messages(**fields):
        return [json.dumps({"id": number} | fields).encode() for number in range(500)]

    with MockKafka() as kafka:
        kafka.send("predictions", messages(score=0.5), partition=0)
        kafka.send("outcomes", [*messages(outcome=1), b"poison", *messages(id=None, score=0.5, outcome=0)])
        table = f'[kafka]\nbrokers = "{kafka.brokers}"\ntopics = ["predictions", "outcomes"]\n'
        for group in ("first", "second"):  # a new group is sent every message again
            running = service(f'{table}group = "{group}"')
            wait_until(lambda group=group: kafka.committed("outcomes", group) == 1001)
            wait_until(lambda group=group: kafka.committed("predictions", group) == 500)
            counts = running.get("/v1/models/default")["counts"]
            assert (counts["received"], counts["pairs"], counts["duplicate"]) == (1500, 1000, 0)
            letters = wait_until(lambda running=running: running.get("/v1/dead-letters")["dead_letters"])
            assert len(letters) == 1
            lag = 'calibwatch_source_lag_messages{source="kafka"} 0.0'
            wait_until(lambda running=running, lag=lag: lag in running.http.get("/metrics").text)
            assert running.stop() == 0
