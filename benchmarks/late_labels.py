"""Late and disordered labels on a sound model and a drifting one: python -m benchmarks.late_labels

Each pattern goes three ways: through the engine with each request received at its own time; through
`calibwatch replay`; and through a running service, whose requests are posted at full speed. Patterns that
depend on a horizon passing reach the service through `send --history`.
"""

import argparse
import contextlib
import statistics
import tempfile
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from typer.testing import CliRunner

from calib_core.calibrators import from_dict
from calibwatch.cli import app
from calibwatch.files import Problems, ReadOptions
from calibwatch.replay import Replay
from calibwatch.settings import Settings
from calibwatch.views.history import incident_view
from calibwatch.views.plain import to_json
from scenarios import deliveries
from scenarios.engine import DAY, START, Engine, as_fields
from scenarios.late_labels import DELAYS, HALF_CORRECTED, PATTERNS, in_requests, late_events
from scenarios.programs import wait_until
from scenarios.service import Service

COMPLETE = [name for name in DELAYS if "ever" not in name and "third" not in name]
CHANGE, SHIFT = START + 30 * DAY, 0.7
Requests = list[tuple[float, dict[str, Any]]]


class Pattern(NamedTuple):
    requests: Callable[..., Requests]
    settings: dict[str, Any] = {}  # noqa: RUF012
    needs_time: bool = False
    logged: Callable[..., Requests] | None = None
    """For a file, where that differs: it must say what receipts tell a service."""


class Result(NamedTuple):
    """``alarms`` are the times of incidents, early warnings among them. ``moved`` is the last map's shift."""

    alarms: list[float]
    versions: int
    moved: float
    bias: float = 0.0


def halves(pattern: str, seed: int, **model: float) -> Requests:
    events = late_events(pattern, seed, **model)
    return in_requests(events, events["timestamp"], 6 * 3600)


def nightly(order: str, dated: str | None, seed: int, **model: float) -> Requests:
    return deliveries.nightly(deliveries.pairs(seed, **model), order, dated=dated)


def stream_join(lag: str, says_when: bool, seed: int, **model: float) -> Requests:
    return deliveries.stream_join(deliveries.pairs(seed, **model), lag, seed, says_when)


def with_nulls(of_all: float, of_positives: float, seed: int, **model: float) -> Requests:
    pairs = deliveries.pairs(seed, **model)
    is_null = (
        np.random.default_rng([seed, 3]).random(len(pairs["id"])) < of_all + of_positives * pairs["outcome"]
    )
    return deliveries.nightly(pairs | {"outcome": np.where(is_null, np.nan, pairs["outcome"])}, "time")


ALL = {
    name: Pattern(partial(halves, name), needs_time=name not in COMPLETE)
    for name in (*PATTERNS, HALF_CORRECTED)
}
ALL["the same, with `maturity`"] = Pattern(partial(halves, HALF_CORRECTED), {"maturity": "20d"})
ALL["only positives, with `missing_means_negative`"] = Pattern(
    partial(halves, "only positives ever"), {"missing_means_negative": True, "horizon": "10d"}
)
ALL["nightly pairs, 2% without a label"] = Pattern(partial(with_nulls, 0.02, 0), needs_time=True)
ALL["nightly pairs, 5% of positives without"] = Pattern(partial(with_nulls, 0, 0.05), needs_time=True)
for order in deliveries.ORDERS:
    ALL[f"nightly pairs by {order}"] = Pattern(partial(nightly, order, "time"))
ALL["nightly pairs by outcome, dated by day"] = Pattern(partial(nightly, "outcome", "day"))
ALL["nightly pairs by outcome, undated"] = Pattern(partial(nightly, "outcome", None))
for lag in deliveries.LAGS:
    ALL[f"joined, {lag}"] = Pattern(partial(stream_join, lag, False), logged=partial(stream_join, lag, True))
ALL["joined, 4 hours, with `outcome_timestamp`"] = Pattern(
    partial(stream_join, "negatives 4 hours later", True)
)


def result_of(incidents: list[dict[str, Any]], versions: list[dict[str, Any]]) -> Result:
    alarms = [datetime.fromisoformat(each["at"]).timestamp() for each in incidents]
    return Result(alarms, len(versions), shift_of(versions[-1]) if versions else 0.0)


def shift_of(version: dict[str, Any]) -> float:
    served = from_dict(version).apply_logits([-1.0])[0]
    return float(np.log(served / (1 - served)) + 1)


