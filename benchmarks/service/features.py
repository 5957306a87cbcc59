"""Reports, comparisons, exports and the rest, through each interface, on a small history and a large one."""

import tempfile
import time
from collections import defaultdict
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import calib_core
from benchmarks import table
from benchmarks.service.commands import YEAR, run
from benchmarks.service.drive import counts, running
from calib_core import sql

SHOPS, ROWS_TO_A_COMMAND = 100, 200
CONFIG = 'thresholds = [0.02, 0.5]\ncalibrate_by = ["shop"]'
MODEL = "/v1/models/default"


def two_versions(rows):
    """A year of payments, each scored by an old and a new model version. Both are off by shop."""
    random, size = np.random.default_rng(0), rows // 2
    logits, shops = random.normal(-1, 1.5, size), random.integers(SHOPS, size=size)
    truth = logits + random.normal(0, 0.4, SHOPS)[shops]
    payments = pl.DataFrame(
        {
            "id": "order-" + pl.Series(np.arange(size)).cast(pl.String),
            "timestamp": (time.time() - 86400 - np.linspace(YEAR, 0, size)).round(3),
            "outcome": (random.logistic(size=size) < truth).astype(np.int8),
            "shop": "s" + pl.Series(shops).cast(pl.String),
            "value": random.lognormal(3, 1.5, size).round(2),
        }
    )
    versions = [
        payments.with_columns(model_version=pl.lit(name), score=(1 / (1 + np.exp(-own))).round(6))
        for name, own in (("old", logits + random.normal(0.3, 0.5, size)), ("new", logits))
    ]
    return pl.concat(versions).sort("timestamp", maintain_order=True)


def _on_files(path, frame):
    new = frame.filter(model_version="new")
    outcomes, scores, shops = new["outcome"].to_numpy(), new["score"].to_numpy(), new.select("shop")
    stakes = {"thresholds": [0.02, 0.5], "amounts": new["value"].to_numpy()}
    one, by_shop = (path, "--only", "default@new"), ("--calibrate-by", "shop")
    fit = partial(calib_core.fit, "auto", outcomes, scores=scores, segments=shops)
    return {
        ("Compare", "`compare --file`"): partial(run, "compare", "default", "old", "new", "--file", path),
        ("Thresholds and money", "`report`"): partial(
            run, "report", *one, "--threshold=0.02", "--threshold=0.5", "--amount=value"
        ),
        ("Thresholds and money", "Library"): partial(calib_core.report, outcomes, scores=scores, **stakes),
        ("Segment maps", "`fit`"): partial(run, "fit", *one, *by_shop),
        ("Segment maps", "`replay`"): partial(run, "replay", path, *by_shop),
        ("Segment maps", "Library, `fit`"): fit,
        ("Segment maps", "Library, `apply`"): partial((fitted := fit()).apply, scores, segments=shops),
        ("Export", "Library"): partial(sql.binary_expression, fitted, "score"),
    }


def _on_service(service, frame):
    def get(path, **query):
        return lambda: service.http.get(path, params=query).raise_for_status()

    def command(*arguments):
        return partial(run, *arguments, "--url", service.url)

    new, named = {"model_version": "new"}, ("default", "--model-version=new")
    days = {"from": date.fromtimestamp(frame["timestamp"][0]) + timedelta(30)}  # noqa: DTZ012
    days["to"] = days["from"] + timedelta(300)
    some = frame.head(10_000)
    asked = {"score": some["score"].to_list(), "segments": {"shop": some["shop"].to_list()}}
    return {
        ("Compare", "HTTP"): get(f"{MODEL}/compare", a="old", b="new"),
        ("Compare", "`compare`"): command("compare", "default", "old", "new"),
        ("Report on 300 days", "HTTP"): get(f"{MODEL}/report", **new, **days),
        ("Report on 300 days", "HTTP, by segment"): get(f"{MODEL}/segments", **new, **days),
        ("Report on 300 days", "`measures`"): command(
            "measures", *named, *(f"--{name}={day}" for name, day in days.items())
        ),
        ("Report on 300 days", "The page"): get("/", model="default", **new, **days),
        ("History", "HTTP, a point a day"): get(f"{MODEL}/history", **new),
        ("Thresholds and money", "HTTP"): get(f"{MODEL}/report", **new),
        ("Segment maps", "HTTP, `apply` to 10,000"): lambda: service.http.post(
            f"{MODEL}/apply", params=new, json=asked
        ).raise_for_status(),
        ("Export", "`export --as sql`"): command("export", *named, "--as=sql"),
        ("Audit", "HTTP, a page"): get("/v1/audit"),
        ("Audit", "`audit --as csv`"): command("audit", "--as=csv"),
    }


def _milliseconds(work):
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def _measure(rows, repeats):
    frame, times = two_versions(rows), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, running("sqlite", config=CONFIG) as ((service,), _):
        frame.write_csv(path := Path(folder, "payments.csv"))
        load = partial(
            run, "send", "--history", path, "--segment=shop", "--amount=value", "--url", service.url
        )
        for _ in range(repeats):
            service.http.delete("/v1/models", params={"match": "*"}).raise_for_status()
            times["History", "`send --history`"].append(_milliseconds(load))
        assert counts(service)["received"] >= rows
        assert service.get(f"{MODEL}/compare", a="old", b="new")["n"]
        fitted = run("fit", path, "--only=default@new", "--calibrate-by=shop")[0]
        assert b'"offsets"' in fitted
        service.http.put(
            f"{MODEL}/calibrator?model_version=new",
            content=fitted,
            headers={"Content-Type": "application/json"},
        ).raise_for_status()
        for number in range(rows // ROWS_TO_A_COMMAND):
            service.http.post(f"{MODEL}/{'un' * (number % 2)}pin?model_version=old").raise_for_status()
        cases = (
            _on_service(service, frame)
            | _on_files(path, frame)
            | {("Starting a command", "`--version`"): partial(run, "--version")}
        )
        for _ in range(repeats):
            for name, work in cases.items():
                times[name].append(_milliseconds(work))
    return times


def features(options):
    sizes = (10_000, options.events // 2)
    times = [_measure(rows, options.repeats) for rows in sizes]
    table.head("Milliseconds for", "Through", *(f"{rows:,} rows" for rows in sizes), left=2)
    for name in sorted(times[0], key=lambda name: name[0]):
        table.row(*name, *(table.spread(each[name]) for each in times))
