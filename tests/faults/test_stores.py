import contextlib
import resource
import sqlite3
from pathlib import Path

import pytest

from scenarios.programs import wait_until
from scenarios.redis import RedisServer, ReplyDropper
from scenarios.service import Service
from tests.support.faults import asking, assert_same_as_undisturbed, bodies, deliver

SENT = list(bodies(40))


def assert_refuses_but_serves(running, calibrator):
    response = running.http.post("/v1/batches", json=SENT[90], headers={"Idempotency-Key": "90"})
    assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
    wait_until(lambda: running.http.get("/readyz").status_code == 503)
    assert running.get("/v1/models/f/calibrator") == calibrator
    assert running.http.get("/healthz").status_code == 200


def first_part(running):
    deliver([running], SENT[:90])
    assert_same_as_undisturbed(asking(running), SENT[:90])
    assert running.get("/v1/models/f")["calibrator_version"] > 0
    return running.get("/v1/models/f/calibrator")


def the_rest(running):
    deliver([running], SENT[90:], 90)
    wait_until(running.ready)
    assert_same_as_undisturbed(asking(running), SENT)


def test_redis_restarted_out_of_memory_and_losing_replies(service, tmp_path):
    with RedisServer(tmp_path) as server, ReplyDropper(server) as proxy:
        running = service(store=proxy.url, checkpoint_interval=0.3)
        for number in (0, 10, 20):
            deliver([running], SENT[number : number + 5], number)
            proxy.drop_reply_to(b"Events")
            deliver([running], SENT[number + 5 : number + 10], number + 5)
        calibrator = first_part(running)

        server.kill()
        assert_refuses_but_serves(running, calibrator)
        server.start()
        wait_until(running.ready)
        asking(running)("/v1/models/f")

        server.client.config_set("maxmemory", 1)
        assert_refuses_but_serves(running, calibrator)
        server.client.config_set("maxmemory", 0)
        the_rest(running)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's files")
def test_a_full_disk(service):
    running = service(checkpoint_interval=0.3)
    calibrator = first_part(running)
    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert_refuses_but_serves(running, calibrator)
    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    the_rest(running)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux, for a file that is always full")
def test_logs_that_cannot_be_written_stop_nothing(tmp_path):
    with contextlib.closing(Service(tmp_path)) as running:
        running.launch(log=Path("/dev/full")).wait_until_ready()
        first_part(running)
        the_rest(running)


def test_a_full_log_answers_429_until_it_is_counted(service):
    running = service(max_backlog_mb=0.05)
    statuses = []
    for number, body in enumerate(SENT):
        headers = {"Idempotency-Key": str(number)}
        statuses.append(running.http.post("/v1/batches", json=body, headers=headers).status_code)
        deliver([running], [body], number)
    assert set(statuses) == {202, 429}
    assert_same_as_undisturbed(asking(running), SENT)


def refusal(tmp_path, **settings):
    with contextlib.closing(Service(tmp_path, **settings)) as refused:
        assert refused.launch().process.wait(120) == 1
        return refused.log.read_text().splitlines()[-1]


def test_a_second_worker_and_damaged_state_are_refused_and_nothing_is_overwritten(service, tmp_path):
    running = service()
    first_part(running)
    assert "another" in refusal(tmp_path)
    assert running.stop() == 0
    with contextlib.closing(sqlite3.connect(tmp_path / "calibwatch.db", isolation_level=None)) as file:
        (value,) = file.execute("SELECT value FROM state WHERE key = ?", (b"model\tf",)).fetchone()
        file.execute("UPDATE state SET value = ? WHERE key = ?", (value[:-1] + b"?", b"model\tf"))
        before = file.execute("SELECT * FROM state ORDER BY 1, 2").fetchall()
    assert "checksum" in refusal(tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "calibwatch.db")) as file:
        assert file.execute("SELECT * FROM state ORDER BY 1, 2").fetchall() == before


def test_a_redis_that_would_evict_is_refused_without_showing_its_password(tmp_path):
    with RedisServer(tmp_path, password="hunter2", maxmemory="1gb", maxmemory_policy="allkeys-lru") as server:
        message = refusal(tmp_path, store=server.url)
    assert "allkeys-lru" in message
    assert "hunter2" not in message


def test_a_source_that_is_down_shows_in_the_metrics(service, tmp_path):
    with RedisServer(tmp_path) as server:
        running = service(stream_url=server.url)
        wait_until(lambda: 'source_lag_messages{source="redis"}' in running.http.get("/metrics").text)
    wait_until(lambda: 'source_lag_messages{source="redis"}' not in running.http.get("/metrics").text)
    assert 'source_errors_total{source="redis"} 0.0' not in running.http.get("/metrics").text