def on_time(pattern: Pattern, requests: Requests) -> Result:
    """``bias`` is how far the last 30 days' observed rate is from their mean score."""
    engine = Engine(**pattern.settings).play(requests)
    incidents = [incident_view(engine.model(), each) for each in engine.watch().incidents]
    versions = [each.calibrator.to_dict() for each in engine.watch().versions[1:]]
    report = engine.report("30d")
    bias = report["base_rate"] / report["mean_score"] - 1 if report["n"] else np.nan
    return result_of(incidents, versions)._replace(bias=bias)


def write(requests: Requests, path: Path) -> Path:
    columns = {name: np.concatenate([each[name] for _, each in requests]) for name in requests[0][1]}
    pl.DataFrame(columns, nan_to_null=True).rename({"shop": "segments.shop"}, strict=False).write_parquet(
        path
    )
    return path


def replayed(pattern: Pattern, requests: Requests, folder: Path) -> Result:
    replay = Replay(Settings(**pattern.settings), Problems(), keep_served=False)
    replay.run([write(requests, folder / "events.parquet")], ReadOptions())
    found = replay.results()["models"]["default"]
    return result_of(found["alarms"], found["versions"])


def served(service: Service, model: str, pattern: Pattern, requests: Requests, folder: Path) -> Result:
    if pattern.settings or pattern.needs_time:
        command = ["send", "--history", "--url", service.url, "--model-name", model]
        CliRunner().invoke(
            app, [*command, str(write(requests, folder / "events.parquet"))], catch_exceptions=False
        )
    else:
        for _, columns in requests:
            body, headers = (
                to_json(as_fields(columns) | {"model": model}),
                {"Content-Type": "application/json"},
            )
            service.http.post("/v1/batches", content=body, headers=headers).raise_for_status()
    path = f"/v1/models/{model}"
    wait_until(lambda: service.get(path)["waiting_for"] != "delivery", timeout=120)
    found = service.get(f"{path}/incidents")["incidents"], service.get(f"{path}/calibrators")["versions"][1:]
    service.http.delete(path).raise_for_status()
    return result_of(*found)


def sound_cell(results: list[Result]) -> str:
    return f"{sum(len(each.alarms) for each in results)} / {sum(each.versions for each in results)}"


def drift_cell(results: list[Result]) -> str:
    mended = sum(abs(each.moved - SHIFT) < 0.2 for each in results)
    return f"{sum(bool(each.alarms) for each in results)} / {mended}"


def streams_of(requests: Callable[..., Requests], seeds: range) -> tuple[list[Requests], list[Requests]]:
    sound = [requests(seed, mean=mean) for seed in seeds for mean in (-1, -4)]
    return sound, [requests(seed, shift=SHIFT) for seed in seeds]


def row(number: int, name: str, seeds: range, service: Service | None, folder: Path) -> list[str]:
    pattern = ALL[name]
    sound, drifting = streams_of(pattern.requests, seeds)
    sound_files, drifting_files = streams_of(pattern.logged, seeds) if pattern.logged else (sound, drifting)
    quiet, alarmed = ([on_time(pattern, each) for each in streams] for streams in (sound, drifting))
    days = [(at - CHANGE) / DAY for each in alarmed for at in [t for t in each.alarms if t > CHANGE][:1]]
    bias = statistics.mean(each.bias for each in quiet[::2])
    cells = [name, sound_cell(quiet), drift_cell(alarmed), f"{statistics.median(days):.1f}" if days else ""]
    cells.append("" if np.isnan(bias) else f"{bias:+z.0%}")
    cells.append(sound_cell([replayed(pattern, each, folder) for each in sound_files]))
    cells.append(drift_cell([replayed(pattern, each, folder) for each in drifting_files]))
    if service:
        cells.append(sound_cell([served(service, f"m{number}", pattern, sound[0], folder)]))
        cells.append(drift_cell([served(service, f"m{number}", pattern, drifting[0], folder)]))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="patterns whose name holds this")
    parser.add_argument("--no-service", action="store_true")
    arguments = parser.parse_args()
    config = "".join(
        f"[models.m{number}]\n"
        + "".join(f"{key} = {to_json(value).decode()}\n" for key, value in settings.items())
        for number, (_, settings, *_) in enumerate(ALL.values())
    )
    print("| Labels | Sound | Drift | Days | Gauge bias | Replay: sound | Drift | Service: sound | Drift |")
    print("|---" + "|---:" * 8 + "|")
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Service(Path(name), config)) as service:
        running = None if arguments.no_service else service.start()
        for number, pattern in enumerate(ALL):
            if arguments.only in pattern:
                cells = row(number, pattern, range(100, 100 + arguments.seeds), running, Path(name))
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
