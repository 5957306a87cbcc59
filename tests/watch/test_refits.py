"""Refits come close to the truth, pass a gate, and are taken back if they do harm."""

from dataclasses import replace

import numpy as np
import pytest

from calib_core.calibrators import Beta, Identity, Platt, fit
from calib_core.scores import to_logits, to_probabilities
from calib_core.watch import Watch, WatchPolicy
from calibwatch.formats.codec import encode
from scenarios import peers
from scenarios import streams as scenarios
from scenarios.streams import changing, usual_logits, watched


def changed(change, scores=usual_logits, seed=0, **lengths):
    return changing(np.random.default_rng(seed), scores, change, **lengths)


def final_error(watch, stream):
    """The mean absolute gap between the current map and the truth, on the last rows."""
    return np.abs(watch.current.calibrator.apply_logits(stream.logits[-2000:]) - stream.truth[-2000:]).mean()


def test_a_refit_finds_the_true_map_in_few_versions():
    stream = changed(lambda z: 0.6 * z + 0.5, changed_rows=300_000)
    watch = watched(stream)
    assert watch.current.calibrator.params == pytest.approx({"a": 0.6, "b": 0.5}, abs=0.04)
    assert watch.current.version <= 12
    first = watch.versions[1]
    assert first.source == "refit"
    assert first.evidence["lead_nats"] > 1
    assert first.fitted_on["from"] < first.fitted_on["to"] < first.at
    assert [each.evidence["version"] for each in watch.decisions if each.action != "rejected"] == [
        each.version for each in watch.versions[1:]
    ]


def test_it_beats_online_logistic_regression_and_a_schedule():
    excess = []
    for seed in range(4):
        stream = scenarios.regimes(np.random.default_rng(seed))
        rivals = [peers.online_logistic(stream, step) for step in (0.002, 0.004, 0.006, 0.01)]
        everyone = [scenarios.served_by_watch(stream)[1], peers.scheduled(stream), *rivals]
        least = peers.log_loss(stream.truth, stream.truth)
        excess.append([peers.log_loss(served, stream.truth) - least for served in everyone])
    ours, scheduled, *online = np.mean(excess, axis=0)
    assert ours < min(online) / 1.5
    assert ours < scheduled / 3


@pytest.mark.parametrize(
    ("change", "method"), [(lambda z: z / 2, "temperature"), (lambda z: z + np.linspace(-1, 1, 10), "vector")]
)
def test_many_classes_get_the_simplest_map_that_mends_them(change, method):
    stream = changed(change, scenarios.class_logits, changed_rows=100_000)
    watch = watched(stream)
    assert watch.current.calibrator.method == method
    assert final_error(watch, stream) < 0.004
    assert {each.cleared_at is not None for each in watch.incidents} == {True}


@pytest.mark.parametrize("change", [lambda z: z / 2, lambda z: z + np.linspace(-1, 1, 10)])
def test_a_change_to_many_classes_gets_one_incident(change):
    for seed in range(5):
        assert len(watched(changed(change, scenarios.class_logits, seed, changed_rows=40_000)).incidents) == 1


@pytest.mark.parametrize("method", ["temperature", "platt", "beta", "isotonic"])
def test_only_the_allowed_methods_are_used(method):
    stream = changed(lambda z: 0.5 * z)
    watch = watched(stream, methods=(method,))
    assert {each.calibrator.method for each in watch.versions if each.source == "refit"} == {method}
    assert final_error(watch, stream) < 0.04


def test_an_unknown_method_is_refused():
    with pytest.raises(ValueError, match=r"must be one of .*platt.* not 'plat'"):
        WatchPolicy(methods=("plat",))


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e6, 3e6), (30, 0), (1, 100), (1e-3, 0)])
def test_margins_of_any_scale(scale, shift):
    stream = scenarios.SOUND["steady"](np.random.default_rng(0), 30_000)
    stream = replace(stream, logits=stream.logits * scale + shift)
    watch = watched(stream)
    assert final_error(watch, stream) < 0.02
    assert [each.kind for each in watch.incidents] == ["drift"]


def test_huge_logits_of_many_classes():
    stream = scenarios.SOUND["10 classes"](np.random.default_rng(0), 30_000)
    stream = replace(stream, logits=stream.logits * 1e6)
    assert final_error(watched(stream), stream) < 0.004


