"""The streaming parts against plain computations on all the rows at once."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from calib_core.arrays import first
from calib_core.watch import Watch, WatchPolicy
from calib_core.watch.detect.detector import STAKES
from calib_core.watch.detect.dispersion import Clusters
from calib_core.watch.refit.candidates import FIRST_FILTER, MEMORIES, TRACKER
from scenarios import streams
from scenarios.streams import usual_logits, watched


def platt(stream, rows):
    fitted = LogisticRegression(C=1e9, tol=1e-10).fit(stream.logits[rows, None], stream.outcomes[rows])
    return fitted.coef_[0, 0], fitted.intercept_[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_wealth_of_a_bet_is_a_shiryaev_roberts_sum(seed):
    stream, watch, divisors = streams.off_by(np.random.default_rng(seed), 64 * 32, 0.1), Watch.start(1, 0), []
    for start in range(0, 64 * 32, 32):
        watch.observe(stream.settled(start, start + 32), WatchPolicy(seconds_per_false_alarm=0))
        divisors.append(watch.state.test.dispersion[0, 0])
    test = watch.state.test
    p = expit(stream.logits).reshape(-1, 32)
    residuals, variance = stream.outcomes.reshape(-1, 32) - p, (p * (1 - p)).sum(axis=1)
    paid = 0.47e-6 * (variance / 0.15).clip(32 / 3, 32) / 2
    expected = []
    for stake, share in zip(STAKES, test.overall.prior[0], strict=True):
        spread = ((residuals**2).sum(axis=1) + 2 * variance) / 3
        gains = stake * (residuals.sum(axis=1) - 0.05 * variance - stake * spread / 2) / divisors
        expected.append((paid * share * np.exp(np.cumsum(gains[::-1])[::-1])).sum())
    assert np.log(test.overall.bets[0, 0, 0]["wealth"]) == pytest.approx(np.log(expected), abs=1e-9)


@pytest.mark.parametrize("mean_size", [3, 10])
def test_the_dispersion_is_that_of_batch_sums(mean_size):
    stream = streams.repeated(np.random.default_rng(0), 2**18, mean_size)
    residuals = stream.outcomes - expit(stream.logits)
    by_batches = residuals.reshape(-1, 512).sum(axis=1).var() / 512 / residuals.var()
    assert first(watched(stream, refit="off").state.test.clusters, Clusters).dispersion == pytest.approx(
        by_batches, rel=0.25
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_tracker_is_the_fit_since_the_change(seed):
    stream = streams.changing(np.random.default_rng(seed), usual_logits, lambda z: 0.7 * z + 0.5, 8000, 8000)
    points = watched(stream, refit="off").state.shadow.candidates.points
    assert points[TRACKER] == pytest.approx(platt(stream, slice(8000, None)), abs=0.04)


def test_a_filter_is_a_fit_with_exponential_weights():
    rng, rows = np.random.default_rng(0), 60_000
    logits = usual_logits(rng, rows)
    stream = streams.draw(rng, logits, logits + np.linspace(0, 0.6, rows))
    information = np.cumsum((stream.truth * (1 - stream.truth))[::-1])[::-1]
    points = watched(stream, refit="off").state.shadow.candidates.points
    for place in 1, 2:
        weights, (slope, intercept) = np.exp(-information / MEMORIES[place]), points[FIRST_FILTER + place]
        level = brentq(lambda b, w=weights, a=slope: w @ (stream.outcomes - expit(a * logits + b)), -2, 2)
        assert intercept == pytest.approx(level, abs=0.02)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_unit_of_the_weights_changes_nothing(factor):
    rng = np.random.default_rng(0)
    stream = streams.randomly_weighted(rng, streams.off_by(rng, 20_000, 0.1))
    one, other = (
        watched(replace(stream, weights=stream.weights * each), refit="off") for each in (1, factor)
    )
    assert other.state.test.group.wealth == pytest.approx(one.state.test.group.wealth, rel=1e-6)


def test_the_weights_levels_and_spread_are_those_of_the_sample():
    rng = np.random.default_rng(0)
    stream = streams.sound(rng, usual_logits(rng, 50_000))
    factors = rng.lognormal(0, 0.5, 50_000)
    typical = watched(
        replace(stream, weights=factors * np.where(stream.outcomes, 1, 20))
    ).state.typical_weights
    assert typical["level"] == pytest.approx([20, 1], rel=0.05)
    assert typical["size_biased"] == pytest.approx([(factors**2).sum() / factors.sum()] * 2, rel=0.1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (1, 0.8), (0.6, -0.3)])
def test_the_present_error_is_the_fit_on_its_pairs(slope, shift, weighted):
    rng = np.random.default_rng(0)
    logits = usual_logits(rng, 16_000)
    stream = streams.draw(rng, logits, slope * logits + shift)
    weights = rng.choice([1.0, 3.0], 16_000) if weighted else np.ones(16_000)
    error = watched(replace(stream, weights=weights), refit="off").status().error
    rows = slice(-error.pairs, None)
    z, y, w = logits[rows], stream.outcomes[rows], weights[rows]
    assert error.pairs > 15_000
    assert (error.mean_served, error.observed) == pytest.approx(
        np.array([expit(z), y]) @ w / w.sum(), abs=1e-5
    )
    assert error.logit == pytest.approx(brentq(lambda b: w @ (y - expit(z + b)), -3, 3), abs=0.01)
    fitted = LogisticRegression(C=1e9).fit(z[:, None], y, sample_weight=w)
    assert error.slope == pytest.approx(fitted.coef_[0, 0], abs=0.02)
