"""The streaming counts and the statistics on them, against plain computations on all the rows."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit
from sklearn.linear_model import PoissonRegressor

from calib_core.calibrators import Identity, Platt
from calib_core.nowcast import ENTRY, Cohorts, Criteria, step_for
from calib_core.nowcast.change import Search, log_ratio
from calib_core.nowcast.swing import swing_around
from calib_core.nowcast.timing import timing_of
from calib_core.nowcast.triangle import chain_ladder
from scenarios.chargebacks import Payments, weekly
from scenarios.engine import DAY, START


def entries_of(payments, seed=0):
    rows = payments.draw(seed)
    came = rows["reported"] < rows["made"][-1]
    entries = np.zeros(len(came) + came.sum(), ENTRY)
    entries["clock"] = np.append(rows["made"], rows["reported"][came])
    entries["predicted_at"] = np.append(rows["made"], rows["made"][came])
    entries["logit"] = np.append(logit(rows["score"]), np.full(came.sum(), np.nan))
    entries["weight"] = np.append(rows["weight"], rows["weight"][came])
    return entries[np.argsort(entries["clock"], kind="stable")]


def counted(entries):
    cohorts = Cohorts.start(90 * DAY, START)
    cohorts.add(entries)
    return cohorts


@pytest.mark.parametrize(
    ("horizon", "step"), [(1, 1), (3600, 60), (7 * DAY, 7200), (90 * DAY, DAY), (120 * DAY, 2 * DAY)]
)
def test_steps_are_round(horizon, step):
    assert step_for(horizon) == step


def test_the_triangle_holds_each_cohorts_positives_and_what_any_map_expects():
    entries = entries_of(Payments(days=130, per_day=300, mean_logit=-1, weighted=True))
    calibrator, cohorts = Platt(0.8, 0.4), counted(entries)
    triangle, is_positive = cohorts.triangle(calibrator), np.isnan(entries["logit"])
    ages = cohorts.now - entries["predicted_at"] // DAY
    delays = entries["clock"] // DAY - entries["predicted_at"] // DAY
    for age in (0, 7, 45, 90):
        came, made = (ages == age) & is_positive, entries[(ages == age) & ~is_positive]
        by_delay = np.bincount(delays[came].astype(int), entries["weight"][came], 91)
        assert triangle.positives[age].tolist() == by_delay.tolist()
        for shift in (0, -0.7):
            expected = made["weight"] @ expit(0.8 * made["logit"] + 0.4 + shift)
            assert triangle.expected(shift)[age] == pytest.approx(expected, rel=0.01)


def test_the_counts_do_not_depend_on_how_entries_are_cut():
    entries = entries_of(Payments(days=220, per_day=200, mean_logit=-2, delivery=weekly))
    whole, cut = counted(entries), counted(entries[:0])
    for part in np.split(entries, np.sort(np.random.default_rng(0).choice(len(entries), 200))):
        cut.add(part)
    for name in whole.__struct_fields__:
        assert np.array_equal(getattr(whole, name), getattr(cut, name))


def test_a_positive_that_is_taken_back_no_longer_counts():
    rows = [(-DAY, -DAY, np.nan, 1), (0, 0, 0.0, 1), (DAY, 0, np.nan, 1), (3 * DAY, 0, np.nan, -1)]
    cohorts = counted(np.array([(START + DAY + a, START + DAY + b, *rest) for a, b, *rest in rows], ENTRY))
    assert cohorts.triangle(Identity()).positives[3, :4].tolist() == [0, 1, 0, -1]


def test_the_chain_ladder_is_the_poisson_fit_of_cohorts_and_ages():
    random, ages = np.random.default_rng(1), 8
    rates = random.uniform(50, 400, ages + 1)[:, None] * random.dirichlet(np.ones(ages) * 5)
    positives = np.tril(random.poisson(rates)).astype(float)
    row, age = np.tril_indices(ages + 1, m=ages)
    design = np.hstack([np.eye(ages + 1)[row, 1:], np.eye(ages)[age]])
    fit = PoissonRegressor(alpha=0, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    density = np.exp(fit.fit(design, positives[row, age]).coef_[ages:])
    assert chain_ladder(positives) == pytest.approx(density.cumsum() / density.sum(), abs=1e-6)


@pytest.mark.parametrize("changes", [{}, {"shift": 0.7}, {"delivery": weekly, "days": 196.2}])
def test_the_curve_is_the_true_one_whatever_the_rate_or_the_batches(changes):
    curve = counted(entries_of(Payments(per_day=300, mean_logit=-2, **changes))).curve()
    assert curve.complete
    shares = [0.25, 0.5, 0.9]
    assert curve.quantiles(shares) / DAY == pytest.approx(stats.lognorm(0.6, scale=18).ppf(shares), rel=0.08)


def test_a_young_models_curve_says_that_it_is_incomplete():
    assert not counted(entries_of(Payments(days=60, per_day=300, mean_logit=-2))).curve().complete


def test_the_evidence_is_a_poisson_likelihood_ratio():
    seen, due = np.array([0, 3, 90, 400]), np.array([2.0, 0.5, 180.0, 350.0])
    wanted = stats.poisson.logpmf(seen, seen) - stats.poisson.logpmf(seen, due)
    assert log_ratio(seen, due) == pytest.approx(wanted)


def test_the_shift_is_the_one_that_matches_the_count():
    entries = entries_of(Payments(days=30, per_day=300, mean_logit=0))
    cohorts = counted(entries)
    made = entries[~np.isnan(entries["logit"]) & (entries["clock"] >= cohorts.first_at)]
    shares = np.linspace(0, 1, 91)
    in_so_far = shares[(cohorts.now - made["predicted_at"] // DAY).astype(int)]
    wanted = optimize.brentq(lambda shift: in_so_far @ expit(made["logit"] + shift) - 500, -5, 5)
    assert cohorts.triangle(Identity()).shift_to(500, shares) == pytest.approx(wanted, abs=0.02)


@pytest.mark.parametrize(("shift", "slower"), [(0.7, 1), (-0.7, 1), (0, 0.7), (0, 2), (0.7, 1.5)])
def test_speed_and_rate_are_told_apart(shift, slower):
    payments = Payments(days=170, change_day=120, per_day=2000, mean_logit=-3, shift=shift, slower=slower)
    triangle = counted(entries_of(payments)).triangle(Identity())
    change = Search(triangle, 1, Criteria(0.05, 7, silence_is_negative=True)).examine(50)
    timing = timing_of(triangle, change, 50, 0.05)
    assert (1 / timing.speed, timing.shift) == pytest.approx((slower, shift), abs=0.15)
    assert (timing.speed_evidence > 9, timing.rate_evidence > 9) == (slower != 1, shift != 0)


@pytest.mark.parametrize("wander", [0, 0.4])
def test_a_step_is_no_swing_but_wandering_is(wander):
    payments = Payments(days=300, change_day=260, per_day=400, mean_logit=-2.7, shift=0.7, wander=wander)
    triangle = counted(entries_of(payments)).triangle(Identity())
    # A sine's deviation is 0.71 of its amplitude, and blocks of 12 days keep 0.9 of that.
    assert swing_around(triangle, 40) == pytest.approx(0.64 * wander, abs=0.06)
