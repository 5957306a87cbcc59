"""The service end to end, beside its peers, in one run: python -m benchmarks.service [SECTION...]

Needs Linux and redis-server. The join, the durable store and drift testing are always on.
"""

import argparse
import gc
import http.client
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import redis

from benchmarks.service import baseline
from benchmarks.service.drive import (
    COLUMNS,
    LINES,
    cpu_seconds,
    post_all,
    redis_server,
    resident_bytes,
    running,
    timed_http,
    timed_stream,
    wait_for,
)
from benchmarks.service.workload import Workload
from scenarios.programs import wait_until

STORES = ("sqlite", "redis")
references = {}


def show(name, rate, *against):
    ratios = [f"{rate / references[each]:.2f}x {each}" for each in against if each in references]
    print(f"{name:46}{rate:>12,.0f} events/s   {', '.join(ratios)}", flush=True)


def over_http(store, route, workload, bodies, senders=2):
    with running(store) as (services, _):
        return timed_http(services, route, bodies, workload, senders=senders)


def through_stream(store, workload, entries):
    with running(store, streams=True) as ((service,), server), redis.Redis.from_url(server.url) as client:
        return timed_stream(service, client, entries, workload)


def baseline_rate(events):
    with redis_server() as server, redis.Redis.from_url(server.url, decode_responses=True) as client:
        return baseline.events_per_second(client, Workload(events))


