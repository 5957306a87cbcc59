"""The same rows give the same decisions, however they are cut into calls and whenever state is reloaded."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib_core.calibrators import Identity
from calib_core.watch import ScoreWatch, Watch, WatchPolicy
from calibwatch.formats.codec import decode, encode
from scenarios import streams as scenarios

ROWS = 12_000
SEGMENTS_FROM = 1500


@cache
def eventful(width):
    """Drifts twice, with weights, an outage of labels, and segments that appear late."""
    rng = np.random.default_rng(width)
    logits = scenarios.usual_logits(rng, ROWS) if width == 1 else scenarios.class_logits(rng, ROWS, width)
    segments = np.where(np.arange(ROWS) < SEGMENTS_FROM, 0, rng.integers(1, 5, ROWS))
    truth = logits.copy()
    truth[3000:] *= 0.5
    truth[8000:] = 1.5 * logits[8000:]
    truth[segments == 2] += 1.5 * (np.arange(width) == 0)
    stream = replace(scenarios.draw(rng, logits, truth), weights=rng.uniform(0.5, 2, ROWS), segments=segments)
    return scenarios.with_missing(stream, np.arange(ROWS) // 100 == 60)


def run(stream, cuts, reload, calibrate_by=()):
    watch, changes = Watch.start(stream.width, 0.0), []
    for start, end in pairwise([0, *sorted(cuts), ROWS]):
        rows = stream.settled(start, end)
        if end <= SEGMENTS_FROM:
            rows = msgspec.structs.replace(rows, segments=rows.segments[:, :0])
        found = watch.observe(rows, WatchPolicy(calibrate_by=calibrate_by), stream.names)
        changes += [(start + row, version) for row, version in found]
        if reload:
            watch = decode(encode(watch), Watch)
    return changes, watch.versions, watch.incidents, watch.decisions, watch.status()


@cache
def in_one_call(width, calibrate_by=()):
    return run(eventful(width), [], False, calibrate_by)


@pytest.mark.parametrize("width", [1, 9])
@settings(max_examples=15, deadline=None, derandomize=True)
@given(cuts=st.lists(st.integers(0, ROWS), max_size=40), reload=st.booleans())
def test_cuts_and_reloads_change_nothing(width, cuts, reload):
    changes, _, incidents, _, _ = expected = in_one_call(width)
    assert len(changes) >= 2
    assert {each.kind for each in incidents} >= {"drift", "segment"}
    assert run(eventful(width), cuts, reload) == expected


@pytest.mark.parametrize("width", [1, 9])
@settings(max_examples=6, deadline=None, derandomize=True)
@given(cuts=st.lists(st.integers(0, ROWS), max_size=40), reload=st.booleans())
def test_nor_do_they_change_offsets(width, cuts, reload):
    _, versions, *_ = expected = in_one_call(width, ("shop",))
    assert versions[-1].calibrator.offsets
    assert run(eventful(width), cuts, reload, ("shop",)) == expected


def test_one_row_at_a_time():
    assert run(eventful(1), range(ROWS), reload=False) == in_one_call(1)


@pytest.mark.parametrize("width", [1, 9])
def test_no_version_depends_on_a_later_outcome(width):
    stream = eventful(width)
    changes, versions, *_ = in_one_call(width)
    row, number = changes[1]
    outcomes = np.concatenate([stream.outcomes[: row + 1], stream.outcomes[:row:-1]])
    other_changes, other_versions, *_ = run(replace(stream, outcomes=outcomes), [], reload=False)
    assert other_changes[:2] == changes[:2]
    assert other_versions[: number + 1] == versions[: number + 1]
    assert other_versions != versions


@pytest.mark.parametrize("width", [1, 3])
@settings(max_examples=6, deadline=None, derandomize=True)
@given(cuts=st.lists(st.integers(0, 140_000), min_size=3, max_size=12))
def test_the_early_warning_survives_cuts_and_reloads(width, cuts):
    logits = np.random.default_rng(0).normal(size=140_000 if width == 1 else (140_000, width))
    logits[133_000:] *= 3
    at = np.arange(len(logits), dtype=float)
    whole, pieces = ScoreWatch.start(width), ScoreWatch.start(width)
    whole.observe(logits, at)
    for start, end in pairwise([0, *sorted(cuts), len(logits)]):
        pieces.observe(logits[start:end], at[start:end])
        pieces = decode(encode(pieces), ScoreWatch)
    assert whole.shifted_at > 133_000
    assert encode(pieces) == encode(whole)
    assert pieces.expected_brier(Identity()) == whole.expected_brier(Identity())