def test_scores_that_are_all_exactly_zero_or_one():
    rng = np.random.default_rng(0)
    said = rng.random(20_000) < 0.4
    stream = scenarios.draw(rng, to_logits(said), np.where(said, 1.0, -2.0))
    assert final_error(watched(stream), stream) < 0.02


@pytest.mark.parametrize("scores", [usual_logits, scenarios.class_logits])
def test_wild_rows_and_weights_do_not_wreck_a_refit(scores):
    stream = changed(lambda z: 0.6 * z, scores)
    weights = np.ones(50_000)
    weights[[0, 20_100, 30_000]] = 1e12
    stream.logits[20_050:47_000:900] *= -1e6
    assert final_error(watched(replace(stream, weights=weights)), stream) < 0.02


@pytest.mark.parametrize("scores", [usual_logits, scenarios.class_logits])
def test_one_class_data_is_never_fitted(scores):
    stream = changed(lambda z: z, scores)
    stream.outcomes[20_000:] = 0
    watch = watched(stream)
    assert watch.status().alarm
    assert watch.current.version == 0
    assert "one outcome" in watch.decisions[-1].reason


def test_a_reversed_fit_is_refused_with_the_reason():
    logits = np.tile([2.0] * 4 + [-2.0] * 4, 500)
    stream = scenarios.Stream(logits, np.tile([1, 0, 0, 0, 1, 1, 1, 0], 500))
    watch = watched(stream, refit="off")
    with pytest.raises(ValueError, match="would reverse the ranking"):
        watch.refit(0.0, WatchPolicy())
    versions = watched(stream).versions
    assert all(each.calibrator.keeps_ranking for each in versions)
    assert "would reverse the ranking" in str(versions[-1].evidence)


def test_a_refit_for_a_passing_drift_is_rolled_back():
    rolled_back = 0
    for seed in range(8):
        stream = changed(lambda z: z + 1.0 * (np.arange(len(z)) < 400), seed=seed)
        watch = watched(stream)
        assert watch.status().promotions >= 1
        assert final_error(watch, stream) < 0.015
        rolled_back += watch.status().rollbacks > 0
    assert rolled_back >= 6


@pytest.mark.parametrize("seed", range(4))
def test_clusters_that_pass_before_their_labels_come_cost_next_to_nothing(seed):
    stream = scenarios.clustered(np.random.default_rng(seed), 200_000, 500, 0.3)
    served = scenarios.served_by_watch(stream, delay_rows=1500)[1]
    raw = to_probabilities(stream.logits)
    assert peers.log_loss(served, stream.truth) < peers.log_loss(raw, stream.truth) + 0.0005


@pytest.mark.parametrize("weight_of", scenarios.SAMPLINGS.values())
def test_a_drift_is_mended_when_sampling_depends_on_the_score(weight_of):
    stream = scenarios.sampled_by(np.random.default_rng(0), 150_000, weight_of, shift=0.7)
    served = watched(stream).current.calibrator.apply_logits([-2.7, -0.7])
    assert to_logits(served) == pytest.approx([-2, 0], abs=0.2)


def excess_loss(served, truth):
    return peers.log_loss(served, truth) - peers.log_loss(truth, truth)


@pytest.mark.parametrize("method", ["isotonic", "beta"])
@pytest.mark.parametrize("seed", range(3))
def test_a_curved_map_keeps_its_shape_through_a_shift(method, seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 5, 60_000)
    curved = to_logits(
        0.05 + 0.85 * to_probabilities(logits)
        if method == "isotonic"
        else Beta(1, 0.2, 0).apply_logits(logits)
    )
    registered = fit(method, scenarios.draw(rng, logits, curved).outcomes, logits=logits)
    watch, stream = Watch.start(1, 0.0), scenarios.draw(rng, logits, curved + 0.4)
    watch.register(registered, 0.0, "offline")
    watch.observe(stream.settled(), WatchPolicy())
    assert {each.calibrator.method for each in watch.versions[1:]} == {method}
    assert watch.current.version < 40
    losses = [excess_loss(each.calibrator.apply_logits(logits), stream.truth) for each in watch.versions]
    assert losses[-1] < losses[1] / 3


