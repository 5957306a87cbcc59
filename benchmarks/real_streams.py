"""Prints the first tables of docs/statistics.md: real files through `replay`, at default settings.

python -m benchmarks.real_streams [--data DIRECTORY]
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.alarms import print_table
from calib_core.scores import to_probabilities
from scenarios import peers, streams
from scenarios.engine import START
from scenarios.real import BINARY_FILES, CLASS_FILES, DAY, LABELS, Delivered, delivered, nightly

WORTH_FOLLOWING, FEW_ROWS = 0.005, 1000


def cases(directory, names):
    for name in names:
        for labels in LABELS:
            if real := delivered(directory / name, labels):
                yield f"{name.split('.')[0]}, {labels}", real


def measured(real, **settings):
    result, served = real.replayed(**settings)
    raw = peers.log_loss(to_probabilities(real.logits), real.outcomes)
    return raw, peers.log_loss(served, real.outcomes), len(result["versions"])


def binary_rows(directory):
    shares = []
    for name, real in cases(directory, BINARY_FILES):
        (raw, ours, versions), best = measured(real), peers.hindsight(real)
        share = (raw - ours) / (raw - best) if raw - best > WORTH_FOLLOWING else None
        shares += [] if share is None else [(share, len(real.outcomes) > FEW_ROWS)]
        losses = (f"{each:.4f}" for each in (raw, ours, best, peers.nightly_fit(real, "platt")))
        yield name, *losses, "" if share is None else f"{share:.0%}", versions
    yield "mean", *[""] * 4, f"{np.mean([share for share, _ in shares]):.0%}", ""
    long = np.mean([share for share, is_long in shares if is_long])
    yield f"mean of files over {FEW_ROWS:,} rows", *[""] * 4, f"{long:.0%}", ""


def segment_rows(directory):
    for name, real in cases(directory, ["flights_hgb.csv.gz"]):
        raw, ours, versions = measured(real, calibrate_by=real.dimensions)
        best = peers.hindsight_with_segments(real)
        yield (
            name,
            *(f"{each:.4f}" for each in (raw, ours, best)),
            f"{(raw - ours) / (raw - best):.0%}",
            versions,
        )


def storms(seed, temperature, days=100, rows_a_day=1000):
    """Five classes, each with a shock to its logit that lasts a day. Labels come nightly."""
    rng, day = np.random.default_rng(seed), np.arange(days * rows_a_day) // rows_a_day
    logits = streams.class_logits(rng, len(day), 5)
    outcomes = streams.draw(rng, logits, logits / temperature + rng.normal(0, 0.6, (days, 5))[day]).outcomes
    times = START + 6 * 3600 + np.arange(len(day)) * DAY / rows_a_day
    table = pl.DataFrame(to_probabilities(logits), [f"p{k}" for k in range(5)], orient="row")
    columns = {"id": np.arange(len(day)), "outcome": outcomes, "timestamp": times}
    return Delivered(table.with_columns(**columns, outcome_timestamp=nightly(times)))


def class_rows(directory):
    simulated = ((f"storms, temperature {each}, nightly", storms(1, each)) for each in (0.9, 1.3))
    for name, real in (*cases(directory, CLASS_FILES), *simulated):
        raw, ours, versions = measured(real)
        yield name, *(f"{each:.4f}" for each in (raw, ours, peers.nightly_fit(real, "temperature"))), versions


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="where the real files are")
    directory = parser.parse_args().data
    header = [
        "Stream, labels",
        "Raw",
        "Served",
        "Hindsight",
        "Nightly Platt",
        "Share of the gain",
        "Versions",
    ]
    print_table("Two classes", header, binary_rows(directory))
    print_table("With offsets by segment", [*header[:4], *header[5:]], segment_rows(directory))
    header = ["Stream, labels", "Raw", "Served", "Nightly temperature", "Versions"]
    print_table("More classes", header, class_rows(directory))


if __name__ == "__main__":
    main()
