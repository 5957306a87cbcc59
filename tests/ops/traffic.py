import numpy as np
from scipy.special import expit


def drifting_pairs(sound, drifted, seed=0):
    """Columns of calibrated pairs, followed by pairs whose scores are too low."""
    random = np.random.default_rng(seed)
    logits = random.normal(-1, 1.5, sound + drifted)
    shift = np.repeat([0.0, 1.0], [sound, drifted])
    return {
        "score": expit(logits),
        "outcome": (random.random(len(logits)) < expit(logits + shift)).astype(int),
    }
