"""Small requests, sent by wrk, against a bare uvicorn app that gets the same ones just before."""

import contextlib
import re
import socket
import subprocess
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import table
from benchmarks.service.drive import STORES, counts, cpu_seconds, running
from scenarios.programs import free_port, wait_until

CONNECTIONS, SECONDS = 64, 2
CALLS = {
    "One event": ("/v1/events", "events.lua", ""),
    "One event, with an `Idempotency-Key`": ("/v1/events", "events.lua", "keyed"),
    "`apply` to one score": ("/v1/models/m0/apply", "apply.lua", ""),
    "The current calibrator": ("/v1/models/m0/calibrator", None, ""),
}


class Load(NamedTuple):
    requests: int
    seconds: float
    cpu_seconds: float


def load(port, pid, path, script, option, then=lambda: None):
    """``then`` waits for any work that the answers left behind, so that its CPU time counts."""
    command = [
        "wrk",
        "-t1",
        f"-c{CONNECTIONS}",
        f"-d{SECONDS}s",
        "--timeout=20s",
        f"http://127.0.0.1:{port}{path}",
    ]
    if script:
        command += ["-s", Path(__file__).with_name(script), "--", uuid.uuid4().hex[:8], option]
    before = cpu_seconds(pid)
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    then()
    assert not re.search("Non-2xx|Socket errors", printed), printed
    requests, seconds = re.search(r"(\d+) requests in ([\d.]+)s", printed).groups()
    return Load(int(requests), float(seconds), cpu_seconds(pid) - before)


@contextlib.contextmanager
def bare_server():
    port = free_port()
    options = [
        "--no-access-log",
        "--no-proxy-headers",
        "--lifespan=off",
        "--log-level=error",
        f"--port={port}",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "uvicorn", "benchmarks.service.bare:app", *options]
    ) as server:
        try:
            wait_until(lambda: is_listening(port))
            yield port, server.pid
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def requests(options):
    table.head(f"On {CONNECTIONS} connections", "Requests/s", "Share of the bare rate", "By CPU time")
    with bare_server() as bare:
        for store, title in STORES.items():
            with running(store) as ((service,), _):
                platt = {"method": "platt", "params": {"a": 1.0, "b": 0.01}}
                service.http.put("/v1/models/m0/calibrator", json=platt).raise_for_status()
                for name, call in CALLS.items():
                    if call[1] == "events.lua" or store == "sqlite":
                        _compare(
                            f"{name}, {title}" if call[1] == "events.lua" else name,
                            call,
                            service,
                            bare,
                            options,
                        )


def _compare(name, call, service, bare, options):
    before, pairs = counts(service)["received"], []
    for _ in range(options.repeats):
        theirs = load(*bare, *call)
        pairs.append((theirs, load(service.port, service.process.pid, *call, lambda: counts(service))))
    requests, seconds, cpu = np.array(pairs).T
    if call[1] == "events.lua":
        assert counts(service)["received"] - before >= requests[1].sum()
    rates, by_cpu = requests / seconds, requests / cpu
    table.row(
        name, table.median(rates[1]), table.spread(rates[1] / rates[0]), table.spread(by_cpu[1] / by_cpu[0])
    )
