"""Many ids, models and model versions: memory, restarts, scrapes and writes."""

import contextlib
import http.client
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import numpy as np

from benchmarks import table
from benchmarks.service.drive import (
    COLUMNS,
    catch_up,
    counts,
    figure_of,
    forget_all,
    post_all,
    resident_bytes,
    running,
    timed_http,
)
from benchmarks.service.workload import Workload
from calibwatch.engine.timeline import HEARTBEAT_SECONDS
from scenarios.engine import DAY, Engine, traffic
from scenarios.programs import wait_until

CALIBRATOR = "/v1/models/m0/calibrator"
LOAD_SECONDS = 15
FIRST_CHECKPOINT_SECONDS, IDLE_SECONDS = 75, 2 * HEARTBEAT_SECONDS
NEXT_SERIES = b"\ncalibwatch_"


def ids(options):
    """Half the ids wait and half are joined. Unbiased labels keep the drift test running meanwhile."""
    waiting = Workload(options.ids // 2, labelled=False, first_id=10**9)
    joined = Workload(options.ids, first_id=2 * 10**9)
    extras = [Workload(options.events // 2, first_id=number * 10**8) for number in range(options.repeats)]
    with running(options.store, labels_are_unbiased=True) as ((service,), _):
        idle, empty = resident_bytes(service.process.pid), []
        for extra in extras:
            empty.append(timed_http(service, COLUMNS, extra.column_bodies(), extra)[0])
            forget_all(service)
        post_all([service], COLUMNS, joined.column_bodies() + waiting.column_bodies())
        catch_up(service, joined)
        grown = resident_bytes(service.process.pid) - idle
        full = [timed_http(service, COLUMNS, extra.column_bodies(), extra)[0] for extra in extras]
        served, ready, slowest = np.array([_restart(service) for _ in range(options.repeats)]).T
    table.head(f"With {options.ids:,} ids, half of them joined", "Measured")
    table.row("Resident bytes for each", f"{grown / options.ids:.0f}")
    table.row("Share of the rate without them", table.spread(np.divide(full, empty)))
    table.row("Seconds from a start after `kill -9` until the calibrator is served", table.spread(served))
    table.row("The slowest answer for it from then on, in seconds", table.spread(slowest))
    table.row("Seconds until the state is loaded", table.spread(ready))


def _restart(service):
    def is_served():
        with contextlib.suppress(httpx.TransportError):
            return service.get(CALIBRATOR) == calibrator

    catch_up(service, Workload(0))
    calibrator, before, waits = service.get(CALIBRATOR), counts(service), [0]
    service.stop(signal.SIGKILL)
    started = time.perf_counter()
    service.launch()
    wait_until(is_served, interval=0.02)
    served = time.perf_counter() - started
    while not service.ready():
        asked = time.perf_counter()
        assert is_served()
        waits.append(time.perf_counter() - asked)
        time.sleep(0.05)
    ready = time.perf_counter() - started
    assert counts(service) == before
    return served, ready, max(waits)


def _latencies(service, path, while_running, pause_seconds):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", service.port)) as connection:
        while not while_running.done():
            started = time.perf_counter()
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
            assert response.status == 200
            yield 1000 * (time.perf_counter() - started)
            time.sleep(pause_seconds)
    while_running.result()


def queries(options):
    """Asked while events come at half the top rate."""
    drifting, fleet = Workload(options.events, drift_every=30_000), Workload(options.events, models=1000)
    cases = (
        ("The current calibrator, during refits", drifting, CALIBRATOR, 0.005, "full"),
        ("`/metrics` for 1,000 models", fleet, "/metrics", 0.5, "full"),
        ('The same with `metrics = "lean"`', fleet, "/metrics", 0.25, "lean"),
    )
    table.head("At half the top rate", "Calls", "Median, ms", "p99, ms", "Series", "MB")
    for name, workload, path, pause_seconds, metrics in cases:
        bodies = workload.column_bodies()
        with running(options.store, metrics=metrics) as ((service,), _), ThreadPoolExecutor(1) as pool:
            top = timed_http(service, COLUMNS, bodies, workload)[0]
            more = replace(
                workload, events=min(int(LOAD_SECONDS * top / 2), 3 * options.events), first_id=10**9
            )
            sending = pool.submit(post_all, [service], COLUMNS, more.column_bodies(), 2, 2 * more.batch / top)
            waits = list(_latencies(service, path, sending, pause_seconds))
            text = service.http.get(path).content
        size = (
            map(table.figure, (text.count(NEXT_SERIES), len(text) / 1e6)) if path == "/metrics" else ("", "")
        )
        table.row(name, f"{len(waits):,}", *map(table.figure, np.percentile(waits, [50, 99])), *size)


def writes(options):
    """Neither figure depends on the machine's speed."""
    table.head("Writes", "Kilobytes")
    for versions in (1, 100):
        engine = Engine()
        for version in range(versions):
            scores, outcomes = traffic(version, 20_000)
            engine.send_columns(engine.now + 1, model_version=version, score=scores, outcome=outcomes)
        engine.rest().save()
        engine.send([{"model_version": 0, "score": 0.3, "outcome": 1}], engine.now + 1)
        written = sum(len(value or b"") for value in engine.save().values())
        name = f"The checkpoint after one event to a model with {versions} version{'s' * (versions > 1)}"
        table.row(name, table.figure(written / 1000))
    with running("sqlite") as ((service,), _):
        service.send([{"model": name, "id": "a", "score": 0.5} for name in Workload(0, models=1000).names()])
        time.sleep(FIRST_CHECKPOINT_SECONDS)
        before = figure_of(service.process.pid, "io", "write_bytes")
        time.sleep(IDLE_SECONDS)
        written = figure_of(service.process.pid, "io", "write_bytes") - before
    name = f"A day of 1,000 idle models on SQLite, each with a waiting id, at the rate of {IDLE_SECONDS} s"
    table.row(name, table.figure(written / 1000 * DAY / IDLE_SECONDS))
