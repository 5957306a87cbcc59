"""Whatever is stuck, a peer, a pipe or the engine, the rest goes on or says so."""

import contextlib
import json
import logging
import os
import select
import socket
import threading

import httpx
import pytest
import structlog

from calibwatch import logs
from calibwatch.api import bodies, connections
from calibwatch.engine.partition import Partition
from calibwatch.server import serving
from calibwatch.settings import Settings
from calibwatch.store import open_store
from calibwatch.worker import progress
from calibwatch.worker.leases import Leases
from scenarios.programs import wait_until
from scenarios.redis import RedisServer

PAIR = {"score": 0.5, "outcome": 1}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A service in this process, whose limits a test can shorten. It logs to a pipe that nobody reads."""
    unread, descriptor = os.pipe()
    settings = Settings(
        store=f"sqlite:///{tmp_path_factory.mktemp('hangs')}/db", port=0, partitions=2, lease=1
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "_STANDARD_ERROR", descriptor)
        patch.setattr(logs, "FLUSH_SECONDS", 0)
        patch.setattr(threading, "excepthook", threading.excepthook)
        patch.setattr(logging.root, "handlers", [])
        with (
            serving(settings) as (worker, url),
            httpx.Client(base_url=url, timeout=60, trust_env=False) as http,
        ):
            wait_until(lambda: http.get("/readyz").is_success, timeout=200)
            yield worker, http
        os.close(unread)
    structlog.reset_defaults()
    logging.captureWarnings(False)


def connected(http):
    return socket.create_connection((http.base_url.host, http.base_url.port), timeout=60)


def head(length, path="/v1/events"):
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: localhost",
        "Content-Type: application/json",
        f"Content-Length: {length}",
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def until_closed(peer):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while more := peer.recv(1 << 20):
            received += more
    return received


def test_a_log_that_nobody_reads_holds_nothing_up(served):
    _, http = served
    for _ in range(2 * logs.LINES_WAITING):
        structlog.get_logger("calibwatch").error("x" * 100)
    for version in (1, 2):
        assert http.put("/v1/models/m/calibrator", json={"method": "identity"}).json()["version"] == version
    assert "calibwatch_dropped_log_lines 0.0" not in http.get("/metrics").text


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (head(2)[:30], b""),
        (head(100) + b"[", b"HTTP/1.1 408"),
    ],
    ids=["nothing", "half a head", "half a body"],
)
def test_a_stalled_request_is_closed(served, monkeypatch, sent, answer):
    monkeypatch.setattr(connections, "PEER_SECONDS", 0.5)
    monkeypatch.setattr(bodies, "SILENCE_SECONDS", 0.1)
    with connected(served[1]) as peer:
        peer.sendall(sent)
        assert until_closed(peer)[:12] == answer


def test_an_answer_that_nobody_reads_is_given_up(served, monkeypatch):
    monkeypatch.setattr(connections, "PEER_SECONDS", 0.5)
    body = json.dumps({"logit": [1] * 1_000_000}).encode()
    with connected(served[1]) as peer:
        peer.sendall(head(len(body), "/v1/models/m/apply") + body)
        assert peer.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: "apply" in served[1].get("/metrics").text)
        assert not until_closed(peer).endswith(b"0\r\n\r\n")


def test_half_sent_uploads_share_a_bounded_room_and_shut_out_nobody(served):
    _, http = served
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(connected(http)) for _ in range(10)]
        for peer in peers:
            peer.sendall(head(16 << 20) + b" " * (15 << 20))
        assert select.select(peers, [], [], 60)[0][0].recv(12) == b"HTTP/1.1 429"
        assert http.post("/v1/events", json=[PAIR] * 10_000).status_code == 202
    large = {"content": json.dumps(PAIR).ljust(15 << 20), "headers": {"Content-Type": "application/json"}}
    wait_until(lambda: http.post("/v1/events", **large).status_code == 202)


def test_a_stalled_engine_fails_the_probes_and_gives_up_its_leases(served, monkeypatch):
    worker, http = served
    stuck, freed, apply = threading.Event(), threading.Event(), Partition.apply
    monkeypatch.setattr(Partition, "apply", lambda *both: (stuck.set(), freed.wait(), apply(*both)))
    try:
        http.post("/v1/events", json=PAIR | {"model": "stuck"}).raise_for_status()
        assert stuck.wait(60)
        with monkeypatch.context() as patch:
            patch.setattr(progress, "STALL_SECONDS", 0.1)
            wait_until(lambda: worker.store.owners() == {})
            for probe in ("/healthz", "/readyz"):
                assert (http.get(probe).status_code, "no progress" in http.get(probe).text) == (503, True)
            assert 'calibwatch_problem{kind="engine_stalled"} 1' in http.get("/metrics").text
            assert "engine_stalled" in http.get("/v1/models").text
            assert http.get("/v1/models/stuck/calibrator").status_code == 200
    finally:
        freed.set()
    assert wait_until(lambda: http.get("/v1/models/stuck").json().get("counts"))["pairs"] == 1
    assert http.get("/healthz").status_code == 200


def test_two_workers_with_one_url_settle_on_a_share_each_and_say_so(tmp_path):
    with RedisServer(tmp_path) as server, contextlib.closing(open_store(Settings(store=server.url))) as store:
        twins = [Leases(store, "http://127.0.0.1:1", 600) for _ in range(2)]

        def held_after_a_round():
            for each in twins:
                each.refresh()
                for lease in list(each.held.values())[each.share :]:
                    each.give_back(lease)
            return [dict(each.held) for each in twins]

        *_, settled, again = (held_after_a_round() for _ in range(6))
        assert settled == again
        assert list(map(len, settled)) == [8, 8]
        assert not twins[0].url_is_shared()
        twins[0]._ttl = 0
        assert twins[0].url_is_shared()
