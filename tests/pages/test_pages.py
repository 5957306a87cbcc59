"""The pages as functions of JSON. ``test_browser.py`` has them in Chromium, from the real service."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

import calib_core
from calibwatch.pages import Place, fleet_page, formats, plots
from calibwatch.pages.axes import count_axis, linear_axis, logit_axis, time_axis


def status(model, state, **changes):
    quiet = {"model_version": None, "drifting_segments": [], "awaiting_approval": None, "score_shift": False}
    facts = {"label_coverage": None, "last_prediction_at": None, "judged": 0, "gain_over_raw": None}
    return {"model": model, "state": state} | quiet | facts | changes


def test_the_fleet_is_listed_worst_first_with_versions_together():
    statuses = [
        status("a", "valid"),
        status("b", "waiting"),
        status("c", "valid", drifting_segments=["country:KR"]),
        status("d", "drifting", model_version="1&2"),
        status("e", "retrain"),
        status("d", "valid", model_version="0"),
    ]

    def listed(**query):
        return re.findall(r'href="\?model=(.*?)"', fleet_page(Place(query), statuses, True, [], []))

    assert listed() == ["e", "d&amp;model_version=1%262", "d&amp;model_version=0", "c", "b", "a"]
    assert listed(q="D", state="valid") == ["d&amp;model_version=0"]


def test_a_list_that_is_still_loading_is_not_empty():
    assert "No models yet" in fleet_page(Place(), [], True, [], [])
    assert "No models yet" not in fleet_page(Place(), [], False, [], [])


@pytest.mark.parametrize("asked", ["1", "3", "99", "0", "-1", "x", "9" * 5000])
def test_a_table_s_pages_hold_each_row_once(asked):
    sheet = Place({"rows_page": asked}).sheet("rows", range(25), 10)
    assert list(sheet.rows) == list(range(20, 25) if asked in ("3", "99") else range(10))


def test_an_observed_0_lies_below_a_logit_axis():
    bins = [
        {"n": 99, "mean_score": p, "observed_rate": rate} for p, rate in [(0.02, 0), (0.2, 0.01), (0.6, 0.6)]
    ]
    plot = plots.reliability({"raw": bins}, "logit")
    assert plot["logit_scale"]
    assert plot["frame"].y(0) > plot["frame"].y(0.01) + 20


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (1, "100%"), (0.619, "61.9%"), (0.00042, "0.042%"), (0.99996, "99.9960%"), (None, "\u2013")],
)
def test_a_percentage_never_rounds_to_certainty(share, text):
    assert formats.percent(share) == text


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1e12), st.floats(-8e9, 4e9), st.floats(0, 4e9))
def test_axes_hold_their_ticks_in_order(one, other, size, start, span):
    for axis in (
        linear_axis(0, size),
        count_axis([int(size), int(size * one), 1]),
        logit_axis(*sorted((one, other))),
        time_axis(start, start + span),
    ):
        shares = sorted(axis.share(value) for value, _ in axis.ticks)
        assert 1 <= len(set(shares)) == len(shares) <= 6
        assert (axis.share(-1e99), axis.share(1e99)) == (0, 1)


@pytest.mark.parametrize(("centre", "warp"), [(0, np.asarray), (-6, logit)])
def test_the_diagram_draws_each_bin_where_it_belongs(run, tmp_path, centre, warp):
    draw = np.random.default_rng(0)
    scores = expit(draw.normal(centre, 1, 50_000))
    outcomes = draw.random(len(scores)) < scores**0.8
    np.savetxt(tmp_path / "in", np.c_[scores, outcomes], delimiter=",", header="score,outcome", comments="")
    assert run("report", tmp_path / "in", "--binning", "mass", "--html", tmp_path / "out").code == 0

    page = (tmp_path / "out").read_text(encoding="utf-8")
    diagram, histogram = (
        ElementTree.fromstring(svg) for svg in re.findall("<svg .*?</svg>", page, re.S)[-2:]
    )
    labels = [each for each in diagram.iter("text") if each.get("class") == "end"]
    if warp is logit:
        labels = [each for each in labels if each.text not in ("0%", "100%")]
    values = warp(np.array([float(each.text.rstrip("%")) / 100 for each in labels]))
    scale = np.polyfit([float(each.get("y")) - 4 for each in labels], values, 1)
    drawn = np.polyval(scale, [float(mark.get("y")) + 3.5 for mark in diagram.iter("rect")])
    bins = calib_core.report(outcomes, scores=scores, binning="mass")["bins"]
    assert drawn == pytest.approx(warp(np.array([each["observed_rate"] for each in bins])), abs=abs(scale[0]))
    assert sum(int(bar.text.split()[0].replace(",", "")) for bar in histogram.iter("title")) == len(scores)


def test_points_of_one_moment_are_spread_by_their_pairs():
    moment = {"from": "2027-01-02T00:00:00Z", "to": "2027-01-02T00:00:00Z"}
    points = [moment | {"n": n, "raw": {"brier": 0.2}, "served": None} for n in (600, 200, 200)]
    (brier,) = plots.history(points, [{"version": 1, "at": moment["to"]}], [])
    assert brier["marks"] == []
    assert [at for at, _ in brier["series"]["raw"]] == [300, 700, 900]


def test_history_marks_what_falls_in_its_span():
    def at(hour):
        return f"2027-01-02T{hour:02}:00:00Z"

    terms = {"brier": 0.2, "reliability": 0.01, "resolution": None, "uncertainty": 0.25}
    points = [{"from": at(h), "to": at(h + 1), "n": 500, "raw": terms, "served": terms} for h in range(4, 12)]
    versions = [{"version": number, "at": at(hour)} for number, hour in enumerate((0, 2, 8))]
    incidents = [{"changed_at": at(1), "cleared_at": at(2)}, {"changed_at": at(6), "cleared_at": None}]
    brier, *others = plots.history(points, versions, incidents)
    frame = brier["frame"]
    assert [each["title"] for each in others] == ["Reliability", "Uncertainty"]
    assert [(mark["version"]["version"], mark["x"]) for mark in brier["marks"]] == [
        (2, (frame.left + frame.right) / 2)
    ]
    assert [frame.x(end) for _, end, _ in brier["bands"]] == [frame.right]
