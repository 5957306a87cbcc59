"""Reports by prediction date and the daily history, against plain computations on the rows."""

from datetime import datetime

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import calib_core
from calibwatch.errors import CalibwatchError
from calibwatch.views.dates import Dates
from scenarios.engine import DAY, START, Engine, traffic

EXACT = ("n", "base_rate", "brier", "log_loss", "ece", "reliability", "resolution")


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def windows(engine):
    return engine.model().model_versions[""].windows


def assert_reports(engine, dates, times, outcomes, view="raw", segment=None, among=True, **columns):
    """Over the bounds that the report states, which it returns."""
    report = engine.report(Dates.of(*dates), view, segment)
    bounds = report["window"]
    rows = (times >= seconds(bounds["from"])) & (times < seconds(bounds["to"])) & among
    expected = calib_core.report(outcomes[rows], **{name: each[rows] for name, each in columns.items()})
    assert rows.any()
    assert [report[name] for name in EXACT] == pytest.approx([expected[name] for name in EXACT], abs=1e-9)
    return bounds["from"][:10], bounds["to"][:10], bounds["note"]


def test_a_pair_counts_on_the_day_of_its_prediction_however_late_its_label_or_correction():
    random, size = np.random.default_rng(0), 6000
    engine = Engine(refit="off", horizon="60d")
    engine.command("register", calibrator={"method": "platt", "params": {"a": 0.7, "b": 0.3}})
    (scores, outcomes), times = traffic(0, size), START + np.sort(random.random(size)) * 30 * DAY
    weights, shops = random.choice([1, 2.5], size), random.choice(["a", "b"], size)
    labelled, flipped = times + random.random(size) * 20 * DAY, random.random(size) < 0.005
    for day in range(1, 52):
        now = START + day * DAY
        if len(rows := np.flatnonzero((times < now) & (times >= now - DAY))):
            more = {"weight": weights[rows], "segments": {"shop": shops[rows]} if day > 2 else {}}
            engine.send_columns(at=now, id=rows, timestamp=times[rows], score=scores[rows], **more)
        if len(rows := np.flatnonzero((labelled < now) & (labelled >= now - DAY))):
            engine.send_columns(at=now, id=rows, outcome=(outcomes ^ flipped)[rows])
        if day % 17 == 0:
            engine.restart()
    engine.send_columns(id=np.flatnonzero(flipped), outcome=outcomes[flipped])
    engine.tick(START + 120 * DAY)

    served = expit(0.7 * logit(scores) + 0.3)
    for dates in [("2023-11-18", "2023-11-19"), ("2023-11-20", "2023-12-10")]:
        for view, values in (("raw", scores), ("served", served)):
            for segment, among in ((None, True), ("shop:a", shops == "a")):
                stated = assert_reports(
                    engine, dates, times, outcomes, view, segment, among, scores=values, weights=weights
                )
                assert stated == (*dates, None)
    whole = engine.report(Dates(None, None))
    assert (whole["n"], whole["auc"]) == (size, pytest.approx(engine.report()["auc"]))


def long_history(days, segments=1, **settings):
    size = 60 * days
    (scores, outcomes), times = traffic(1, size), START + np.arange(size) * DAY / 60
    engine, shops = Engine(refit="off", **settings), np.arange(size) % segments
    for rows in np.array_split(np.arange(size), 20):
        columns = {"score": scores[rows], "outcome": outcomes[rows], "segments": {"shop": shops[rows]}}
        engine.send_columns(at=times[rows[-1]], timestamp=times[rows], **columns)
        engine.save()
    engine.restart()
    return engine, times, scores, outcomes, shops


def test_the_history_has_a_point_a_day_for_400_days_and_months_before_that():
    engine, times, scores, outcomes, _ = long_history(500)
    points = engine.history()["points"]
    assert (len(points), sum(point["n"] for point in points)) == (433, len(times))
    for point, rows in zip(points[-400::57], np.arange(len(times)).reshape(-1, 60)[-400::57], strict=True):
        assert (seconds(point["from"]), point["n"]) == (times[rows[0]], 60)
        assert point["raw"]["brier"] == pytest.approx(brier_score_loss(outcomes[rows], scores[rows]))
        assert point["served"]["log_loss"] == pytest.approx(log_loss(outcomes[rows], scores[rows]))

    december, spring = ("2023-12-01", "2024-01-01"), ("2024-03-10", "2024-05-20")
    for dates in (december, spring):
        assert assert_reports(engine, dates, times, outcomes, scores=scores) == (*dates, None)
    *stated, note = assert_reports(engine, ("2023-12-05", "2023-12-06"), times, outcomes, scores=scores)
    assert (tuple(stated), note.startswith("More days")) == (december, True)
    everything = engine.report(Dates(None, None))
    assert everything["auc"] == pytest.approx(roc_auc_score(outcomes, scores), abs=0.003)


