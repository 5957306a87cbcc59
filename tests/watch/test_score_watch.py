"""The warning that needs no label."""

import numpy as np
import pytest

from calib_core.calibrators import Identity, Platt
from calib_core.watch import ScoreWatch
from calibwatch.formats.codec import encode
from scenarios import streams as scenarios


def warnings_of(logits):
    watch, seen = ScoreWatch.start(1 if logits.ndim == 1 else logits.shape[1]), []
    for start in range(0, len(logits), 2000):
        watch.observe(logits[start : start + 2000], np.arange(start, start + 2000.0))
        seen.append(watch.shifted_at)
    return seen, watch


@pytest.mark.parametrize("scores", [scenarios.usual_logits, scenarios.rare_logits, scenarios.class_logits])
def test_steady_scores_give_no_warning_and_bounded_state(scores):
    seen, watch = warnings_of(scores(np.random.default_rng(0), 400_000))
    assert set(seen) == {None}
    assert len(encode(watch)) < 80_000


@pytest.mark.parametrize(
    ("scores", "shift"),
    [
        (scenarios.usual_logits, lambda z: z + 0.5),
        (scenarios.usual_logits, lambda z: 1.5 * (z + 1) - 1),
        (scenarios.class_logits, lambda z: 1.5 * z),
        (scenarios.class_logits, lambda z: z[:, ::-1]),
    ],
)
def test_a_shift_warns_once_and_then_becomes_the_norm(scores, shift):
    logits = scores(np.random.default_rng(0), 60_000)
    logits[20_000:] = shift(logits[20_000:])
    seen, _ = warnings_of(logits)
    (at,) = set(seen) - {None}
    assert 20_000 < at < 26_000
    assert seen[-1] is None


@pytest.mark.parametrize("scores", [scenarios.usual_logits, scenarios.class_logits])
def test_the_expected_brier_score_is_what_a_sound_model_gets(scores):
    rng = np.random.default_rng(0)
    stream = scenarios.sound(rng, scores(rng, 100_000))
    happened = stream.outcomes if stream.width == 1 else np.eye(10)[stream.outcomes]
    brier = ((stream.truth - happened) ** 2).sum() / 100_000
    assert warnings_of(stream.logits)[1].expected_brier(Identity()) == pytest.approx(brier, rel=0.03)


def test_the_expected_brier_score_follows_the_map():
    watch = ScoreWatch.start(1)
    assert watch.expected_brier(Identity()) is None
    watch.observe(np.zeros(3), np.zeros(3))
    assert watch.expected_brier(Platt(1, np.log(4))) == pytest.approx(0.8 * 0.2)
