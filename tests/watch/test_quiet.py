"""A map that is right raises no alarm and is left alone."""

from dataclasses import replace

import numpy as np
import pytest

from calib_core.scores import to_logits
from scenarios import streams as scenarios
from scenarios.streams import watched


def assert_quiet(watch):
    assert watch.incidents == []
    assert watch.current.version == 0


def steady(rows, seed=0):
    return scenarios.SOUND["steady"](np.random.default_rng(seed), rows)


@pytest.mark.parametrize("name", scenarios.SOUND)
def test_sound_streams(name):
    assert_quiet(watched(scenarios.SOUND[name](np.random.default_rng(1), 200_000)))


@pytest.mark.parametrize("name", ["clusters of 20, shock 1.0", "each row repeated 10 times"])
def test_clustered_outcomes(name):
    assert watched(scenarios.STRAINED[name](np.random.default_rng(1), 400_000)).status().alarms == 0


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_line_that_has_shown_one_outcome(outcome):
    assert_quiet(watched(replace(steady(20_000), outcomes=np.full(20_000, outcome))))


def test_a_label_outage():
    stream = steady(60_000)
    assert_quiet(watched(scenarios.with_missing(stream, np.arange(60_000) // 20_000 == 1)))


@pytest.mark.parametrize("width", [1, 10])
def test_half_of_the_rarest_outcome_missing(width):
    rng = np.random.default_rng(2)
    logits = scenarios.rare_logits(rng, 200_000) if width == 1 else scenarios.class_logits(rng, 200_000)
    stream = scenarios.sound(rng, logits)
    rarest = stream.outcomes == max(width - 1, 1)
    watch = watched(scenarios.with_missing(stream, rarest & (rng.random(200_000) < 0.5)))
    assert_quiet(watch)


@pytest.mark.parametrize("logit", [to_logits([1.0])[0], -1e6, 1e300])
@pytest.mark.parametrize("first", [0, 10_000])
def test_a_handful_of_rows_that_are_certain_and_wrong(logit, first):
    stream = steady(30_000)
    stream.logits[first : first + 8], stream.outcomes[first : first + 8] = logit, logit < 0
    assert_quiet(watched(stream))


@pytest.mark.parametrize("row", [0, 10_000])
def test_one_enormous_weight(row):
    weights = np.ones(30_000)
    weights[row] = 1e12
    assert_quiet(watched(replace(steady(30_000), weights=weights)))


def test_constant_scores():
    assert_quiet(watched(scenarios.sound(np.random.default_rng(0), np.full(50_000, -1.0))))


def test_a_wider_tolerance_excuses_a_larger_error():
    stream = scenarios.off_by(np.random.default_rng(0), 100_000, 0.25)
    assert_quiet(watched(stream, tolerance=0.3))
    assert watched(stream).status().alarms == 1


def test_false_alarms_stay_within_a_small_budget_even_with_no_tolerance():
    policy = {"tolerance": 0, "events_per_false_alarm": 10_000, "seconds_per_false_alarm": 0, "refit": "off"}
    assert 0 < watched(steady(1_000_000), **policy).status().alarms <= 100


def test_down_sampled_rows_are_judged_like_unweighted_rows_with_the_same_odds():
    rng = np.random.default_rng(0)
    kept = scenarios.kept_rows(rng, rng.normal(-4.5, 1.4, 2_000_000), 100)
    plain = scenarios.Stream(kept.logits + np.log(100), kept.outcomes)
    policy = {"events_per_false_alarm": 1000, "seconds_per_false_alarm": 0, "refit": "off"}
    weighted, unweighted = (watched(each, **policy).status().alarms for each in (kept, plain))
    assert unweighted > 50
    assert weighted == pytest.approx(unweighted, rel=0.15)


def test_the_budget_by_time_makes_a_busy_model_more_careful():
    delays = []
    for seconds_a_row in (3.0, 0.001):
        rng = np.random.default_rng(0)
        stream = scenarios.changing(rng, *scenarios.DRIFTS["intercept +0.4"], 500_000, 10_000)
        stream = replace(stream, seconds_a_row=seconds_a_row)
        delays.append(stream.row_at(watched(stream).incidents[0].at) - 500_000)
    assert 0 < delays[0] < delays[1]
