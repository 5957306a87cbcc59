"""Sends traffic to real services, and times it from the first byte until the counts show it."""

import contextlib
import http.client
import os
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from calibwatch.engine.records import partition_of
from scenarios.programs import wait_until
from scenarios.redis import RedisServer
from scenarios.service import Service

STORES = {"sqlite": "SQLite", "redis": "Redis"}
PARTITIONS = 16
STREAM = "calibwatch:events"
COLUMNS = ("/v1/batches", "application/json")
LINES = ("/v1/events", "application/x-ndjson")


@contextlib.contextmanager
def redis_server():
    """With the append-only file on, as the docs ask."""
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder), appendfsync="everysec") as server,
    ):
        yield server


@contextlib.contextmanager
def running(store, workers=1, streams=False, **settings):
    """Yields the services and the Redis server, if one is needed."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(redis_server()) if store == "redis" or streams else None
        if server:
            settings["store" if store == "redis" else "stream_url"] = server.url
        services = [
            stack.enter_context(contextlib.closing(Service(folder, **settings))) for _ in range(workers)
        ]
        for service in services:
            service.start()
        yield services, server


def post_all(services, route, bodies, senders=2, pause_seconds=0.0):
    """Bodies go out in order over a few connections; a refused one is sent again."""
    (path, media_type), queue, started = route, iter(enumerate(bodies)), time.perf_counter()

    def sender(service):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", service.port)) as connection:
            for number, body in queue:
                time.sleep(max(started + number * pause_seconds - time.perf_counter(), 0))
                while True:
                    connection.request("POST", path, body, {"Content-Type": media_type})
                    response = connection.getresponse()
                    answer = response.read()
                    if response.status != 429:
                        break
                    time.sleep(0.05)
                assert response.status == 202 and b'"rejected":[]' in answer, answer[:300]  # noqa: PT018

    targets = [services[number % len(services)] for number in range(max(senders, len(services)))]
    with ThreadPoolExecutor(len(targets)) as pool:
        list(pool.map(sender, targets))


def counts(service):
    models = service.get("/v1/models")["models"]
    return {name: sum(model["counts"][name] for model in models) for name in ("received", "counted")}


def catch_up(service, workload):
    """A question about a model is answered once its partition has counted all that was acknowledged."""
    for name in {partition_of(name, PARTITIONS): name for name in workload.names()}.values():
        service.get(f"/v1/models/{name}")


def forget_all(service):
    service.http.delete("/v1/models", params={"match": "*"}).raise_for_status()


def timed(service, send, workload):
    """Events a second, and for each second of the service's CPU time."""
    before = counts(service)["counted"]
    started, cpu_before = time.perf_counter(), cpu_seconds(service.process.pid)
    send()
    catch_up(service, workload)
    spent = np.array([time.perf_counter() - started, cpu_seconds(service.process.pid) - cpu_before])
    assert counts(service)["counted"] - before == workload.events
    return workload.events / spent


def timed_http(service, route, bodies, workload, senders=2):
    return timed(service, partial(post_all, [service], route, bodies, senders), workload)


def preload(client, entries, key="preloaded"):
    """The producer's work is kept out of the timing: the stream is filled first, under another name."""
    pipeline = client.pipeline(transaction=False)
    for entry in entries:
        pipeline.xadd(key, entry)
        if len(pipeline) >= (20 if "json" in entry and len(entry["json"]) > 10_000 else 5000):
            pipeline.execute()
    pipeline.execute()
    return key


def timed_stream(service, client, entries, workload):
    key, path = preload(client, entries), f"/v1/models/{workload.names()[0]}"

    def is_counted():
        return service.http.get(path).json().get("counts", {}).get("received") == workload.events

    def send():
        client.rename(key, STREAM)
        wait_until(is_counted, timeout=600)

    return timed(service, send, workload)


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def figure_of(pid, file, name):
    """A number from one of the process's files in /proc; 0 once it has ended."""
    found = re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def resident_bytes(pid):
    return figure_of(pid, "status", "VmRSS") * 1024
