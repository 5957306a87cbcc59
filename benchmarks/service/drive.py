"""Sends traffic to real services, and times it from the first byte until the counts show it."""

import contextlib
import http.client
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scenarios.redis import RedisServer
from scenarios.service import Service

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


def wait_for(service, events, fate="counted", models=1):
    """One model is asked directly, which is cheaper than the list."""
    while True:
        if models == 1:
            seen = service.http.get("/v1/models/m0").json().get("counts", {}).get(fate, 0)
        else:
            seen = counts(service)[fate]
        if seen >= events:
            assert seen == events
            return
        time.sleep(0.02)


def timed_http(services, route, bodies, workload, before=0, senders=2):
    started = time.perf_counter()
    post_all(services, route, bodies, senders)
    wait_for(services[0], before + workload.events, "received" if before else "counted", workload.models)
    return workload.events / (time.perf_counter() - started)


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
    key = preload(client, entries)
    started = time.perf_counter()
    client.rename(key, STREAM)
    wait_for(service, workload.events)
    return workload.events / (time.perf_counter() - started)


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
