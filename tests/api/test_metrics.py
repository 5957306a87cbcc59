import subprocess
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from calibwatch.api.families import FAMILIES, VIEW_MEASURES
from scenarios.engine import traffic
from scenarios.programs import require, wait_until


def scrape(live, **labels):
    families = text_string_to_metric_families(live.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {each.name: each.value for each in samples if labels.items() <= each.labels.items()}


@pytest.mark.parametrize("classes", [2, 4])
def test_gauges_say_what_the_report_says(live, model, classes):
    scores, outcomes = traffic(0, 3000, shift=0.8)
    columns = (
        {"score": scores} if classes == 2 else {"scores": np.random.default_rng(0).dirichlet([1] * 4, 3000)}
    )
    live.send_columns(model=model, outcome=outcomes, segments={"half": ["a", "b"] * 1500}, **columns)
    for view in ("raw", "served"):
        report = live.get(f"/v1/models/{model}/report", window="24h", view=view)
        gauges = scrape(live, model=model, window="24h", view=view)
        for family, measure in VIEW_MEASURES.items():
            assert gauges[f"calibwatch_{family}"] == pytest.approx(report[measure], abs=1e-12)
    half = live.get(f"/v1/models/{model}/report", window="24h", view="served", segment="half:a")
    assert scrape(live, model=model, segment="half:a")["calibwatch_segment_brier_score"] == pytest.approx(
        half["brier"]
    )


def test_hostile_names_stay_text_and_promtool_agrees(live):
    name = 'a"} 1 \\n{x="é'
    live.send({"model": name, "model_version": name, "score": 1, "outcome": 0, "segments": {"s": name}})
    gauges = wait_until(lambda: scrape(live, model=name, model_version=name, segment=f"s:{name}"))
    assert gauges["calibwatch_segment_pairs"] == 1
    text = live.http.get("/metrics").content
    checked = subprocess.run([require("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")
    assert b"NaN" not in text


def test_a_quiet_windows_series_go_away(live):
    def reported():
        live.send({"model": "brief", "score": 0.5, "outcome": 1})
        return scrape(live, model="brief", window="2s")

    assert wait_until(reported)["calibwatch_brier_score"] == 0.25
    wait_until(lambda: not scrape(live, model="brief", window="2s"))
    assert scrape(live, model="brief", window="all")["calibwatch_brier_score"] == 0.25


def test_a_metric_says_why_drift_cannot_be_judged(live, model):
    live.send({"model": model, "id": 1, "score": 0.5})
    assert wait_until(lambda: scrape(live, model=model, cause="no_labels")) == {"calibwatch_cannot_judge": 1}


def test_the_manual_lists_every_metric(live):
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    types = (
        line.split()[2] for line in live.http.get("/metrics").text.splitlines() if line.startswith("# TYPE c")
    )
    names = {name.removeprefix("calibwatch_") for name in types} | FAMILIES.keys()
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_gauges_of_thresholds_and_money_say_what_the_report_says(live, model):
    scores, outcomes = traffic(0, 1000)
    live.http.patch(f"/v1/models/{model}/settings", json={"thresholds": [0.3]}).raise_for_status()
    live.send_columns(
        model=model, score=scores, outcome=outcomes, amount=np.arange(1000), segments={"s": ["a"] * 1000}
    )
    report = live.get(f"/v1/models/{model}/report", window="24h", view="served")
    money, near = report["money"], report["thresholds"][0]["near"]
    gauges = scrape(live, model=model, window="24h")
    for name in ("expected", "actual"):
        assert gauges[f"calibwatch_money_{name}"] == pytest.approx(money[name])
        assert gauges[f"calibwatch_segment_money_{name}"] == pytest.approx(money[name])
    assert scrape(live, model=model, window="24h", bound="low", scores="near") == pytest.approx(
        {"calibwatch_threshold_observed_rate": near["interval"][0]}
    )
    share = scrape(live, model=model, threshold="0.3")["calibwatch_threshold_traffic_share"]
    assert share == np.mean(scores >= 0.3)
    page = live.http.get("/", params={"model": model}).text
    assert f"{money['actual']:,.0f}" in page
    assert "30% and above" in page
    path, form = f"/v1/models/{model}/calibrator", {"method": "platt", "params": {"a": 1, "b": 1}}
    flips = live.http.put(path, json=form).json()["flips"]
    assert flips[0]["up"] == np.count_nonzero((scores < 0.3) & (scores >= 0.3 / (0.3 + 0.7 * np.e)))
    live.http.put(path, json=live.get(path)).raise_for_status()
    entries = wait_until(
        lambda: [e for e in live.get("/v1/audit", model=model)["entries"] if e["kind"] == "version"]
    )
    assert entries[0]["details"]["flips"] == flips
