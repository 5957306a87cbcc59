"""A sound model is seldom called miscalibrated, even where the usual tests' approximations fail."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from calibwatch.files.audit.findings import find
from calibwatch.files.audit.numbers import audit
from calibwatch.files.audit.pairs import Pairs
from scenarios.streams import large_tickets_drift


@pytest.mark.parametrize(
    ("rows", "centre", "negatives_kept"), [(60, 0, 1), (2000, -1, 1), (2000, -7, 1), (20_000, -4, 0.05)]
)
def test_sound_models_are_seldom_blamed(rows, centre, negatives_kept):
    draw = np.random.default_rng(0)
    blamed = 0
    for _ in range(150):
        scores = expit(draw.normal(centre, 1.5, rows))
        outcomes = (draw.random(rows) < scores).astype(int)
        kept = (outcomes == 1) | (draw.random(rows) < negatives_kept)
        weights = np.where(outcomes[kept] == 1, 1, 1 / negatives_kept)
        pairs = Pairs(outcomes[kept], {"scores": scores[kept]}, weights, None, [], ["m"], np.zeros(1), 0)
        blamed += find(audit(pairs, (), 10, "width"), pairs).state in ("drifting", "retrain")
    assert blamed <= 4


def test_a_drift_in_the_largest_tickets_alone_shows_in_money(run, save):
    scores, outcomes, amounts = large_tickets_drift()
    table = pl.DataFrame({"score": scores, "outcome": outcomes, "value": amounts})
    path = save(table.write_csv())
    assert "No sign of miscalibration" in run("report", path).out
    told = run("report", path, "--amount", "value", "--threshold", 0.02).out
    assert "Calibrated by count, but not in money" in told
    assert f"{amounts @ scores:,.0f} expected and {amounts @ outcomes:,.0f} actual" in told
    assert "off in amounts of 100 to 1,000" in told or "off in amounts of 1,000 to 10,000" in told
    assert "2% and above" in told


def test_amounts_are_read_as_people_save_them_and_only_when_asked(run, save):
    path = save('score,outcome,amount\n0.5,1,"$1,200.50"\n0.5,0,€ 10\n0.5,1,\n0.5,1,-4\n0.5,1,7\n')
    assert "money" not in json.loads(run("report", path, "--json").out)
    result = run("report", path, "--json", "--amount", "amount")
    report = json.loads(result.out)
    assert (report["n"], report["money"]["amount"], report["money"]["actual"]) == (5, 1217.5, 1207.5)
    assert "'-4' on line 5" in result.err
    assert "between 0 and 1" in run("report", path, "--threshold", 2).err
