"""Whatever finite rows come, the watch raises no error, and goes on to mend an ordinary drift."""

import json

import msgspec
import numpy as np
import pytest

from calib_core.watch import ScoreWatch, Settled, Watch, WatchPolicy
from scenarios import streams as scenarios


def wild_rows(rng, width):
    rows = int(rng.choice([1, 40, 700, 3000]))
    shape = rows if width == 1 else (rows, width)
    scale, shift = rng.choice([0, 1e-12, 1e-3, 1, 1, 40, 1e6, 1e15, 1e300], 2)
    logits = rng.normal(size=shape) * scale + shift * rng.choice([-1, 0, 1])
    best = logits > np.median(logits) if width == 1 else logits.argmax(axis=1)
    outcomes = [
        best,
        best == 0,
        np.zeros(rows),
        rng.integers(0, max(width, 2), rows),
        rng.integers(-1, 2, rows),
    ]
    weights = [np.ones(rows), np.zeros(rows), 10 ** rng.uniform(-12, 12, rows), np.full(rows, 1e-12)]
    at = rng.choice([0, -1e10, 1e9, 1e12], rows)
    segments = rng.integers(0, 4, (rows, rng.integers(3))).astype("u2")
    chosen_weights = weights[rng.choice(4, p=[0.7, 0.1, 0.1, 0.1])]
    return Settled(
        logits,
        outcomes[rng.integers(5)].astype("i2"),
        chosen_weights,
        at,
        at,
        segments,
        rng.choice([1, 1, 1, 3], len(at)) if rng.random() < 0.3 else np.ones(len(at), "i1"),
        at,
        rng.random(rows) < 0.9,
        np.full(rows, rng.random() < 0.1),
    )


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("seed", range(25))
def test_it_survives_and_recovers(width, seed):
    rng = np.random.default_rng(seed)
    watch, scores = Watch.start(width, 0.0), ScoreWatch.start(width)
    for _ in range(12):
        rows = wild_rows(rng, width)
        watch.observe(rows, WatchPolicy())
        scores.observe(rows.logits, rows.predicted_at)
        assert 0 <= watch.status().evidence <= 1
    json.dumps(msgspec.to_builtins([watch.incidents, watch.decisions]), allow_nan=False)
    assert all(each.calibrator.keeps_ranking for each in watch.versions)

    logits = scenarios.usual_logits(rng, 60_000) if width == 1 else scenarios.class_logits(rng, 60_000, width)
    stream = scenarios.draw(rng, logits, logits / 2)
    watch.observe(stream.settled(), WatchPolicy())
    assert np.abs(watch.current.calibrator.apply_logits(logits) - stream.truth).mean() < 0.03
