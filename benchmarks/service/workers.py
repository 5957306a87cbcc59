"""Several workers on one Redis."""

import signal
import time
from functools import partial

import numpy as np

from benchmarks import table
from benchmarks.service.drive import (
    COLUMNS,
    PARTITIONS,
    catch_up,
    counts,
    cpu_seconds,
    forget_all,
    post_all,
    running,
)
from benchmarks.service.workload import Workload
from scenarios.programs import wait_until


def _own(services, partitions):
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
    table.head("Workers, for 64 models", "Their CPU per event, µs", "Redis's")
    for count in (1, 2, 4):
        with running("redis", count) as (services, server):
            wait_until(partial(_own, services, PARTITIONS // count))
            processes = [service.process.pid for service in services] + [server.process.pid]
            used = []
            for _ in range(options.repeats):
                before = np.array([cpu_seconds(pid) for pid in processes])
                post_all(services, COLUMNS, bodies)
                catch_up(services[0], Workload(events, models=64))
                used.append((np.array([cpu_seconds(pid) for pid in processes]) - before) / events * 1e6)
                assert counts(services[0])["counted"] == events
                forget_all(services[0])
        *own, redis = np.transpose(used)
        table.row(str(count), table.spread(sum(own)), table.spread(redis))


def takeover(options):
    """From the signal until the other worker answers for every model, with the default lease."""
    workload = Workload(options.events // 4, models=64)
    table.head("Takeover after", "Seconds")
    for name, how in (("`kill -9`", signal.SIGKILL), ("A hang", signal.SIGSTOP), ("SIGTERM", signal.SIGTERM)):
        table.row(name, table.spread([_takeover_seconds(workload, how) for _ in range(options.repeats)]))


def _takeover_seconds(workload, how):
    with running("redis", 2) as ((leaving, staying), _):
        wait_until(partial(_own, [leaving, staying], PARTITIONS // 2))
        post_all([leaving, staying], COLUMNS, workload.column_bodies())
        started = time.perf_counter()
        leaving.process.send_signal(how)
        wait_until(partial(_own, [staying], PARTITIONS), interval=0.2)
        seconds = time.perf_counter() - started
        catch_up(staying, workload)
        assert counts(staying)["counted"] == workload.events
    return seconds
