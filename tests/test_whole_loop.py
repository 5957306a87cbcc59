"""The product as a user meets it: real data, a real Redis and a real Prometheus."""

import json
import subprocess
import sys

import polars as pl
import pytest

from scenarios.programs import wait_until
from scenarios.redis import RedisServer
from tests.support.prometheus import Prometheus
from tests.support.status import up_to_rounding


def halves(path, late=500):
    """Lists of predictions, each followed by the outcomes of the list before."""
    parts = list(pl.read_csv(path).with_columns(model=pl.lit("elec2")).iter_slices(late))
    for now, before in zip([*parts, None], [None, *parts], strict=True):
        if now is not None:
            yield now.drop("outcome").to_dicts()
        if before is not None:
            yield before.drop("score").to_dicts()


@pytest.mark.parametrize("way", ["http", "redis"])
def test_elec2_alarms_refits_and_serves_a_new_version(shared_data, service, tmp_path, way):
    with RedisServer(tmp_path) as server:
        running = service(**({"store": server.url} if way == "redis" else {}))
        with Prometheus(tmp_path, [running.url]) as prometheus:
            for events in halves(shared_data / "elec2_hgb.csv.gz"):
                if way == "http":
                    running.send(events)
                    continue
                with server.client.pipeline(transaction=False) as pipeline:
                    for event in events:
                        pipeline.xadd("calibwatch:events", event)
                    pipeline.execute()
            wait_until(lambda: prometheus.values('calibwatch_window_pairs{window="all"}') == [36_250])
            wait_until(lambda: running.get("/v1/models/elec2")["judged"] == 36_250)

            expected = json.loads((shared_data / "expected.json").read_text())["elec2_hgb.csv.gz"]["overall"]
            for family, measure in (("brier_score", "brier"), ("ece", "ece_10"), ("mce", "mce_10")):
                value = prometheus.value(f'calibwatch_{family}{{window="all",view="raw"}}')
                assert value == pytest.approx(expected[measure], abs=1e-9)
            assert prometheus.value("calibwatch_alarms_total") >= 1
            assert prometheus.value('calibwatch_log_loss{window="all",view="served"}') < 0.65
            version = running.get("/v1/models/elec2/calibrator")["version"]
            assert version != 0
            wait_until(lambda: prometheus.value("calibwatch_calibrator_version") == version)
        before = running.get("/v1/models/elec2")
        assert running.stop() == 0
        assert running.start().get("/v1/models/elec2") == up_to_rounding(before)
        logged = map(json.loads, running.log.read_text().splitlines())
        (on_first_start,) = (line for line in logged if line["level"] != "info")
        assert on_first_start["level"] == "warning"
        assert on_first_start["event"].startswith("the store is new and empty")
        running.stop()


def test_the_demo_drifts_alarms_refits_and_recovers(tmp_path):
    command = [sys.executable, "-m", "calibwatch", "demo", "--once", "--port", "0"]
    story = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    moments = [story.index(word) for word in ("The world changes", "ALARM", "REFIT", "RECOVERED")]
    assert moments == sorted(moments)
    assert not list(tmp_path.iterdir())
