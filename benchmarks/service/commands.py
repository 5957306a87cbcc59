"""``replay`` and ``send``: the first run after installing, and the memory that a long history takes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import table
from benchmarks.service.drive import counts, figure_of, running

YEAR, ROWS_AT_ONCE = 365 * 86400, 1_000_000


def write_history(path, rows):
    """A year of pairs with text ids, oldest first, each labelled about an hour after its prediction."""
    random, start = np.random.default_rng(0), time.time() - YEAR - 86400
    with path.open("wb") as file:
        for first in range(0, rows, ROWS_AT_ONCE):
            numbers = np.arange(first, min(first + ROWS_AT_ONCE, rows))
            scores = 1 / (1 + np.exp(-random.normal(-1, 1.5, len(numbers))))
            times = start + numbers * (YEAR / rows)
            columns = {
                "id": "order-" + pl.Series(numbers + 10**9).cast(pl.String),
                "timestamp": times.round(3),
                "score": scores.round(6),
                "outcome": (random.random(len(numbers)) < scores).astype(np.int8),
                "outcome_timestamp": (times + random.uniform(1800, 5400, len(numbers))).round(3),
            }
            pl.DataFrame(columns).write_csv(file, include_header=not first)


def run(*arguments, **variables):
    """The command's output, its seconds, and its peak memory in bytes."""
    command, started, peak = [sys.executable, "-m", "calibwatch", *arguments], time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            command, stdout=output, stderr=subprocess.PIPE, env=os.environ | variables
        ) as process:
            while process.poll() is None:
                peak = max(peak, 1024 * figure_of(process.pid, "status", "VmHWM"))
                time.sleep(0.02)
            assert process.returncode == 0, process.stderr.read()
        output.seek(0)
        return output.read(), time.perf_counter() - started, peak


def first_run(options):
    with tempfile.TemporaryDirectory() as folder:
        write_history(path := Path(folder, "pairs.csv"), 1000)
        caches = [f"{folder}/cache-{number}" for number in range(options.repeats)]
        first, later = np.array(
            [[run("replay", path, NUMBA_CACHE_DIR=each)[1] for _ in "ab"] for each in caches]
        ).T
    table.head("`replay` of 1,000 rows", "Seconds")
    table.row("The first run, which compiles", table.spread(first))
    table.row("Later runs", table.spread(later))


def history(options):
    table.head("Rows of history", "`replay`, peak MB", "Seconds", "`send --history`, peak MB", "Seconds")
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            write_history(path := Path(folder, "pairs.csv"), rows)
            output, *replay = run("replay", path, "--json")
            assert json.loads(output)["models"]["default"]["status"]["counts"]["received"] == 2 * rows
            with running("sqlite") as ((service,), _):
                _, *send = run("send", "--history", path, "--url", service.url)
                assert counts(service)["received"] == 2 * rows
        cells = ((f"{peak / 1e6:,.0f}", f"{seconds:.0f}") for seconds, peak in (replay, send))
        table.row(f"{rows:,}", *(cell for pair in cells for cell in pair))
