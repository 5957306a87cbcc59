"""Chargebacks and clicks before their labels settle: python -m benchmarks.early_warning [--live]

Each stream goes through ``replay``, or with ``--live`` to a real service, at a second to a day.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import logit

from calib_core.calibrators import from_dict
from calibwatch.files import Problems, ReadOptions
from calibwatch.pages.formats import seconds
from calibwatch.replay import Replay
from calibwatch.settings import Settings
from scenarios.chargebacks import Payments, nightly, outage, quiet_weekends, weekly
from scenarios.engine import START
from scenarios.service import Service

BASE = Payments(days=305)  # until the predictions of 90 days after the change have settled
FEEDS = {
    "as they come": {},
    "exponential delays": {"shape": "exponential"},
    "nightly": {"delivery": nightly},
    "weekly": {"delivery": weekly},
    "weekly, 40% positives": {"delivery": weekly, "mean_logit": -0.5, "per_day": 1000},
    "quiet weekends": {"delivery": quiet_weekends},
    "8 days' outage": {"delivery": outage(125.5, 133.5)},
    "0 now, 1 later": {"zero_first": True},
    "clicks, in 90ths of an hour": {"day_seconds": 40, "mean_logit": -4},
    "clusters of 4": {"ring_size": 4},
    "weights of 10": {"weighted": True},
    "40% positives": {"mean_logit": -0.5, "per_day": 1000},
    "a model 45 days old": {"change_day": 45.4, "days": 230},
}
SOUND = {
    "30% faster": {"slower": 0.7},
    "twice as slow": {"slower": 2},
    "twice as slow, exponential": {"slower": 2, "shape": "exponential"},
    "twice as slow, 0 now, 1 later": {"slower": 2, "zero_first": True},
    "twice as slow, clicks": {"slower": 2, "day_seconds": 40, "mean_logit": -4},
    "twice as slow, 6% past the horizon": {"slower": 2, "longest": np.inf},
    "the same, exponential: 18% past it": {"slower": 2, "longest": np.inf, "shape": "exponential"},
    "10 days later": {"later_days": 10},
    "lower scores, which are slower": {"risky_are_faster": True, "score_shift": -1},
    "one ring of 300": {"one_ring": 300},
    "20 days' reports lost": {"delivery": outage(125.5, 145.5, lost=True)},
}


def replayed(payments, seed, folder):
    path = folder / "events.parquet"
    table = pl.DataFrame(payments.events(seed)).fill_nan(None)
    table.with_columns(pl.col("outcome").cast(pl.Int8)).write_parquet(path)
    with contextlib.redirect_stderr(io.StringIO()), Problems() as problems:
        run = Replay(Settings(**payments.settings), problems, keep_served=False)
        run.run([path], ReadOptions())
    (result,) = run.results()["models"].values()
    return result["alarms"], result["versions"], START


def served_live(streams, folder):
    """All streams at once, as models of one service. Events are dated by their receipt."""
    config = "".join(
        f"[models.m{number}]\n"
        + "".join(f"{key} = {value}\n".lower() for key, value in each.settings.items())
        for number, each in enumerate(streams)
    )
    events = [pl.DataFrame(each.events(seed)).fill_nan(None) for seed, each in enumerate(streams)]
    service = Service(folder, config).start()
    try:
        began, sent = time.time(), START
        while sent < START + BASE.days:
            time.sleep(0.2)
            until = START + time.time() - began
            for number, table in enumerate(events):
                rows = table.filter(pl.col("timestamp").is_between(sent, until, "left")).drop("timestamp")
                if len(rows):
                    rows = rows.with_columns(pl.col("outcome").cast(pl.Int8))
                    service.send_columns(model=f"m{number}", **rows.to_dict(as_series=False))
            sent = until
        paths = [f"/v1/models/m{number}" for number in range(len(streams))]
        return [
            (service.get(f"{path}/incidents")["incidents"], _versions(service, path), began) for path in paths
        ]
    finally:
        service.close()


def _versions(service, path):
    return sorted(service.get(f"{path}/calibrators")["versions"], key=lambda each: each["version"])[1:]


def days(payments, firsts):
    """The median and the worst, of the runs in which it happened."""
    found = [payments.day_of(seconds(first["at"]) - began + START) for first, began in firsts if first]
    missed = f", {len(firsts) - len(found)} never" if len(found) < len(firsts) else ""
    return f"{statistics.median(found):.0f} ({max(found):.0f}){missed}" if found else "never"


def level(version):
    calibrator = from_dict({key: version[key] for key in ("method", "params")})
    return logit(calibrator.apply_one(0.02)) - logit(0.02)


def warnings(incidents):
    return [each for each in incidents if each["kind"] == "early_warning"]


def drift_cells(payments, runs):
    warned = [(next(iter(warnings(incidents)), None), began) for incidents, _, began in runs]
    refitted = [(next(iter(versions), None), began) for _, versions, began in runs]
    return days(payments, warned), days(payments, refitted)


def worst_error(shift, runs):
    return max((abs(level(each) - shift) for _, versions, _ in runs for each in versions), default=0)


def sound_cells(runs):
    raised = [each for incidents, *_ in runs for each in warnings(incidents)]
    others = sum(len(incidents) for incidents, *_ in runs) - len(raised)
    return (
        len(raised),
        sum(not each["cleared_at"] for each in raised),
        others,
        sum(len(run[1]) for run in runs),
    )


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def tables(feeds, sound, base, runs_of):
    row(
        "Reports", *(f"{s}: {what}" for s in ("+0.7", "-0.7") for what in ("warned", "refitted")), "Worst map"
    )
    print("|---|" + "---:|" * 5)
    for name, changes in feeds.items():
        streams = [replace(base, shift=shift, **changes) for shift in (0.7, -0.7)]
        runs = {each: runs_of(each) for each in streams}
        cells = [cell for each in streams for cell in drift_cells(each, runs[each])]
        row(name, *cells, f"{max(worst_error(each.shift, runs[each]) for each in streams):.2f}")
    print()
    row("Sound model, reports", "Warnings", "Left open", "Other incidents", "Versions")
    print("|---|" + "---:|" * 4)
    unchanged = [run for changes in feeds.values() for run in runs_of(replace(base, **changes))]
    row("each of the above", *sound_cells(unchanged))
    for name, changes in sound.items():
        row(name, *sound_cells(runs_of(replace(base, **changes))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live", action="store_true")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, seeds = Path(name), range(100, 100 + options.seeds)
        if not options.live:
            tables(FEEDS, SOUND, BASE, lambda each: [replayed(each, seed, folder) for seed in seeds])
            return
        base = replace(BASE, day_seconds=1)
        feeds = {name: FEEDS[name] for name in ("as they come", "0 now, 1 later")}
        sound = {name: SOUND[name] for name in ("30% faster", "twice as slow")}
        streams = [replace(base, shift=shift, **each) for each in feeds.values() for shift in (0.7, -0.7, 0)]
        streams += [replace(base, **each) for each in sound.values()]
        runs = dict(zip(streams, served_live(streams, folder), strict=True))
        tables(feeds, sound, base, lambda each: [runs[each]])


if __name__ == "__main__":
    main()
