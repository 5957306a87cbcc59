"""Thresholds and money in live windows, against sums taken row by row and against the library."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest

import calib_core
from calibwatch.engine.model_version import ModelVersion
from calibwatch.views.dates import Dates
from calibwatch.views.history import version_views
from calibwatch.views.reports import segments_view
from scenarios.engine import DAY, START, Engine, traffic

PLATT = {"method": "platt", "params": {"a": 1, "b": 0.5}}


def up_to_rounding(value):
    if isinstance(value, dict):
        return {name: up_to_rounding(each) for name, each in value.items()}
    return list(map(up_to_rounding, value)) if isinstance(value, list) else pytest.approx(value)


@pytest.fixture
def independent(monkeypatch):
    """As the library takes rows to be. A young stream's intervals are wider, until clusters are ruled out."""
    monkeypatch.setattr(ModelVersion, "dispersion", lambda self: 1.0)


def without_estimated(thresholds):
    assert not any(each.pop("estimated") for each in thresholds)
    return thresholds


@pytest.mark.parametrize("classes", [1, 2, 4])
def test_windows_agree_with_the_library_through_corrections_restarts_and_ageing(classes, independent):
    random, size = np.random.default_rng(classes), 600
    scores, outcomes = traffic(0, size)
    if classes > 1:
        scores = random.dirichlet([1] * classes, size)
        outcomes = random.multinomial(1, scores).argmax(axis=1)
    weights, amounts = random.choice([1.0, 3.0], size), random.lognormal(3, 2, size)
    amounts[:200], shops = 0, random.choice(["a", "b"], size)
    engine = Engine(thresholds=(0.37123, 0.5), refit="off")
    for day, rows in enumerate(np.split(np.arange(size), 6)):
        own = {"score" if classes == 1 else "scores": scores[rows], "weight": weights[rows]}
        own |= {"amount": amounts[rows]} if day not in (0, 1) else {}
        engine.send_columns(START + day * DAY, id=rows, segments={"shop": shops[rows].tolist()}, **own)
        engine.restart()
        engine.send_columns(id=rows, outcome=outcomes[rows])
    wrong = np.array([3, 250, 590])
    outcomes[wrong] = outcomes[wrong] == 0
    engine.send_columns(id=wrong, outcome=outcomes[wrong])
    engine.rest().restart()
    exact = calib_core.report(
        outcomes, scores=scores, weights=weights, amounts=amounts, thresholds=(0.5, 0.37123), segments=shops
    )
    for window in ("all", "last_10000", Dates(None, None)):
        live = engine.report(window, "served")
        assert without_estimated(live["thresholds"]) == up_to_rounding(exact["thresholds"])
        assert live["money"] == up_to_rounding(exact["money"])
        of_shop = {
            name: value for name, value in exact["segments"]["b"]["money"].items() if name != "by_size"
        }
        assert engine.report(window, segment="shop:b")["money"] == up_to_rounding(of_shop)
    model = engine.model()
    table = segments_view(model, model.model_versions[""], engine.policies.default, engine.now, "all", "raw")
    assert sum(each["money"]["actual"] for each in table["segments"]) == pytest.approx(
        exact["money"]["actual"]
    )


def test_the_library_gives_the_plain_sums():
    scores, outcomes = traffic(1, 2000)
    scores[:50], amounts = 0.3, np.arange(2000.0)
    report = calib_core.report(outcomes, scores=scores, amounts=amounts, thresholds=[0.3])
    (found,) = report["thresholds"]
    for part, rows in (("above", scores >= 0.3), ("near", (scores >= 0.25) & (scores < 0.35))):
        interval = binomtest(outcomes[rows].sum(), rows.sum()).proportion_ci()
        assert [found[part][name] for name in ("n", "share", "mean_score", "observed_rate")] == pytest.approx(
            [rows.sum(), rows.mean(), scores[rows].mean(), outcomes[rows].mean()]
        )
        assert found[part]["interval"] == pytest.approx([*interval])
    money = report["money"]
    assert (money["n"], money["expected"], money["actual"]) == pytest.approx(
        (1999, amounts @ scores, amounts @ outcomes)
    )
    assert [each["n"] for each in money["by_size"]] == [9, 90, 900, 1000]


def test_the_interval_of_money_covers_with_heavy_tails():
    random, covered = np.random.default_rng(0), 0
    for _ in range(200):
        scores, amounts = expit(random.normal(-4.6, 1.1, 3000)), random.lognormal(3.5, 1.8, 3000)
        report = calib_core.binned_report(random.random(3000) < scores, scores=scores, amounts=amounts)
        covered += report["money"]["interval"][0] <= 0 <= report["money"]["interval"][1]
    assert covered >= 186


