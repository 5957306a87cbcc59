"""A sound model is seldom called miscalibrated, even where the usual tests' approximations fail."""

import numpy as np
import pytest
from scipy.special import expit

from calibwatch.files.audit.findings import find
from calibwatch.files.audit.numbers import audit
from calibwatch.files.audit.pairs import Pairs


@pytest.mark.parametrize(
    ("rows", "centre", "negatives_kept"), [(60, 0, 1), (2000, -1, 1), (2000, -7, 1), (20_000, -4, 0.05)]
)
def test_sound_models_are_seldom_blamed(rows, centre, negatives_kept):
    draw = np.random.default_rng(0)
    blamed = 0
    for _ in range(150):
        scores = expit(draw.normal(centre, 1.5, rows))
        outcomes = (draw.random(rows) < scores).astype(int)
        kept = (outcomes == 1) | (draw.random(rows) < negatives_kept)
        weights = np.where(outcomes[kept] == 1, 1, 1 / negatives_kept)
        pairs = Pairs(outcomes[kept], {"scores": scores[kept]}, weights, None, [], ["m"], np.zeros(1), 0)
        blamed += find(audit(pairs, (), 10, "width"), pairs).state in ("drifting", "retrain")
    assert blamed <= 4
