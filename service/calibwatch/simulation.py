"""A made-up fraud model for the demo, whose scores become overconfident on request."""

from collections import deque
from typing import Any
from uuid import uuid4

import numpy as np

from calib_core.scores import to_probabilities

MODEL = "demo"
LABEL_DELAY_BATCHES = 3


class SimulatedModel:
    """The truth is ``slope * logit + shift``; the model is calibrated while those are 1 and 0."""

    def __init__(self, seed: int) -> None:
        self.slope, self.shift = 1.0, 0.0
        self._random = np.random.default_rng(seed)
        self._run, self._made = uuid4().hex[:8], 0
        self._unlabelled: deque[dict[str, Any]] = deque()

    def batches(self, size: int) -> list[dict[str, Any]]:
        """New predictions, and the outcomes of those made a few calls ago, as bodies for /v1/batches."""
        logits = self._random.normal(-1, 1.5, size)
        ids = [f"{self._run}-{number}" for number in range(self._made, self._made + size)]
        self._made += size
        outcomes = self._random.random(size) < to_probabilities(self.slope * logits + self.shift)
        self._unlabelled.append({"model": MODEL, "id": ids, "outcome": outcomes.tolist()})
        segments = {"country": self._random.choice(["DE", "KR", "US"], size).tolist()}
        predictions = {
            "model": MODEL,
            "id": ids,
            "score": to_probabilities(logits).tolist(),
            "segments": segments,
        }
        is_due = len(self._unlabelled) > LABEL_DELAY_BATCHES
        return [predictions, self._unlabelled.popleft()] if is_due else [predictions]