def test_segments_give_way_first_when_memory_is_short():
    engine, times, scores, outcomes, shops = long_history(400, segments=20, window_memory_mb=6)
    assert windows(engine).nbytes() <= 6 * 2**20
    assert len(engine.history()["points"]) == 400
    day, march = ("2024-03-05", "2024-03-06"), ("2024-03-01", "2024-04-01")
    assert assert_reports(engine, day, times, outcomes, scores=scores) == (*day, None)
    assert (
        assert_reports(engine, day, times, outcomes, "raw", "shop:3", shops == 3, scores=scores)[:2] == march
    )


@pytest.mark.parametrize("megabytes", [64, 0.5])
def test_k_classes_stay_exact_over_the_stated_days_whatever_the_memory(megabytes):
    random, size = np.random.default_rng(2), 3000
    scores, outcomes = softmax(random.normal(0, 2, (size, 4)), axis=1), random.integers(4, size=size)
    engine, times = Engine(refit="off", window_memory_mb=megabytes), START - random.random(size) * 150 * DAY
    for rows in np.array_split(np.arange(size), 3):
        engine.send_columns(timestamp=times[rows], scores=scores[rows], outcome=outcomes[rows])
        engine.restart()
    assert windows(engine).nbytes() <= megabytes * 2**20
    *_, note = assert_reports(engine, ("2023-06-25", "2023-10-10"), times, outcomes, scores=scores)
    assert (note is None) == (megabytes == 64)
    assert engine.report(Dates(None, None))["n"] == size


def test_days_that_are_pooled_for_lack_of_memory_keep_their_points_until_late_labels_outdate_them():
    roomy, (cramped, times, *_) = long_history(100)[0], long_history(100, window_memory_mb=0.2)
    assert len(windows(cramped).days.overall()) < 50
    points, expected = (each.history()["points"] for each in (cramped, roomy))
    for point, other in zip(points, expected, strict=True):
        assert point == other | {view: pytest.approx(other[view]) for view in ("raw", "served")}
    cramped.send_columns(timestamp=times[:600], score=[0.5] * 600, outcome=[1] * 600)
    points = cramped.history()["points"]
    assert (points[0]["n"] > 1200, sum(point["n"] for point in points)) == (True, 6600)


def test_a_new_model_s_history_has_points_within_its_first_day():
    engine, (scores, outcomes) = Engine(), traffic(0, 12_000)
    for minute, rows in enumerate(np.array_split(np.arange(12_000), 12)):
        engine.send_columns(at=START + 300 * minute, score=scores[rows], outcome=outcomes[rows])
    history = engine.history()
    assert (history["by"], [point["n"] for point in history["points"]]) == ("window", [1000] * 12)


def test_a_history_follows_its_window_or_dates_and_drops_no_pair():
    engine, (scores, outcomes) = Engine(), traffic(0, 30_000)
    for second, rows in enumerate(np.array_split(np.arange(30_000), 30)):
        engine.send_columns(at=START + second, score=scores[rows], outcome=outcomes[rows])
    first, *rest = engine.history()["points"]
    assert (first["n"], sum(point["n"] for point in rest)) == (20_000, 10_000)
    assert first["raw"]["brier"] == pytest.approx(np.mean((scores - outcomes)[:20_000] ** 2))
    for day in (1, 2, 3):
        engine.send_columns(at=START + day * DAY + 7200, score=scores[:day], outcome=outcomes[:day])
    for window, sizes in [("1h", [3]), (Dates(START + DAY, START + 3 * DAY), [1, 2])]:
        assert [point["n"] for point in engine.history(window)["points"]] == sizes


@pytest.mark.parametrize(
    ("start", "end", "days"),
    [
        ("2023-11-15", "2023-11-16", (0, 1)),
        ("2023-11-15T23:59:59Z", "2023-11-16T00:00:01Z", (0, 2)),
        ("2023-11-15T08:00:00+09:00", "2023-11-15T09:00:00+09:00", (-1, 0)),
        (str(START), str(int(START + DAY) * 1000), (0, 1)),
    ],
)
def test_times_are_widened_to_whole_utc_days(start, end, days):
    assert Dates.of(start, end) == Dates(*(START + day * DAY for day in days))


@pytest.mark.parametrize(
    "text", ["October", "", "20231101", "03/04/2023", "nan", "-inf", "1e300", "-1e12", "2023-13-01"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(CalibwatchError, match="is not a time"):
        Dates.of(text, None)
