"""What operators can do to the versions."""

import numpy as np
import pytest

from calib_core.calibrators import Identity, Platt, Temperature, Vector
from calib_core.watch import Watch, WatchPolicy
from scenarios import streams as scenarios
from scenarios.streams import watched


@pytest.fixture
def drifting():
    return scenarios.changing(
        np.random.default_rng(0), scenarios.usual_logits, lambda z: z + 0.8, 5000, 10_000
    )


@pytest.fixture
def registered():
    watch = Watch.start(1, 0.0)
    for temperature in (2, 3):
        watch.register(Temperature(temperature), 1.0, "offline")
    return watch


def test_rollbacks_make_new_versions_and_keep_going_back(registered):
    assert registered.rollback(2.0).calibrator == Temperature(2)
    assert registered.rollback(3.0).calibrator == Identity()
    with pytest.raises(ValueError, match="no earlier version"):
        registered.rollback(4.0)
    assert registered.rollback(5.0, to=2).calibrator == Temperature(3)
    assert [each.version for each in registered.versions] == [0, 1, 2, 3, 4, 5]
    assert registered.version(1).calibrator == Temperature(2)
    assert registered.version(6) is None


def test_ten_thousand_small_versions_are_kept():
    watch = Watch.start(1, 0.0)
    for number in range(1, 10_101):
        watch.register(Platt(1, number), 0.0, "offline")
    found = [watch.version(number) for number in range(-1, 10_102)]
    assert [each for each in found if each] == watch.versions
    assert [each.version for each in watch.versions] == [0, *range(102, 10_101)]
    assert watch.version(102).calibrator == Platt(1, 102)
    with pytest.raises(ValueError, match="version 101 is no longer kept"):
        watch.rollback(1.0, to=101)


def test_large_maps_push_out_only_as_many_versions_as_they_need_room_for():
    watch, large = Watch.start(1000, 0.0), Vector([1] * 1000, [0] * 1000)
    for _ in range(300):
        watch.register(Temperature(2), 0.0, "offline")
    watch.register(large, 0.0, "offline")
    assert len(watch.versions) == 302
    for _ in range(60):
        watch.register(large, 0.0, "offline")
    assert [each.version for each in watch.versions] == [0, *range(312, 362)]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (lambda watch: watch.rollback(2.0, to=9), "version 9 does not exist"),
        (lambda watch: watch.rollback(2.0, to=2), "is the current one"),
        (lambda watch: watch.pin(2.0, 9), "version 9 does not exist"),
        (lambda watch: watch.approve(2.0), "no map is waiting"),
        (lambda watch: watch.refit(2.0, WatchPolicy()), "there are 0"),
        (lambda watch: watch.register(Platt(-1, 0), 2.0, ""), "reverse"),
        (lambda watch: watch.register(Vector([1] * 3, [0] * 3), 2.0, ""), "3 classes, but the model has one"),
    ],
)
def test_a_refused_command_says_why_and_changes_nothing(registered, command, message):
    versions, status = list(registered.versions), registered.status()
    with pytest.raises(ValueError, match=message):
        command(registered)
    assert (registered.versions, registered.status()) == (versions, status)


def test_a_pin_holds_the_map_but_not_the_alarm(drifting):
    watch = Watch.start(1, 0.0)
    watch.pin(0.0)
    assert watch.observe(drifting.settled(0, 10_000), WatchPolicy()) == []
    assert watch.status().alarm
    for command in (lambda: watch.refit(1.0, WatchPolicy()), lambda: watch.register(Temperature(2), 1.0, "")):
        with pytest.raises(ValueError, match="pinned; unpin it first"):
            command()
    watch.unpin(1.0)
    assert watch.observe(drifting.settled(10_000), WatchPolicy())
    assert not watch.status().alarm


def test_a_pinned_map_is_not_rolled_back(registered):
    assert registered.pin(2.0, version=1).calibrator == Temperature(2)
    registered.observe(scenarios.SOUND["steady"](np.random.default_rng(0), 5000).settled(), WatchPolicy())
    assert registered.current.version == 3


@pytest.mark.parametrize("scores", [scenarios.usual_logits, scenarios.class_logits])
def test_a_refit_can_wait_for_approval(scores):
    stream = scenarios.changing(np.random.default_rng(0), scores, lambda z: z / 2, 5000, 20_000)
    watch = watched(stream, refit="approve")
    waiting = watch.status().awaiting_approval
    assert watch.current.version == 0
    assert watch.decisions[-1].evidence["proposal"] == waiting["id"]
    assert not watch.status().refit_not_helping
    assert watch.approve(1e6, waiting["id"]).calibrator.params == waiting["params"]
    assert watch.status().awaiting_approval is None


def test_a_proposal_lapses_when_its_drift_has_gone():
    rng = np.random.default_rng(0)
    stream = scenarios.changing(rng, scenarios.usual_logits, lambda z: z + (np.arange(len(z)) < 3000))
    watch = watched(stream, refit="approve")
    assert "proposed" in [each.action for each in watch.decisions]
    assert watch.status().awaiting_approval is None


def test_a_refit_on_request_must_win_on_later_rows(drifting):
    watch = Watch.start(1, 0.0)
    watch.observe(drifting.settled(0, 5000), WatchPolicy(refit="off"))
    with pytest.raises(ValueError, match="no refit clearly beat the current map"):
        watch.refit(1.0, WatchPolicy())
    assert set(watch.decisions[-1].evidence["leads_nats"]) == {"temperature", "platt"}
    watch.observe(drifting.settled(5000), WatchPolicy(refit="off"))
    version = watch.refit(2.0, WatchPolicy())
    assert version.calibrator.params == pytest.approx({"a": 1, "b": 0.8}, abs=0.12)
    assert version.fitted_on["n"] + version.evidence["held_out_rows"] == 4096
