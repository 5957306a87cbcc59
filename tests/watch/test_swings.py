"""A level that swings from day to day, faster than labels come, is noise however busy the model is."""

import numpy as np
import pytest
from scipy.special import expit

from calib_core.arrays import first
from calib_core.watch.refit.swings import Dispersions
from scenarios import peers, streams
from scenarios.streams import daily_swings, served_by_watch, usual_logits


def dispersions(watch):
    return first(watch.state.shadow.candidates.swings.dispersions, Dispersions)


def gain(stream, served):
    return peers.log_loss(expit(stream.logits), stream.truth) - peers.log_loss(served, stream.truth)


@pytest.mark.parametrize("name", ["4,000 a day by 0.3, a day late", "25,000 a day by 0.2, a week late"])
def test_swings_stop_raising_incidents_once_they_are_known(name):
    *kind, days_late = streams.SWINGS[name]
    stream = daily_swings(np.random.default_rng(0), *kind)
    watch, served = served_by_watch(stream, kind[0] * days_late)
    assert [each for each in watch.incidents if each.at > (days_late + 10) * 86400] == []
    assert gain(stream, served) > -0.0005


def test_a_lasting_step_among_swings_is_still_mended():
    stream = daily_swings(np.random.default_rng(0), 4000, 100, usual_logits, 0.3, step=0.5)
    watch, served = served_by_watch(stream, 4000)
    assert gain(stream, served) > 0.008  # knowing the step from its first row gains about 0.014
    assert watch.current.calibrator.apply_logits([-1.0]) == pytest.approx(expit(-0.5), abs=0.04)


def test_a_busy_model_remembers_for_longer_than_its_labels_take():
    stream = daily_swings(np.random.default_rng(0), 25_000, 60, usual_logits, 0.2, step=0.5)
    watch = served_by_watch(stream, 7 * 25_000)[0]
    assert watch.current.calibrator.apply_logits([-1.0]) == pytest.approx(expit(-0.5), abs=0.05)


def test_swings_that_prompt_labels_can_follow_make_a_wandering_model():
    stream = daily_swings(np.random.default_rng(0), 10_000, 40, usual_logits, 0.25)
    watch, served = served_by_watch(stream)
    assert watch.status().phase == "wandering"
    assert [each for each in watch.incidents if each.at > 12 * 86400] == []
    assert dispersions(watch).too_brief == 1
    assert gain(stream, served) > 0.002


def test_swings_that_pass_before_an_approval_are_not_proposed():
    stream = daily_swings(np.random.default_rng(0), 10_000, 40, usual_logits, 0.25)
    watch = served_by_watch(stream, refit="approve")[0]
    assert [each for each in watch.incidents if each.at > 12 * 86400] == []
    assert watch.status().awaiting_approval is None


def test_the_dispersion_is_that_of_sums_over_four_days():
    ratios = []
    for seed in range(4):
        stream = daily_swings(np.random.default_rng(seed), 500, 400, usual_logits, 0.4)
        residuals = stream.outcomes - expit(stream.logits)
        by_sums = residuals.reshape(100, -1).sum(axis=1).var() / 2000 / residuals.var()
        ratios.append(dispersions(served_by_watch(stream, 3500, refit="off")[0]).too_brief / by_sums)
    assert np.mean(ratios) == pytest.approx(1, abs=0.3)


def test_one_step_is_no_swing():
    stream = daily_swings(np.random.default_rng(0), 4000, 60, usual_logits, 0.0, step=1.0)
    assert dispersions(served_by_watch(stream, 30_000)[0]).of_any < 2