def peers(options):
    references["baseline"] = baseline_rate(options.events // 10)
    show("baseline: redis + pydantic + river", references["baseline"])
    if options.pathway:
        workload = Workload(options.events // 2)
        with tempfile.NamedTemporaryFile() as file:
            file.writelines(workload.line_bodies())
            file.flush()
            command = [options.pathway, Path(__file__).with_name("pathway_peer.py"), file.name]
            pairs, seconds = subprocess.run(command, capture_output=True, check=True).stdout.split()[-2:]
        assert int(pairs) == workload.events // 2
        references["Pathway"] = workload.events / float(seconds)
        show("Pathway, from a file, not durable", references["Pathway"])


def paths(options):
    """A shared machine's speed wanders, so each rate is set against the baseline just before and after it."""
    large, small = Workload(options.events), Workload(options.events // 4)
    columns, lines = large.column_bodies(), large.line_bodies()
    many = [{"json": body} for body in replace(large, batch=1000).line_bodies()]
    fields = [row for rows in small.rows() for row in rows]
    single = [{"json": msgspec.json.encode(row)} for row in fields]
    ways = {
        "column batches": lambda store: over_http(store, COLUMNS, large, columns),
        "JSON lines over HTTP": lambda store: over_http(store, LINES, large, lines),
        "1,000 events per Redis entry": lambda store: through_stream(store, large, many),
        "one event per Redis entry, fields": lambda store: through_stream(store, small, fields),
        "one event per Redis entry, json": lambda store: through_stream(store, small, single),
    }
    gc.freeze()  # or the baseline, which runs in this process, would pay for scanning the workloads
    after = baseline_rate(options.events // 25)
    for store, (name, measure) in product(STORES, ways.items()):
        before, rate, after = after, measure(store), baseline_rate(options.events // 25)
        references["baseline"] = (before + after) / 2
        show(f"{store}: {name}", rate, "baseline", "Pathway")


def requests(options):
    for store in STORES:
        for batch, events, senders in ((100, 400_000, 4), (1, 8000, 16), (1, 4000, 1)):
            workload = Workload(events, batch)
            rate = over_http(store, LINES, workload, workload.line_bodies(), senders)
            show(f"{store}: {batch} per request, {senders} connection(s)", rate, "baseline")


def shapes(options):
    variants = {"one model": {}, "1,000 models": {"models": 1000}, "10 classes": {"classes": 10}}
    variants |= {"100 segments": {"segments": 100}, "a drift every 30,000": {"drift_every": 30_000}}
    workloads = {name: Workload(options.events, **shape) for name, shape in variants.items()}
    for form, route, build in (
        ("columns", COLUMNS, Workload.column_bodies),
        ("lines", LINES, Workload.line_bodies),
    ):
        bodies = {name: build(workload) for name, workload in workloads.items()}
        for store, (name, workload) in product(STORES, workloads.items()):
            rate = over_http(store, route, workload, bodies[name])
            references.setdefault(f"one model ({store}, {form})", rate)
            show(f"{store}: {name}, {form}", rate, f"one model ({store}, {form})")


def ids(options):
    """Half the ids wait and half are joined. Unbiased labels keep the drift test running meanwhile."""
    waiting = Workload(options.ids // 2, labelled=False, first_id=10**9)
    joined, extra = Workload(options.ids, first_id=2 * 10**9), Workload(options.events)
    filling, bodies = joined.column_bodies() + waiting.column_bodies(), extra.column_bodies()
    for store in STORES:
        references["empty"] = over_http(store, COLUMNS, extra, bodies)
        with running(store, labels_are_unbiased=True) as ((service,), _):
            idle, total = resident_bytes(service.process.pid), joined.events + waiting.events
            post_all([service], COLUMNS, filling)
            wait_for(service, total, "received")
            grown = resident_bytes(service.process.pid) - idle
            print(f"{store}: {grown / options.ids:.1f} bytes per id, over {idle / 2**20:.0f} MB when idle")
            show(
                f"{store}: {options.ids:,} ids remembered",
                timed_http([service], COLUMNS, bodies, extra, total),
                "empty",
            )
            service.stop(9)
            started = time.perf_counter()
            wait_for(service.start(), total + extra.events, "received")
            print(f"{store}: answering again {time.perf_counter() - started:.1f} s after kill -9", flush=True)


def latencies(service, path, while_running, pause_seconds):
    connection, seconds = http.client.HTTPConnection("127.0.0.1", service.port), []
    while not while_running.done():
        started = time.perf_counter()
        connection.request("GET", path)
        response = connection.getresponse()
        response.read()
        assert response.status == 200
        seconds.append(time.perf_counter() - started)
        time.sleep(pause_seconds)
    while_running.result()
    return np.array(seconds) * 1000


def queries(options):
    """Asked while events come at half the top rate."""
    cases = (
        (Workload(options.events, drift_every=30_000), "/v1/models/m0/calibrator", 0.005),
        (Workload(options.events, models=1000), "/metrics", 1),
    )
    for workload, path, pause_seconds in cases:
        bodies = workload.column_bodies()
        for store in STORES:
            top = over_http(store, COLUMNS, workload, bodies)
            with running(store) as (services, _), ThreadPoolExecutor(1) as pool:
                started = time.perf_counter()
                sending = pool.submit(post_all, services, COLUMNS, bodies, 2, 2 * workload.batch / top)
                waits = latencies(services[0], path, sending, pause_seconds)
                rate = workload.events / (time.perf_counter() - started)
                wait_for(services[0], workload.events, models=workload.models)
                idle = services[0].http.get(path)
                version = services[0].get("/v1/models/m0")["calibrator_version"]
            p50, p99 = np.percentile(waits, [50, 99])
            print(
                f"{store}: {path}, {workload.models} model(s), at {rate:,.0f} of {top:,.0f} events/s, "
                f"version {version}: p50 {p50:.1f} ms, p99 {p99:.1f} ms of {len(waits)}; idle "
                f"{idle.elapsed.total_seconds() * 1000:.1f} ms, {len(idle.content):,} bytes",
                flush=True,
            )


def own(services, partitions):
    return all(
        f"calibwatch_owned_partitions {partitions}.0" in each.http.get("/metrics").text for each in services
    )


def workers(options):
    """Each request holds one model's events, as a client in a model server sends them."""
    each = [Workload(options.events // 64, first_id=number * 10**8).column_bodies() for number in range(64)]
    bodies = [
        body.replace(b'"m0"', b'"m%d"' % number)
        for turn in zip(*each, strict=True)
        for number, body in enumerate(turn)
    ]
    events = options.events // 128 * 128
    for count in (1, 2, 4):
        with running("redis", count) as (services, server):
            wait_until(partial(own, services, 16 // count))
            processes = [service.process.pid for service in services] + [server.process.pid]
            before = np.array([cpu_seconds(pid) for pid in processes])
            post_all(services, COLUMNS, bodies)
            wait_for(services[0], events, models=64)
            used = (np.array([cpu_seconds(pid) for pid in processes]) - before) / events * 1e6
        print(
            f"{count} worker(s): {used[:-1].sum():.2f} µs of CPU per event, and {used[-1]:.3f} in Redis",
            flush=True,
        )


def takeover(options):
    """From the signal until the other worker answers for every model, with the default lease."""
    workload = Workload(options.events // 4, models=64)
    bodies = workload.column_bodies()
    for how in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
        with running("redis", 2) as ((leaving, staying), _):
            wait_until(partial(own, [leaving, staying], 8))
            post_all([leaving, staying], COLUMNS, bodies)
            started = time.perf_counter()
            leaving.process.send_signal(how)
            wait_until(partial(own, [staying], 16), interval=0.2)
            print(f"takeover after {how.name}: {time.perf_counter() - started:.1f} s", flush=True)
            wait_for(staying, workload.events, models=workload.models)


def replay(options):
    for pairs in (1000, options.events // 2):
        columns = list(Workload(2 * pairs, batch=pairs).columns())
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            pl.DataFrame(columns[0] | columns[1]).write_csv(file.name)
            started = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "calibwatch", "replay", file.name], check=True, capture_output=True
            )
            print(
                f"replay of {pairs:,} rows, start-up included: {time.perf_counter() - started:.1f} s",
                flush=True,
            )


SECTIONS = {
    each.__name__: each for each in (peers, paths, requests, shapes, ids, queries, workers, takeover, replay)
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--events", type=int, default=3_000_000)
parser.add_argument("--ids", type=int, default=20_000_000)
parser.add_argument("--pathway", metavar="PYTHON", help="a Python that has Pathway, to time it too")
arguments = parser.parse_args()
for section in arguments.sections or SECTIONS:
    SECTIONS[section](arguments)
