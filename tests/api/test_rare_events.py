"""At 0.3% positives, every way of asking uses the bins that show a wrong slope."""

import json
import re

import numpy as np
import pytest
from scipy.special import expit

import calib_core
from tests.files.conftest import run

__all__ = ["run"]


def test_every_answer_has_logit_bins(service, run, tmp_path):
    draw = np.random.default_rng(0)
    logits = draw.normal(-6.5, 1.2, 60_000)
    scores = expit(logits)
    outcomes = draw.random(len(scores)) < scores.mean()
    fitting, wide = (calib_core.report(outcomes, scores=scores, binning=each) for each in ("logit", "width"))
    assert fitting["ece"] > max(3 * wide["ece"], 3 * fitting["ece_noise_floor"])

    live = service('refit = "off"')
    live.send_columns(score=scores, outcome=outcomes, segments={"shop": ["a"] * len(scores)})
    path = "/v1/models/default"
    (point,) = live.get(f"{path}/history", **{"from": "2020-01-01"})["points"]
    metrics = live.http.get("/metrics").text
    np.savetxt(tmp_path / "in", np.c_[scores, outcomes], delimiter=",", header="score,outcome", comments="")
    shown = [
        live.get(f"{path}/report")["ece"],
        live.get(f"{path}/segments")["segments"][0]["ece"],
        point["raw"]["ece"],
        *map(float, re.findall(r'^calibwatch_(?:segment_)?ece{.*"24h".*} (.*)', metrics, re.M)),
        json.loads(run("report", tmp_path / "in", "--json").out)["ece"],
    ]
    assert shown == pytest.approx([fitting["ece"]] * 7)
    assert 'bin="0.002473"' in metrics
    assert live.get(f"{path}/report", binning="width")["ece"] == pytest.approx(wide["ece"])
