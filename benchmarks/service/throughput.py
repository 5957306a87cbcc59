"""Events a second in large batches: against a hand-written worker, and by the shape of the traffic."""

import gc
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import redis

from benchmarks import table
from benchmarks.service import baseline
from benchmarks.service.drive import (
    COLUMNS,
    LINES,
    STORES,
    forget_all,
    redis_server,
    running,
    timed_http,
    timed_stream,
)
from benchmarks.service.workload import MAPPED_FEED, Workload
from scenarios.programs import wait_until

MAPPED = (f"{LINES[0]}?feed=nested", LINES[1])


def baseline_rate(events):
    with redis_server() as server, redis.Redis.from_url(server.url, decode_responses=True) as client:
        return baseline.events_per_second(client, Workload(events))


def paths(options):
    """The machine's speed wanders, so each round is set against the baseline just before and after it."""
    large, small = Workload(options.events), Workload(options.events // 10)
    hundreds = replace(small, batch=100)
    fields = [row for rows in small.rows() for row in rows]
    ways = {
        "Column batches": (COLUMNS, large.column_bodies(), large),
        "JSON lines": (LINES, large.line_bodies(), large),
        "JSON lines, nested, through a mapped feed": (MAPPED, large.nested_bodies(), large),
        "100 JSON lines to a request, 4 connections": (LINES, hundreds.line_bodies(), hundreds, 4),
        "1,000 lines to a Redis entry": (
            [{"json": each} for each in replace(large, batch=1000).line_bodies()],
            large,
        ),
        "One event to an entry, as `json`": ([{"json": msgspec.json.encode(row)} for row in fields], small),
        "One event to an entry, as fields": (fields, small),
    }
    gc.freeze()  # or the baseline, which runs in this process, would pay for scanning the workloads
    rates, ratios, baselines = defaultdict(list), defaultdict(list), [baseline_rate(options.events // 40)]
    for store in STORES:
        with (
            running(store, streams=True, config=MAPPED_FEED) as ((service,), server),
            redis.Redis.from_url(server.url) as client,
        ):
            for _ in range(options.repeats):
                for name, way in ways.items():
                    measure = (
                        partial(timed_stream, service, client)
                        if len(way) == 2
                        else partial(timed_http, service)
                    )
                    rates[name, store].append(measure(*way)[0])
                    forget_all(service)
                baselines.append(baseline_rate(options.events // 40))
                for name in ways:
                    ratios[name, store].append(rates[name, store][-1] / np.mean(baselines[-2:]))
    table.head(
        "Way in",
        *(each for title in STORES.values() for each in (f"{title}, events/s", "Times the baseline")),
    )
    for name in ways:
        cells = ((table.median(rates[name, store]), table.spread(ratios[name, store])) for store in STORES)
        table.row(name, *(cell for pair in cells for cell in pair))
    print(f"\nThe baseline took {table.spread(baselines)} events a second.")
    if options.pathway:
        print(f"Pathway took {_pathway_rate(options):,.0f}, from a file, with no durability or drift test.")


def _pathway_rate(options):
    workload = Workload(options.events // 2)
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(workload.line_bodies())
        file.flush()
        command = [options.pathway, Path(__file__).with_name("pathway_peer.py"), file.name]
        pairs, seconds = subprocess.run(command, capture_output=True, check=True).stdout.split()[-2:]
    assert int(pairs) == workload.events // 2
    return workload.events / float(seconds)


def shapes(options):
    """In columns, where the shape shows most, on SQLite. Each round begins and ends with one binary model."""
    plain = Workload(options.events)
    shaped = {
        "1,000 models interleaved": replace(plain, models=1000),
        "The same for four times as long": replace(plain, models=1000, events=4 * plain.events),
        "10 classes": replace(plain, classes=10),
        "100 segments": replace(plain, segments=100),
        "The same with `calibrate_by`, and two in three off": replace(
            plain, segments=100, segment_shift=0.5, prefix="maps"
        ),
        "A drift every 30,000 pairs": replace(plain, drift_every=30_000),
    }
    plain_bodies = plain.column_bodies()
    bodies = {name: each.column_bodies() for name, each in shaped.items()}
    with running("sqlite", config='[models.maps0]\ncalibrate_by = ["shop"]') as ((service,), _):

        def measure(own_bodies, workload):
            forget_all(service)
            rates = timed_http(service, COLUMNS, own_bodies, workload)
            if workload.segment_shift:
                wait_until(lambda: "offsets" in service.get("/v1/models/maps0/calibrator"))
            return rates

        rounds, references = [], [measure(plain_bodies, plain)]
        for _ in range(options.repeats):
            rounds.append([measure(bodies[name], each) for name, each in shaped.items()])
            references.append(measure(plain_bodies, plain))
    rates = np.array(rounds)
    shares = rates / (np.add(references[:-1], references[1:]) / 2)[:, None]
    table.head("Traffic", "Events/s", "Share of one binary model's rate", "By CPU time")
    for place, name in enumerate(shaped):
        table.row(name, table.median(rates[:, place, 0]), *map(table.spread, shares[:, place].T))
