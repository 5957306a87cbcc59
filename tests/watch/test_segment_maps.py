"""Offsets by segment are earned, mend what they should, and leave the rest alone."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from calib_core.calibrators import Identity, Platt
from calib_core.calibrators.offsets import Offsets
from calib_core.watch import Watch, WatchPolicy
from scenarios import peers, streams
from scenarios.engine import START, Engine
from scenarios.streams import served_by_watch, watched

BY_SHOP = WatchPolicy(calibrate_by=("shop",))


def shops(errors, rows=80_000, seed=0, classes=1, overall=0.0):
    """Shop n, from 1, has a share of 1/n and is off by ``errors[n - 1]``."""
    rng, errors = np.random.default_rng(seed), np.asarray(errors, float)
    logits = streams.usual_logits(rng, rows) if classes == 1 else streams.class_logits(rng, rows, classes)
    segments = streams.in_segments(rng, streams.sound(rng, logits), len(errors)).segments
    return replace(streams.draw(rng, logits, logits + errors[segments - 1] + overall), segments=segments)


def excess(stream, calibrator):
    served = stream.served_by(calibrator)
    return float(np.mean(np.abs(served - stream.truth)))


def offsets_of(watch):
    return watch.current.calibrator.offsets.by_dimension["shop"]


def test_one_drifting_segment_among_many_is_mended_alone():
    stream = shops(0.8 * (np.arange(200) == 3), 150_000)
    watch = watched(stream, calibrate_by=("shop",))
    own = stream.segments == 4
    errors = np.abs(stream.served_by(watch.current.calibrator) - stream.truth)
    assert errors[own].mean() < np.abs(expit(stream.logits) - stream.truth)[own].mean() / 5
    assert errors[~own].mean() < 0.005
    assert watch.current.calibrator.base == Identity()
    assert watch.status().drifting_segments == []
    assert "segments differ" in watch.versions[1].reason


def test_the_base_stays_a_good_map_alone():
    stream = shops([0, 1, 0])
    current = watched(stream, calibrate_by=("shop",)).current.calibrator
    assert excess(stream, current) < excess(stream, Identity()) / 4
    assert current.apply_logits(stream.logits).mean() == pytest.approx(stream.truth.mean(), abs=0.008)


def test_where_the_base_may_not_shift_the_offsets_carry_it_all():
    stream = shops([0, 1, 0])
    watch = watched(stream, calibrate_by=("shop",), methods=("temperature",))
    assert offsets_of(watch)["2"] > 0.8  # centred on the traffic, it would be 0.73


@pytest.mark.parametrize(("overall", "classes"), [(0, 1), (0.5, 1), (0, 5)])
def test_segments_that_do_not_differ_change_nothing(overall, classes):
    stream = shops(np.zeros((200, classes)).squeeze(), classes=classes, overall=overall)
    assert watched(stream, calibrate_by=("shop",)).versions == watched(stream).versions


def test_thin_segments_get_the_base():
    stream = shops([0, 1, 0, 0])
    stream.segments[5000:5015], stream.outcomes[5000:5015] = 5, 1
    assert set(offsets_of(watched(stream, calibrate_by=("shop",)))) == {"1", "2", "3", "4"}


def test_each_class_has_an_offset_of_its_own():
    stream = shops(np.outer(np.arange(6) == 1, [1, 0, 0, -0.5]), classes=4)
    assert excess(stream, watched(stream, calibrate_by=("shop",)).current.calibrator) < 0.008


def test_offsets_go_when_their_cause_does():
    drifting, sound = shops(np.arange(10) == 2, 30_000), shops(np.zeros(10), 90_000)
    watch = watched(drifting, calibrate_by=("shop",))
    assert offsets_of(watch)["3"] > 0.6
    watch.observe(sound.settled(30_000), BY_SHOP, sound.names)
    assert excess(sound, watch.current.calibrator) < 0.005


def test_differences_that_pass_before_their_labels_come_do_no_harm():
    rng, stream = np.random.default_rng(0), shops(np.zeros(10), 150_000)
    shocks = rng.normal(0, 0.4, (75, 11))[np.arange(150_000) // 2000, stream.segments]
    stream = replace(streams.draw(rng, stream.logits, stream.logits + shocks), segments=stream.segments)
    plain, ours = (served_by_watch(stream, 6000, calibrate_by=by)[1] for by in ((), ("shop",)))
    assert peers.log_loss(ours, stream.truth) < peers.log_loss(plain, stream.truth) + 0.0002


@pytest.mark.parametrize("policy", [WatchPolicy(), WatchPolicy(calibrate_by=("device",))])
def test_offsets_go_with_their_setting(policy):
    stream = shops([0, 1, 0])
    watch = Watch.start(1, 0)
    watch.observe(stream.settled(0, 40_000), BY_SHOP, stream.names)
    watch.observe(stream.settled(40_000, 41_000), policy, stream.names)
    assert watch.current.calibrator.offsets is None
    assert watch.versions[-2].calibrator.offsets


def test_so_do_offsets_that_were_rolled_back_to():
    stream, watch = shops(np.arange(10) == 5, 41_000), Watch.start(1, 0)
    watch.observe(stream.settled(0, 40_000), BY_SHOP, stream.names)
    assert watch.rollback(1e6, 1).calibrator.base == Identity()
    watch.observe(stream.settled(40_000), WatchPolicy(), stream.names)
    assert watch.current.calibrator == Identity()
    assert "offsets are no longer called for" in watch.current.reason


def test_a_segments_incident_quotes_its_own_probabilities():
    rng = np.random.default_rng(0)
    segments = rng.integers(1, 11, 60_000)
    logits = rng.normal(np.where(segments == 3, -2.5, 0), 0.5)
    stream = replace(streams.draw(rng, logits, logits + 0.8 * (segments == 3)), segments=segments)
    (incident,) = watched(stream).incidents
    served, true = (float(each) / 100 for each in re.findall(r"([\d.]+)%", incident.reason))
    assert served == pytest.approx(expit(logits[segments == 3]).mean(), abs=0.01)
    assert true == pytest.approx(stream.truth[segments == 3].mean(), abs=0.04)


def test_nothing_changes_under_a_pin_or_with_refits_off():
    stream, pinned = shops([0, 1, 0]), Watch.start(1, 0)
    pinned.pin(0)
    pinned.observe(stream.settled(), BY_SHOP, stream.names)
    assert pinned.current.version == watched(stream, calibrate_by=("shop",), refit="off").current.version == 0


def test_offsets_wait_for_approval():
    stream = shops(np.arange(10) == 2)
    watch = watched(stream, calibrate_by=("shop",), refit="approve")
    waiting = watch.status().awaiting_approval
    assert watch.current.version == 0
    assert "offset(s) by shop, which would have lowered log loss by" in waiting["summary"]
    assert watch.approve(1e6, waiting["id"]).calibrator.to_dict()["offsets"] == waiting["offsets"]


@pytest.mark.parametrize("calibrate_by", [(), ("shop",)])
def test_registered_offsets_are_judged_as_served_and_kept_through_a_refit(calibrate_by):
    policy, given = WatchPolicy(calibrate_by=calibrate_by), {"shop": {"2": 1.0, "unseen": 0.5}}
    stream, moved, watch = shops([0, 1, 0]), shops([0, 1, 0], 160_000, overall=0.5), Watch.start(1, 0)
    watch.register(Platt(1, 0).with_offsets(Offsets(given)), 0, "offline")
    watch.observe(stream.settled(), policy, stream.names)
    assert (watch.current.version, watch.incidents) == (1, [])
    watch.observe(moved.settled(80_000), policy, moved.names)
    assert watch.current.calibrator.offsets.to_dict() == given
    assert excess(moved, watch.current.calibrator) < 0.01  # the tolerance is worth about that


def test_a_refit_on_request_fits_beneath_registered_offsets():
    stream, watch = shops([0, 1.5], 8000, overall=-0.7), Watch.start(1, 0)
    watch.register(Identity().with_offsets(Offsets({"shop": {"2": 1.5}})), 0, "offline")
    watch.observe(stream.settled(), WatchPolicy(refit="off"), stream.names)
    assert excess(stream, watch.refit(1e6, WatchPolicy()).calibrator) < 0.02


def test_bad_registered_offsets_are_rolled_back():
    stream, watch = shops([0, 0, 0], 10_000), Watch.start(1, 0)
    watch.register(Identity().with_offsets(Offsets({"shop": {"2": 1.5}})), 0, "a mistake")
    watch.observe(stream.settled(), WatchPolicy(), stream.names)
    assert (watch.current.source, watch.current.calibrator) == ("rollback", Identity())


def test_the_status_names_the_setting_and_what_it_would_gain():
    stream, engine = shops(np.arange(5) == 2, 40_000), Engine()
    columns = {"score": expit(stream.logits), "outcome": stream.outcomes, "shop": stream.segments.astype(str)}
    requests = [
        (START + start, {name: each[start : start + 1000].tolist() for name, each in columns.items()})
        for start in range(0, 40_000, 1000)
    ]
    status = engine.play(requests[:30]).status()
    possible = peers.log_loss(expit(stream.logits), stream.truth) - peers.log_loss(stream.truth, stream.truth)
    assert status["offsets_gain"]["log_loss"] == pytest.approx(possible, rel=0.3)
    assert 'Setting calibrate_by = ["shop"] would have lowered log loss by 0.0' in status["reason"]
    assert "  " not in status["reason"]
    assert engine.watch().current.calibrator.offsets is None
    engine.configure(calibrate_by=("shop",))
    assert "calibrate_by" not in engine.play(requests[30:]).status()["reason"]
    assert offsets_of(engine.watch())["3"] > 0.6
