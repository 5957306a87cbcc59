"""CPU time and peak memory of ``calibwatch report`` on large files, each run in a process of its own.

    python -m benchmarks.files [--rows 10000000] [CASE ...]

Each result's Brier score is checked against the arrays that the file was written from.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import table

CASES = ("csv", "csv.gz", "parquet", "jsonl", "semicolons", "by-segment", "separate-rows", "10-classes")


def write(case, rows, path):
    """Write the case's file; give its options, and the Brier score that a report must find."""
    import polars as pl

    random = np.random.default_rng(0)
    rows //= 2 if case == "separate-rows" else 1
    scores = (1 / (1 + np.exp(-random.normal(-1, 1.5, rows)))).round(9)
    outcomes = (random.random(rows) < scores).astype(np.int8)
    brier = np.mean((scores - outcomes) ** 2)
    row = pl.int_range(pl.len())
    frame = (
        pl.LazyFrame({"score": scores, "outcome": outcomes})
        .with_columns(
            id=pl.format("order-{}", row + 10**9),
            timestamp=pl.from_epoch(row + 1_700_000_000).dt.replace_time_zone("UTC"),
            country=pl.format("c{}", row % 20),
        )
        .select("id", "timestamp", "score", "outcome", "country")
    )
    if case == "separate-rows":
        frame = pl.concat([frame.drop("outcome"), frame.select("id", "timestamp", "outcome")], how="diagonal")
    if case == "10-classes":
        rest = {f"p{index}": ((1 - pl.col("score")) / 9).round(10) for index in range(10) if index != 1}
        frame = frame.with_columns(**rest).rename({"score": "p1"})
        brier += np.mean(((1 - scores) / 9 - (1 - outcomes)) ** 2 + 8 * ((1 - scores) / 9) ** 2)

    if case == "parquet":
        frame.sink_parquet(path)
    elif case == "jsonl":
        frame.sink_ndjson(path)
    else:
        style = {"separator": ";", "decimal_comma": True} if case == "semicolons" else {}
        frame.sink_csv(path, datetime_format="%Y-%m-%dT%H:%M:%SZ", **style)
    if case == "csv.gz":
        plain = path.rename(path.with_name("plain"))
        with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=1) as packed:
            shutil.copyfileobj(source, packed)
    return ["--by", "country"] if case == "by-segment" else [], float(brier)


def measure(path, options):
    command = [sys.executable, "-m", "calibwatch", "report", str(path), "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (json.loads(output), usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    table.head(f"`report` on {arguments.rows:,} rows", "File, MB", "CPU seconds", "Peak memory, MB")
    for case in arguments.cases or CASES:
        # A child's peak memory starts from its parent's, so the parent never holds the data.
        writer = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "events"
            with writer:
                options, brier = writer.submit(write, case, arguments.rows, path).result()
            reports, *figures = zip(*(measure(path, options) for _ in range(arguments.repeats)), strict=True)
            if abs(reports[0]["brier"] - brier) > 1e-9:
                sys.exit(f"{case}: the report's Brier score is {reports[0]['brier']}, not {brier}")
            table.row(f"`{case}`", table.figure(path.stat().st_size / 1e6), *map(table.spread, figures))


if __name__ == "__main__":
    main()