@pytest.mark.parametrize("methods", [(), ("temperature", "platt")])
@pytest.mark.parametrize("certain_share", [0.03, 0.15])
def test_scores_of_exactly_one_that_keep_missing_are_not_served_as_certain(certain_share, methods):
    rng = np.random.default_rng(0)
    stated = np.where(rng.random(100_000) < certain_share, 4, rng.integers(0, 4, 100_000))
    logits, truth = to_logits([0.7, 0.8, 0.9, 0.95, 1]), np.array([0.45, 0.6, 0.75, 0.85, 0.92])
    watch = watched(scenarios.draw(rng, logits[stated], to_logits(truth)[stated]), methods=methods)
    served = watch.current.calibrator.apply_logits(logits)
    assert methods or watch.current.version < 25
    assert excess_loss(served[stated], truth[stated]) < 0.05  # raw scores have 0.17 or more
    assert methods or served == pytest.approx(truth, abs=0.06)


@pytest.mark.parametrize(("top", "share"), [(1, 0.2), (0.9999999, 0.02), (0.9999999, 0.1)])
def test_certain_scores_that_begin_to_miss_raise_an_alarm_and_are_mended(top, share):
    rng = np.random.default_rng(0)
    certain, usual = rng.random(90_000) < share, usual_logits(rng, 90_000)
    logits = np.where(certain, to_logits([top]), usual)
    watch = watched(
        scenarios.draw(rng, logits, np.where(certain & (np.arange(90_000) > 30_000), 2.2, logits))
    )
    assert 0 < watch.current.version < 40
    assert watch.current.calibrator.apply([top])[0] < 0.999


@pytest.mark.parametrize("seed", range(4))
def test_k_classes_that_regain_their_ranking_lose_their_flat_map(seed):
    rng, rows = np.random.default_rng(seed), np.arange(75_000)[:, None]
    logits = scenarios.class_logits(rng, 75_000, 4)
    watch = watched(scenarios.draw(rng, logits, logits * ((rows < 30_000) | (rows >= 60_000))))
    assert np.abs(watch.current.calibrator.apply_logits(logits) - to_probabilities(logits)).mean() < 0.03


def test_one_lucky_run_does_not_bring_back_a_base_that_has_long_been_wrong():
    stream, watch = scenarios.off_by(np.random.default_rng(5), 1_000_000, 0.7), Watch.start(1, 0.0)
    watch.observe(stream.settled(0, 330_000), WatchPolicy())  # the base gains 12 nats just before row 318,000
    assert (watch.status().fallbacks, len(watch.incidents)) == (0, 1)


def test_a_bad_registered_map_is_rolled_back():
    watch = Watch.start(1, 0.0)
    watch.register(Platt(1, 1), 0.0, "a mistake")
    changes = watch.observe(
        scenarios.SOUND["steady"](np.random.default_rng(0), 20_000).settled(), WatchPolicy()
    )
    ((row, version),) = changes
    assert row < 1000
    assert (version, watch.current.source, watch.current.calibrator) == (2, "rollback", Identity())
    assert watch.decisions[-1].evidence["lead_nats"] >= 3


def test_it_says_when_refits_do_not_help():
    bump = changed(scenarios.DRIFTS["local bump +1"][1])
    assert watched(bump).status().refit_not_helping
    assert not watched(bump, refit="off").status().refit_not_helping
    assert not watched(changed(lambda z: z + 0.7)).status().refit_not_helping


def test_state_stays_small():
    rng = np.random.default_rng(0)
    assert len(encode(watched(scenarios.SOUND["steady"](rng, 100_000)))) < 80_000
    logits = usual_logits(rng, 1_500_000)
    restless = watched(scenarios.draw(rng, logits, logits + np.arange(len(logits)) // 6000 % 2 * 2))
    assert restless.current.version > 100
    assert len(encode(restless)) < 150_000 + 400 * len(restless.versions)


def test_old_incidents_are_dropped():
    rng = np.random.default_rng(0)
    logits, segments = usual_logits(rng, 1_500_000), rng.integers(1, 121, 1_500_000)
    errors = 2.0 * (np.arange(1_500_000) // 30_000 == segments % 40)
    watch = watched(replace(scenarios.draw(rng, logits, logits + errors), segments=segments), refit="off")
    assert watch.status().alarms > len(watch.incidents) >= 100


def test_a_thousand_classes():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 6, (3000, 1000))
    watch = watched(scenarios.draw(rng, logits, logits / 2))
    served = watch.current.calibrator.apply_logits(logits)
    assert np.abs(served - to_probabilities(logits / 2)).sum(axis=1).mean() < 0.1  # raw scores are 0.8 off
    assert len(encode(watch)) < 6_500_000
