"""`send --history` against a running service, with `replay` as the reference."""

import json
import time

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from calibwatch.cli import app
from calibwatch.errors import CalibwatchError
from calibwatch.files import batches
from scenarios import deliveries
from scenarios.engine import DAY, START, traffic
from tests.support.status import up_to_rounding

CONFIG = '[models.fraud]\nmissing_means_negative = true\nhorizon = "10d"\n[models.late]\nmaturity = "5d"\n'


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout, result.stderr


def past(model, seed, size=12_000):
    """Sixty days up to an hour ago, with a drift halfway."""
    scores, outcomes = traffic(seed, size, shift=0.8 * (np.arange(size) > size / 2))
    times = (time.time() - 3600 - np.linspace(60 * DAY, 0, size)).round()
    known = np.minimum(times + np.random.default_rng(seed).exponential(DAY, size), times[-1])
    is_null = outcomes == 0 if model == "fraud" else np.arange(size) % 500 == 0
    columns = {"id": np.arange(size), "score": scores, "timestamp": times, "outcome_timestamp": known.round()}
    table = pl.DataFrame(columns | {"outcome": np.where(is_null, np.nan, outcomes)}, nan_to_null=True)
    return table.with_columns(model=pl.lit(model))


def test_history_gives_what_replay_gives_once_and_live_events_go_on(service, tmp_path, monkeypatch):
    running, files = service(config=CONFIG), [tmp_path / "fraud.csv", tmp_path / "late.csv"]
    for seed, path in enumerate(files):
        past(path.stem, seed).reverse().write_csv(path)
    expected = json.loads(run("replay", "--json", "--config", running.config, *files)[0])["models"]
    monkeypatch.setattr(batches, "_BATCH_BYTES", 100_000)

    def answers():
        paths = (f"/v1/models/{m}{part}" for m in expected for part in ("", "/calibrators", "/incidents"))
        return [running.get(path) for path in paths]

    run("send", "--history", "--url", running.url, *files)
    for model, replayed in expected.items():
        assert running.get(f"/v1/models/{model}") | {"history": None} == up_to_rounding(replayed["status"])
        assert running.get(f"/v1/models/{model}/calibrators")["versions"][1:] == replayed["versions"] != []
        for view in ("raw", "served"):
            report = running.get(f"/v1/models/{model}/report", view=view)
            assert (report["n"], report["brier"]) == (
                replayed[view]["n"],
                pytest.approx(replayed[view]["brier"]),
            )
    before = answers()
    run("send", "--history", "--url", running.url, *files)
    assert answers() == before

    running.send([{"model": m, "id": i, "outcome": 1} for m, i in (("fraud", 11_999), ("late", 11_500))])
    assert (
        running.get("/v1/models/late")["counts"]["pairs"] == expected["late"]["status"]["counts"]["pairs"] + 1
    )
    before = answers()
    assert "already" in run("send", "--history", "--url", running.url, *files)[0]
    assert answers() == before

    assert (
        "--history" in run("send", "--url", running.url, "--model", "", "--model-name", "live", files[1])[1]
    )
    with pytest.raises(CalibwatchError, match="'live' already has live events"):
        run("send", "--history", "--url", running.url, "--model", "", "--model-name", "live", files[1])
    pl.DataFrame({"score": [0.5], "outcome": [1]}).write_csv(files[0])
    with pytest.raises(CalibwatchError, match="needs each event's time"):
        run("send", "--history", "--url", running.url, files[0])


@pytest.mark.parametrize("is_cut", [True, False])
def test_a_log_that_ends_before_its_slow_outcomes_is_no_drift(tmp_path, is_cut):
    pairs = deliveries.pairs(0, size=10_000, days=20)
    table = pl.DataFrame(pairs | {"outcome_timestamp": pairs["timestamp"] + 3 * DAY * pairs["outcome"]})
    table.filter(pl.col("outcome_timestamp") < START + (20 if is_cut else 99) * DAY).write_csv(
        tmp_path / "p.csv"
    )
    out, notes = run("replay", "--json", tmp_path / "p.csv")
    result = json.loads(out)["models"]["default"]
    assert (result["alarms"], result["versions"]) == ([], [])
    assert ("are left out" in notes, result["raw"]["n"] < 10_000) == (is_cut, is_cut)
