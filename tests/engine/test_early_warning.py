from dataclasses import replace

import msgspec
import numpy as np
import polars as pl
import pytest
from scipy.special import logit

from calib_core.calibrators import Platt
from calibwatch.api.gauges import Gauges
from calibwatch.engine.early_refit import is_early_refit
from calibwatch.pages import Place, fleet_page, plots
from scenarios.chargebacks import Payments, nightly, outage, quiet_weekends, weekly
from scenarios.engine import DAY, START, Engine, traffic
from scenarios.late_labels import play

# As many positives as 4,000 payments a day at 1%, from a tenth of the rows.
PAYMENTS = Payments(days=175, change_day=110.4, per_day=400, mean_logit=-2.7)


def run(seed=0, settings=(), until=np.inf, **changes):
    payments = replace(PAYMENTS, **changes)
    engine = Engine(**payments.settings | dict(settings))
    return payments, resume(engine, payments, until, seed)


def resume(engine, payments, until=np.inf, seed=0):
    events = payments.events(seed)
    kept = (events["timestamp"] > engine.now) & (payments.day_of(events["timestamp"]) < until)
    return play(engine, {name: column[kept] for name, column in events.items()}, payments.day_seconds)


def level(engine):
    return logit(engine.watch().current.calibrator.apply_one(0.1)) - logit(0.1)


def plain(state):
    return msgspec.msgpack.encode(state, enc_hook=lambda array: array.tobytes())


def warnings(engine):
    return [each for each in engine.watch().incidents if each.kind == "early_warning"]


@pytest.mark.parametrize(
    ("shift", "changes"),
    [
        (0.7, {"days": 310}),
        (-0.7, {"days": 310}),
        (-0.7, {"zero_first": True}),
        (0.7, {"zero_first": True, "settings": {"maturity": 0}}),
        (0.7, {"day_seconds": 40}),
        (-0.7, {"delivery": nightly}),
        (0.7, {"weighted": True, "mean_logit": -1}),
    ],
)
def test_a_drift_is_warned_of_and_refitted_once_long_before_it_settles(shift, changes):
    payments, engine = run(shift=shift, **changes)
    (warning,), refit = warnings(engine), engine.watch().versions[1]
    assert 0 < payments.day_of(warning.at) < 25
    assert abs(payments.day_of(warning.changed_at)) < 8
    assert warning.direction == ("too_low" if shift > 0 else "too_high")
    assert warning.cleared_at == refit.at
    assert payments.day_of(refit.at) < 60
    for version in engine.watch().versions[1:]:
        assert logit(version.calibrator.apply_one(0.1)) - logit(0.1) == pytest.approx(shift, abs=0.2)
    assert {each.direction for each in engine.watch().incidents} == {warning.direction}


@pytest.mark.parametrize(
    "changes",
    [
        {"slower": 0.7},
        {"slower": 2},
        {"slower": 2, "shape": "exponential", "days": 200},
        {"slower": 2, "zero_first": True},
        {"slower": 0.7, "day_seconds": 40},
        {"slower": 2, "shape": "exponential", "longest": np.inf, "days": 400, "per_day": 800},
        {"later_days": 10},
    ],
)
def test_a_change_of_speed_makes_no_version_and_its_warning_is_withdrawn(changes):
    watch = run(**changes)[1].watch()
    assert watch.current.version == 0
    assert {(each.kind, each.cleared_at is not None) for each in watch.incidents} == {("early_warning", True)}
    assert any("withdrawn, since reports now take" in each.reason for each in watch.incidents)


@pytest.mark.parametrize(
    "changes",
    [
        {"delivery": quiet_weekends, "mean_logit": 0, "shape": "two channels"},
        {"delivery": outage(125.5, 133.5)},
        {"delivery": outage(125.5, 145.5, lost=True)},
        {"delivery": weekly, "mean_logit": 0, "per_day": 800},
        {"one_ring": 250, "days": 215},
        {"ring_size": 4},
        {"score_shift": 1},
    ],
)
def test_a_sound_model_is_left_alone(changes):
    watch = run(**changes)[1].watch()
    assert (watch.incidents, watch.current.version) == ([], 0)


@pytest.mark.parametrize("seed", [0, 2])
def test_rings_among_the_first_predictions_to_settle_are_no_drift(seed):
    watch = run(seed, ring_size=6, days=102, per_day=3000, mean_logit=-5)[1].watch()
    assert ([each for each in watch.incidents if each.kind == "drift"], watch.current.version) == ([], 0)


def test_a_drift_that_has_ended_is_not_refitted():
    _, engine = run(shift=0.7, shift_days=15)
    assert (len(warnings(engine)), engine.watch().current.version) == (1, 0)


def test_a_model_that_wanders_is_not_refitted_early():
    _, engine = run(shift=0.7, wander=0.4, days=260, change_day=190.4)
    assert not any(map(is_early_refit, engine.watch().versions))


def test_a_young_model_is_warned_but_not_refitted():
    _, engine = run(shift=-0.7, change_day=40.4, days=85)
    status = engine.status()
    assert status["early_warning"]["direction"] == "too_high"
    assert (status["calibrator_version"], status["delay_curve"]["complete"]) == (0, False)