def test_clusters_widen_the_intervals():
    scores, outcomes = (each.repeat(20) for each in traffic(0, 1000))
    engine = Engine(thresholds=(0.5,), refit="off")
    engine.send_columns(score=scores, outcome=outcomes, amount=np.ones(20_000), timestamp=np.arange(20_000.0))
    live = engine.rest().report()
    alone = calib_core.report(
        outcomes[::20], scores=scores[::20], amounts=np.full(1000, 20), thresholds=[0.5]
    )
    for of in (lambda each: each["money"], lambda each: each["thresholds"][0]["above"]):
        assert np.ptp(of(live)["interval"]) == pytest.approx(np.ptp(of(alone)["interval"]), rel=0.3)


def test_a_threshold_set_later_is_told_from_the_cells_and_says_if_that_is_inexact(independent):
    scores, outcomes = traffic(0, 4000)
    engine = Engine(refit="off")
    engine.send_columns(score=scores[:3000], outcome=outcomes[:3000])
    engine.configure(refit="off", thresholds=(0.02, 0.3333))
    engine.send_columns(score=scores[3000:], outcome=outcomes[3000:])
    on_grid, off_grid = engine.rest().report()["thresholds"]
    exact = calib_core.report(outcomes, scores=scores, thresholds=(0.02, 0.3333))["thresholds"]
    assert without_estimated([on_grid]) == up_to_rounding(exact[:1])
    assert off_grid["estimated"]
    assert off_grid["above"]["share"] == pytest.approx(exact[1]["above"]["share"], abs=0.002)


def test_traffic_and_flips_count_what_is_never_labelled_and_what_offsets_do():
    scores, _ = traffic(0, 12_000)
    scores[-10:], shops = 0.02, np.arange(12_000) % 2
    engine = Engine(thresholds=(0.02, 0.5))
    engine.send_columns(score=scores, expects_outcome=[False] * 12_000, segments={"shop": shops})
    engine.restart()
    latest, shops = scores[-10_000:], shops[-10_000:]
    assert [each["share_above"] for each in engine.status()["thresholds"]] == [
        np.mean(latest >= t) for t in (0.02, 0.5)
    ]
    engine.command("register", calibrator=PLATT | {"offsets": {"shop": {"1": -1}}})
    engine.command("rollback")
    engine.restart()
    _, registered, back = version_views(engine.model().model_versions[""])
    served = expit(logit(latest) + 0.5 - shops)
    for flips, undone in zip(registered["flips"], back["flips"], strict=True):
        was, now = latest >= flips["threshold"], served >= flips["threshold"]
        assert (
            (flips["up"], flips["down"])
            == ((now & ~was).sum(), (was & ~now).sum())
            == (undone["down"], undone["up"])
        )
        assert (flips["predictions"], flips["share"]) == (10_000, np.mean(was != now))


def drifted(**settings):
    scores, outcomes = traffic(2, 4000, shift=0.8)
    engine = Engine(thresholds=(0.5,), **settings)
    for rows in np.split(np.arange(4000), 20):
        engine.send_columns(id=rows, score=scores[rows], outcome=outcomes[rows], timestamp=60.0 * rows)
    return engine


def test_a_refits_flips_do_not_depend_on_how_the_log_is_read():
    first, again = drifted(), Engine(thresholds=(0.5,))
    again.read(first.log)
    versions = version_views(first.model().model_versions[""])
    assert versions == version_views(again.model().model_versions[""])
    assert versions[1]["flips"][0]["up"] > 0


def test_a_proposal_says_what_its_approval_then_flips():
    engine = drifted(refit="approve").rest()
    proposal = engine.status()["awaiting_approval"]
    engine.command("approve", proposal=proposal["id"])
    assert version_views(engine.model().model_versions[""])[-1]["flips"] == proposal["flips"]
    assert proposal["flips"][0]["up"] > 100


def test_a_bad_amount_costs_no_event():
    engine = Engine()
    amounts = [10, "2.5", None, -3, {"value": 5}, "ten", 1e30, [1]]
    assert not engine.send([{"score": 0.5, "outcome": 1, "amount": each} for each in amounts])
    report = engine.rest().report()
    assert (report["n"], report["money"]["n"], report["money"]["actual"]) == (8, 2, 12.5)
    assert "Some amounts are not numbers" in engine.status()["warnings"][0]


def test_a_model_that_has_neither_keeps_nothing_for_them():
    engine = Engine()
    engine.send([{"id": 1, "score": 0.5}, {"id": 1, "outcome": 1, "amount": 5}])
    own = engine.rest().model().model_versions[""]
    assert (own.head.traffic, len(engine.model().ledger.columns.amounts)) == (None, 0)
    assert {bucket.stakes for buckets in own.windows.axes().values() for bucket in buckets} == {None}
    assert not {"money", "thresholds"} & engine.report().keys()
