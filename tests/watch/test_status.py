"""The status is of the present, its interval holds, and versions come only when they can be had."""

import msgspec
import numpy as np
import pytest
from scipy.special import expit

from calib_core.calibrators import Identity
from calib_core.watch import Watch, WatchPolicy
from scenarios import streams
from scenarios.engine import DAY, START, Engine, traffic
from scenarios.streams import usual_logits, watched

KINDS = {
    "independent": streams.SOUND["steady"],
    "down-sampled": streams.SOUND["1 negative in 100 kept"],
    **{name: make for name, make in streams.STRAINED.items() if "off by" not in name},
}


@pytest.mark.parametrize("name", KINDS)
def test_the_interval_covers_the_truth(name):
    errors = [
        watched(KINDS[name](np.random.default_rng(seed), 20_000), refit="off").status().error
        for seed in range(50)
    ]
    assert np.mean([each.low < 0 < each.high for each in errors]) >= 0.9
    assert np.mean([each.slope_low < 1 < each.slope_high for each in errors]) >= 0.9


def send(engine, seed, size, **change):
    scores, outcomes = traffic(seed, size, **change)
    for start in range(0, size, 500):
        engine.send_columns(
            engine.now + 60, score=scores[start : start + 500], outcome=outcomes[start : start + 500]
        )
    return engine.status()


def test_the_headline_and_the_incident_follow_the_error():
    engine = Engine(refit="off")
    send(engine, 0, 5000)
    for seed, (shift, incidents) in enumerate(
        [(0.8, ["too_low"]), (0.3, ["too_low"]), (-1, ["too_low", "too_high"])], 1
    ):
        status = send(engine, seed, 10_000, shift=shift)
        error = status["error"]
        assert error["low"] < shift < error["high"] < error["low"] + 0.25
        assert (
            f"serves {error['mean_served']:.0%} where {error['observed']:.0%} come true" in status["reason"]
        )
        assert [each.direction for each in engine.watch().incidents] == incidents
        assert status["incident"]["direction"] == incidents[-1]


def test_after_a_refit_it_says_that_it_is_being_confirmed():
    engine = Engine()
    status = send(engine, 0, 1000, shift=1.5)
    assert (status["state"], status["phase"]) == ("drifting", "confirming")
    assert "is a refit that is being confirmed" in status["reason"]
    status = send(engine, 1, 5000, shift=1.5)
    assert (status["state"], status["phase"]) == ("valid", "following")
    assert status["gain_over_raw"]["log_loss"] > 0.1


def test_thin_data_says_how_large_an_error_could_hide():
    assert "the truth could be from" in send(Engine(), 0, 500)["reason"]
    assert send(Engine(), 0, 30_000)["reason"] == "Version 0 shows no drift past the tolerance."


def test_an_error_that_one_segment_carries_is_never_valid():
    engine, shop = Engine(), np.arange(30_000) % 3
    scores, outcomes = traffic(0, 30_000, shift=1.0 * (shop == 0) * (np.arange(30_000) > 5000))
    engine.send_columns(score=scores, outcome=outcomes, segments={"shop": shop.tolist()})
    status = engine.status()
    assert status["error"]["low"] > 0.05
    assert (status["state"], status["drifting_segments"]) == ("drifting", ["shop:0"])


def test_one_delivery_of_labels_makes_at_most_one_version():
    engine, (scores, outcomes) = Engine(), traffic(0, 30_000, shift=np.repeat([0.8, -0.8, 0.5], 10_000))
    engine.send_columns(START, id=np.arange(30_000), score=scores)
    engine.send_columns(START + DAY, id=np.arange(30_000), outcome=outcomes)
    engine.tick(START + DAY + 60)
    assert engine.watch().current.version == 1
    assert [each.action for each in engine.watch().decisions] == ["promoted"]
    assert not engine.watch().status().refit_not_helping
    assert engine.watch().current.calibrator.apply([0.5])[0] == pytest.approx(expit(0.5), abs=0.04)


def test_versions_keep_the_least_time_between_them():
    stream = streams.regimes(np.random.default_rng(0), size=1.6)
    eager, patient = (watched(stream, seconds_between_versions=each) for each in (0, 6 * 3600))
    assert np.diff([each.at for each in eager.versions[1:]]).min() < 3600
    assert np.diff([each.at for each in patient.versions[1:]]).min() >= 6 * 3600
    assert patient.current.version >= 5


def test_refits_that_lose_to_the_base_give_way_to_it():
    """The world has turned back by the time that each day's labels come."""
    rng, day = np.random.default_rng(0), np.arange(24_000) // 4000
    logits, watch = usual_logits(rng, 24_000), Watch.start(1, 0.0)
    rows = streams.draw(rng, logits, logits + 0.8 * (day == 4)).settled()
    nightly = {"known_at": (day + 1) * 12_000.0, "ends_delivery": np.diff(day, append=10) > 0}
    changes = watch.observe(msgspec.structs.replace(rows, **nightly), WatchPolicy())
    assert [row for row, _ in changes] == [19_999, 23_999]
    assert (watch.current.source, watch.current.calibrator) == ("rollback", Identity())
    assert (watch.status().fallbacks, watch.status().lost_to_base) == (1, True)


def test_one_large_delivery_makes_a_proposal():
    engine, (scores, outcomes) = Engine(refit="approve"), traffic(0, 9000, shift=1)
    engine.send_columns(id=np.arange(9000), score=scores, outcome=outcomes)
    engine.rest()
    assert engine.status()["awaiting_approval"]["params"] == pytest.approx({"a": 1, "b": 1}, abs=0.1)