def test_a_young_model_that_an_operator_has_mended_is_not_warned_again():
    payments, engine = run(shift=0.7, change_day=30.4, days=85, until=22)
    assert engine.status()["early_warning"]
    engine.command("register", calibrator=Platt(1, 0.7).to_dict())
    assert [each.cleared_at is not None for each in warnings(resume(engine, payments))] == [True]


def test_positives_that_may_merely_lack_labels_are_not_refitted():
    _, engine = run(shift=-0.7, settings={"missing_means_negative": False})
    assert (engine.status()["early_warning"]["direction"], level(engine)) == ("too_high", pytest.approx(0))


def test_a_pinned_map_stays_until_it_is_unpinned():
    payments, engine = run(shift=0.7, until=0)
    engine.command("pin")
    assert resume(engine, payments, until=55).watch().current.version == 0
    assert engine.status()["early_warning"]
    engine.command("unpin")
    assert level(resume(engine, payments)) == pytest.approx(0.7, abs=0.2)


def test_a_refit_waits_for_approval():
    payments, engine = run(shift=0.7, until=50, settings={"refit": "approve"})
    proposal = engine.status()["awaiting_approval"]
    assert proposal
    assert resume(engine, payments, until=55).status()["awaiting_approval"] == proposal
    engine.command("approve")
    assert level(resume(engine, payments)) == pytest.approx(0.7, abs=0.2)
    assert engine.status()["early_warning"] is None
    assert "the early warning watches it" in engine.status()["reason"]


def test_an_operators_rollback_is_not_undone_on_the_same_evidence():
    payments, engine = run(shift=0.7, until=45)
    engine.command("rollback")
    assert resume(engine, payments).watch().current.version == 2


def test_a_warning_lapses_when_labels_stop():
    _, engine = run(shift=0.7, days=190, delivery=outage(135, 999, lost=True))
    assert [each.cleared_at is not None for each in warnings(engine)] == [True]


def test_the_same_log_gives_the_same_state_however_it_is_read():
    payments, first = run(shift=0.7, weighted=True, mean_logit=-1.5, per_day=300)
    assert first.watch().current.version == 1
    for cuts in ([], np.sort(np.random.default_rng(0).choice(len(first.log), 12))):
        again = Engine(**payments.settings)
        for part in np.split(np.arange(len(first.log)), cuts):
            again.read([first.log[place] for place in part])
            again.restart()
        assert again.watch().incidents == first.watch().incidents
        assert again.watch().current.calibrator.params == first.watch().current.calibrator.params
        assert plain(again.model().early) == plain(first.model().early)


def test_a_model_with_prompt_labels_keeps_no_cohorts():
    engine, (scores, outcomes) = Engine(), traffic(0, 20_000)
    for day, rows in enumerate(np.split(np.arange(20_000), 40)):
        engine.send_columns(at=START + day * DAY, score=scores[rows], outcome=outcomes[rows])
    assert engine.status()["delay_curve"] is None
    assert len(plain(engine.model().early)) < 300


def test_a_new_horizon_starts_a_new_curve():
    payments, engine = run(until=0)
    assert engine.status()["delay_curve"]["complete"]
    engine.configure(missing_means_negative=True, horizon="120d")
    assert not resume(engine, payments).status()["delay_curve"]["complete"]
    assert engine.watch().incidents == []


def test_the_warning_and_the_curve_are_shown():
    _, engine = run(shift=0.7, until=28)
    status, gauges = engine.status(), Gauges(engine.now)
    curve = status["delay_curve"]
    assert (curve["median_seconds"] / DAY, curve["p90_seconds"] / DAY) == pytest.approx((18, 38.5), rel=0.06)
    assert status["early_warning"]["size"]["logit_error"] == pytest.approx(0.7, abs=0.25)
    gauges.add("m", engine.model(), engine.policies.default)
    samples = dict(line.rsplit(" ", 1) for line in b"".join(gauges.text()).decode().splitlines())
    assert float(samples['calibwatch_early_warning{model="m",model_version=""}']) == 1
    median = samples['calibwatch_label_delay_seconds{model="m",model_version="",share="0.5"}']
    assert float(median) == pytest.approx(curve["median_seconds"], abs=0.1)
    assert "Early warning" in fleet_page(Place(), [status], True, [], [])
    plot = plots.delay(curve)
    assert plot["frame"].points([(curve["median_seconds"] / DAY, 0.5)]) in plot["line"]


@pytest.mark.parametrize("only_positives", [False, True])
def test_real_defect_reports_give_their_curve_and_no_early_refit(shared_data, only_positives):
    rows = pl.read_csv(shared_data / "commits_rf.csv.gz")
    labels = rows.filter(pl.col("outcome") >= only_positives)
    halves = [rows["id", "score", "timestamp"], labels.select("id", "outcome", timestamp="outcome_timestamp")]
    events = pl.concat(halves, how="diagonal").sort("timestamp", maintain_order=True)
    engine = Engine(horizon="120d", missing_means_negative=only_positives)
    play(engine, {column.name: column.to_numpy() for column in events}, 2 * DAY)
    assert not any(map(is_early_refit, engine.watch().versions))
    assert 5 < engine.status()["delay_curve"]["median_seconds"] / DAY < 20
