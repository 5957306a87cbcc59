"""One change is one incident, which says when, which way, how much and where."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from calib_core.calibrators import fit
from calib_core.watch import Watch, WatchPolicy
from scenarios import peers
from scenarios import streams as scenarios
from scenarios.streams import CALM_ROWS, changing, usual_logits, watched


def changed(change, scores=usual_logits, seed=0, **lengths):
    return changing(np.random.default_rng(seed), scores, change, **lengths)


@pytest.mark.parametrize("name", scenarios.DRIFTS | scenarios.CLASS_DRIFTS)
def test_no_kind_of_drift_is_missed(name):
    scores, change = (scenarios.DRIFTS | scenarios.CLASS_DRIFTS)[name]
    for seed in range(3):
        stream = changed(change, scores, seed)
        first = watched(stream, refit="off").incidents[0]
        assert 0 < stream.row_at(first.at) - CALM_ROWS < (20_000 if "ramp" in name else 10_000)


@pytest.mark.parametrize("name", scenarios.UNSEEN_DRIFTS)
def test_on_kinds_not_tuned_on_the_delay_stays_near_the_oracles(name):
    ratios = []
    for seed in range(7):
        stream = changed(*scenarios.UNSEEN_DRIFTS[name][::-1], seed)
        delay = stream.row_at(watched(stream, refit="off").incidents[0].at) - CALM_ROWS
        ratios.append(delay / peers.oracle_delay(stream, CALM_ROWS))
    assert 1 < np.median(ratios) < 3.2


@pytest.mark.parametrize("refit", ["auto", "off"])
@pytest.mark.parametrize(
    ("change", "direction"),
    [
        (lambda z: z + 0.7, "too_low"),
        (lambda z: z - 0.7, "too_high"),
        (lambda z: 0.5 * z, "overconfident"),
        (lambda z: 1.8 * z, "underconfident"),
    ],
)
def test_one_change_is_one_incident(change, direction, refit):
    stream = changed(change, changed_rows=100_000)
    watch = watched(stream, refit=refit)
    (incident,) = watch.incidents
    assert (incident.kind, incident.direction) == ("drift", direction)
    assert abs(stream.row_at(incident.changed_at) - CALM_ROWS) < 500
    assert 0.35 < abs(incident.size["logit_error"]) < 1.2
    assert watch.status().alarm == (incident.cleared_at is None) == (refit == "off")


def test_two_changes_are_two_incidents():
    stream = changed(lambda z: z + np.where(np.arange(len(z)) < 25_000, 0.7, -0.5), changed_rows=50_000)
    first, second = watched(stream).incidents
    assert (first.direction, second.direction) == ("too_low", "too_high")
    assert abs(stream.row_at(second.changed_at) - 45_000) < 500
    assert first.cleared_at < second.at < second.cleared_at


def test_an_incident_clears_when_the_drift_goes_away_by_itself():
    stream = changed(lambda z: z + 0.7 * (np.arange(len(z)) < 10_000))
    (incident,) = watched(stream, refit="off").incidents
    assert 30_000 < stream.row_at(incident.cleared_at) < 37_000


def test_evidence_rises_before_the_alarm():
    stream, watch, seen = changed(lambda z: z + 0.4), Watch.start(1, 0.0), []
    for start in range(0, 24_000, 100):
        watch.observe(stream.settled(start, start + 100), WatchPolicy(refit="off"))
        seen.append(watch.status().evidence)
    assert np.median(seen[:200]) < 0.2
    assert seen[seen.index(1.0) - 1] > 0.5


def test_the_class_that_carries_a_drift_is_named():
    scores, change = scenarios.CLASS_DRIFTS["10 classes, one class +0.6"]
    (incident,) = watched(changed(change, scores)).incidents
    assert (incident.class_index, incident.direction) == (3, "too_low")
    assert incident.cleared_at is not None


@pytest.mark.parametrize(("width", "count"), [(1, 3), (1, 40), (4, 5)])
def test_a_drift_in_one_segment_is_flagged_there_and_harms_no_other(width, count):
    rng = np.random.default_rng(0)
    logits = usual_logits(rng, 120_000) if width == 1 else scenarios.class_logits(rng, 120_000, width)
    segments, truth = rng.integers(1, count + 1, 120_000), logits.copy()
    truth[(segments == 2) & (np.arange(120_000) // 40_000 == 1)] += np.arange(width) == 0
    stream, watch = replace(scenarios.draw(rng, logits, truth), segments=segments), Watch.start(width, 0.0)
    watch.observe(stream.settled(0, 80_000), WatchPolicy())
    assert watch.status().drifting_segments == [2]
    watch.observe(stream.settled(80_000), WatchPolicy())
    (incident,) = watch.incidents
    assert (incident.kind, incident.segment, incident.direction) == ("segment", 2, "too_low")
    assert incident.cleared_at is not None or count == 40
    assert watch.current.version == 0


@pytest.mark.parametrize("refit", ["auto", "off"])
@pytest.mark.parametrize("count", [1, 5, 200])
def test_a_drift_everywhere_flags_no_segment(count, refit):
    stream = scenarios.in_segments(np.random.default_rng(1), changed(lambda z: z + 0.8), count)
    assert [each.kind for each in watched(stream, refit=refit).incidents] == ["drift"]


def test_too_many_positives_alarm_even_if_only_positives_are_labelled():
    watch = watched(scenarios.only_positives(changed(lambda z: z + 0.7)))
    assert [each.direction for each in watch.incidents] == ["too_low"]
    assert watch.status().alarm
    assert watch.current.version == 0
    with pytest.raises(ValueError, match="labels are missing"):
        watch.refit(0.0, WatchPolicy())


def test_a_drift_is_caught_among_down_sampled_negatives():
    rng = np.random.default_rng(0)
    stream = changed(lambda z: z + 0.7, scenarios.rare_logits, calm_rows=100_000, changed_rows=200_000)
    watch = watched(scenarios.down_sampled(rng, stream, 10))
    assert [each.direction for each in watch.incidents] == ["too_low"]
    assert watch.current.calibrator.apply_one(0.01) == pytest.approx(0.02, rel=0.15)


def test_a_drift_is_caught_among_clustered_outcomes():
    stream = scenarios.clustered(np.random.default_rng(0), 60_000, 20, 1.0)
    stream.logits[30_000:] -= 0.7
    (incident,) = watched(stream).incidents
    assert 30_000 < stream.row_at(incident.at) < 38_000


def test_rows_with_one_timestamp_can_raise_an_alarm():
    stream = replace(changed(lambda z: z + 0.7), seconds_a_row=0.0)
    assert watched(stream).status().alarms == 1


def test_times_come_from_the_rows():
    rows = changed(lambda z: z + 0.7).settled()
    watch = Watch.start(1, 0.0)
    watch.observe(msgspec.structs.replace(rows, settled_at=np.full(50_000, 1e9)), WatchPolicy())
    assert watch.incidents[0].at == watch.versions[1].at == 1e9
    assert watch.incidents[0].changed_at <= watch.versions[1].fitted_on["to"] < 25_000 * 3


@pytest.mark.parametrize("method", ["isotonic", "beta"])
def test_any_registered_map_is_watched(method):
    past = changed(lambda z: 0.5 * z, calm_rows=0, changed_rows=200_000)
    stream = changed(lambda z: 0.5 * z + 0.7 * (np.arange(len(z)) > 20_000), seed=1, calm_rows=0)
    watch = Watch.start(1, 0.0)
    watch.register(fit(method, past.outcomes, logits=past.logits), 0.0, "offline")
    watch.observe(stream.settled(), WatchPolicy())
    (incident,) = watch.incidents
    assert stream.row_at(incident.at) > 20_000
    assert watch.current.source == "refit"


@pytest.mark.parametrize("scores", [usual_logits, scenarios.class_logits])
@pytest.mark.parametrize(("slope", "direction"), [(0.0, "lost_resolution"), (-1.0, "reversed_ranking")])
def test_what_no_refit_can_mend_asks_for_retraining(scores, slope, direction):
    stream = changed(lambda z: np.concatenate([slope * z[:15_000], z[15_000:]]), scores)
    watch = Watch.start(stream.width, 0.0)
    watch.observe(stream.settled(0, 35_000), WatchPolicy())
    assert watch.status().retrain
    watch.observe(stream.settled(35_000), WatchPolicy())
    (incident,) = (each for each in watch.incidents if each.kind == "retrain")
    assert incident.direction == direction
    assert "retrain the model" in incident.reason
    assert not watch.status().retrain
    assert all(each.calibrator.keeps_ranking for each in watch.versions)


@pytest.mark.parametrize("change", [lambda z: 0.4 * z, lambda z: z + 2.5])
def test_what_a_refit_can_mend_does_not(change):
    assert [each.kind for each in watched(changed(change, changed_rows=200_000)).incidents] == ["drift"]


def test_a_drifting_segment_that_gets_no_more_traffic_clears_after_a_week():
    rng, rows = np.random.default_rng(0), np.arange(240_000)
    segments, logits = 1 + ((rows < 20_000) & (rows % 5 == 0)), scenarios.usual_logits(rng, len(rows))
    stream = replace(scenarios.draw(rng, logits, logits + 1.0 * (segments == 2)), segments=segments)
    (incident,) = (each for each in watched(stream, refit="off").incidents if each.segment == 2)
    assert incident.cleared_at == pytest.approx(20_000 * stream.seconds_a_row + 7 * 86400, abs=4000)


@pytest.mark.parametrize(("share", "shifts"), [(0.2, (0.6, -0.155)), (0.5, (0.3, -0.3))])
def test_segments_that_cancel_out_are_flagged_and_the_map_is_left_alone(share, shifts):
    rng = np.random.default_rng(0)
    first, logits = rng.random(100_000) < share, scenarios.usual_logits(rng, 100_000)
    watch = watched(
        replace(scenarios.draw(rng, logits, logits + np.where(first, *shifts)), segments=2 - first)
    )
    assert ({each.kind for each in watch.incidents}, watch.current.version) == ({"segment"}, 0)


def test_batches_sorted_by_score_are_no_reason_to_retrain():
    rng = np.random.default_rng(0)
    logits = scenarios.usual_logits(rng, (20, 3000))
    logits[1::2].sort(axis=1)
    watch = watched(scenarios.draw(rng, logits.ravel(), logits.ravel() + 0.4))
    assert {each.kind for each in watch.incidents} == {"drift"}
