"""Labels that never come: at random, or by their outcome."""

import numpy as np
import pytest
from scipy.special import logit, softmax

from scenarios.engine import DAY, START, Engine, traffic

CHANGE_DAY = 10
RARE = {"mean": -5.5, "rows": 3000}  # 1% positives


def nightly(chance_of_loss, *, seed=0, shift=0.0, mean=-1.0, rows=700, days=30, shops=None, losses_below=1):
    engine, random = Engine(), np.random.default_rng([seed, 1])
    for day in range(days):
        scores, outcomes = traffic(1000 * seed + day, rows, shift * (day >= CHANGE_DAY), mean=mean)
        is_lost = random.random(rows) < chance_of_loss(outcomes * (scores < losses_below), day >= CHANGE_DAY)
        engine.send_columns(
            at=START + (day + 1) * DAY,
            id=np.arange(rows) + day * rows,
            score=scores,
            outcome=np.where(is_lost, np.nan, outcomes),
            timestamp=START + (day + np.arange(rows) / rows) * DAY,
            segments=None if shops is None else {"shop": shops},
        )
    return engine.rest()


def level(engine, at):
    return logit(engine.watch().current.calibrator.apply_logits([at])[0]) - at


@pytest.mark.parametrize(
    ("shift", "share", "model"),
    [(0.7, 0.02, {}), (-0.7, 0.1, {}), (0.7, 0.02, RARE), (-0.7, 0.02, RARE | {"days": 45})],
)
def test_labels_missing_at_random_do_not_block_a_refit(shift, share, model):
    engine = nightly(lambda *_: share, shift=shift, **model)
    assert level(engine, model.get("mean", -1) + 1) == pytest.approx(shift, abs=0.2)
    assert [each.kind for each in engine.watch().incidents].count("drift") == 1


def test_a_sound_model_that_lacks_labels_at_random_is_valid():
    status = nightly(lambda *_: 0.02).status()
    assert (status["state"], status["waiting_for"], status["calibrator_version"]) == ("valid", None, 0)


@pytest.mark.parametrize("shift", [0.7, -0.7])
def test_a_loss_by_outcome_that_is_small_beside_the_error_does_not_block_a_refit(shift):
    engine = nightly(lambda outcomes, _: 0.06 * outcomes, shift=shift)
    assert level(engine, 0) == pytest.approx(shift, abs=0.25)


@pytest.mark.parametrize("model", [{}, RARE])
@pytest.mark.parametrize("share", [0.15, 0.5, 1])
def test_a_loss_of_positives_that_begins_among_random_losses_is_no_drift(share, model):
    for seed in range(4):
        engine = nightly(lambda y, later: 0.02 + share * y * later, seed=seed, days=18, **model)
        assert ([each.kind for each in engine.watch().incidents], engine.watch().current.version) == ([], 0)


def test_a_loss_of_positives_whose_scores_look_like_any_others_is_no_drift():
    for seed in range(3):
        watch = nightly(lambda y, _: 0.02 + y, seed=seed, losses_below=0.02, **RARE).watch()
        assert (watch.incidents, watch.current.version) == ([], 0)


@pytest.mark.parametrize(("days", "cause"), [(14, "labels_pending"), (30, "labels_missing")])
def test_a_loss_is_reported_once_it_cannot_be_chance(days, cause):
    engine = nightly(lambda y, later: 0.02 + 0.7 * y * later, days=days, **RARE)
    assert engine.status()["waiting_for"] == cause


def test_a_loss_by_outcome_as_large_as_the_error_causes_no_refit():
    engine = nightly(lambda outcomes, _: 0.4 * outcomes, shift=-0.7)
    assert (engine.status()["alarm"], engine.watch().current.version) == (True, 0)


def test_a_segment_that_loses_positives_among_random_losses_is_not_flagged():
    shops = np.where(np.arange(3000) % 50 == 0, "small", "large")
    engine = nightly(lambda y, _: 0.02 + 0.5 * y * (shops == "small"), rows=3000, shops=shops)
    assert engine.watch().incidents == []


@pytest.mark.parametrize(("bias", "by_class", "is_refitted"), [(1, False, True), (0, True, False)])
def test_the_same_holds_for_three_classes(bias, by_class, is_refitted):
    engine, random = Engine(), np.random.default_rng(0)
    for day in range(20):
        logits = random.normal(0, 1.5, (1000, 3))
        outcomes = (logits + random.gumbel(size=(1000, 3)) + [0, 0, bias]).argmax(axis=1)
        is_lost = random.random(1000) < 0.05 + 0.3 * by_class * (outcomes == 2)
        labels, ids = np.where(is_lost, np.nan, outcomes), np.arange(1000) + 1000 * day
        engine.send_columns(at=START + day * DAY, id=ids, scores=softmax(logits, axis=1), outcome=labels)
    assert (engine.rest().watch().current.version > 0) == is_refitted


@pytest.mark.parametrize("lasts", [True, False])
def test_the_same_log_leaves_out_the_same_labels_however_it_is_read(lasts):
    first = nightly(
        lambda y, later: (0.01 + 0.03 * y) * (lasts or not later), shift=0.7, shops=np.arange(700) % 3
    )
    again = Engine()
    for part in np.array_split(np.arange(len(first.log)), 3):
        again.read([first.log[place] for place in part])
        again.restart()
    assert first.watch().current.version > 0
    assert (again.watch().versions, again.watch().status()) == (
        first.watch().versions,
        first.watch().status(),
    )
    assert again.counts() == first.counts()
    assert bool(len(again.model().model_versions[""].queue.head.missing.classes)) == lasts
