"""Seeded traffic: predictions with text ids and timestamps, and their outcomes some batches later."""

import time
from dataclasses import dataclass

import msgspec
import numpy as np

LABEL_DELAY_BATCHES = 5
MAPPED_FEED = """
[feeds.nested.fields]
model = "meta.name"
timestamp = "meta.ts"
id = "tx"
score = "response.p"
outcome = "label"
"""


@dataclass
class Workload:
    """``drift_every`` is in predictions. Ids start at ``first_id``.

    Segments are off by up to ``segment_shift`` on the logit. Models are named ``prefix`` and a number.
    """

    events: int
    batch: int = 10_000
    models: int = 1
    classes: int = 2
    segments: int = 0
    drift_every: int = 0
    labelled: bool = True
    first_id: int = 0
    segment_shift: float = 0
    prefix: str = "m"

    def names(self):
        return [f"{self.prefix}{number}" for number in range(self.models)]

    def columns(self):
        random, waiting, names = np.random.default_rng(self.first_id), [], self.names()
        count = self.events // 2 if self.labelled else self.events
        for start in range(0, count, self.batch):
            numbers = np.arange(start, min(start + self.batch, count))
            shared = {
                "model": [names[k] for k in random.integers(self.models, size=len(numbers))]
                if self.models > 1
                else names[0],
                "id": [f"tx-{number:012x}" for number in (numbers + self.first_id).tolist()],
                "timestamp": (time.time() - 600 + numbers / count).round(3).tolist(),
            }
            shops = random.integers(max(self.segments, 1), size=len(numbers))
            scores, outcomes = self._draw(random, numbers, self.segment_shift * (shops % 3 - 1))
            if self.segments:
                scores["segments"] = {"shop": [f"s{k}" for k in shops]}
            yield shared | scores
            waiting += [shared | {"outcome": outcomes.tolist()}] * self.labelled
            if len(waiting) > LABEL_DELAY_BATCHES:
                yield waiting.pop(0)
        yield from waiting

    def _draw(self, random, numbers, shift):
        if self.classes > 2:
            scores = random.dirichlet(np.full(self.classes, 0.5), len(numbers))
            outcomes = (scores.cumsum(axis=1)[:, :-1] < random.random((len(numbers), 1))).sum(axis=1)
            return {"scores": scores.round(6).tolist()}, outcomes
        logits = random.normal(-1, 1.5, len(numbers))
        shift = shift + (0.6 * (numbers // self.drift_every % 2) if self.drift_every else 0)
        outcomes = random.random(len(numbers)) < 1 / (1 + np.exp(-logits - shift))
        return {"score": (1 / (1 + np.exp(-logits))).round(6).tolist()}, outcomes.astype(int)

    def rows(self):
        """Lists of events, one list for each batch."""
        for batch in self.columns():
            size, shops = len(batch["id"]), batch.pop("segments", {}).get("shop")
            columns = {
                name: each if isinstance(each, list) else [each] * size for name, each in batch.items()
            }
            columns |= {"segments": [{"shop": shop} for shop in shops]} if shops else {}
            yield [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def column_bodies(self):
        return [msgspec.json.encode(batch) for batch in self.columns()]

    def line_bodies(self):
        return [msgspec.json.Encoder().encode_lines(rows) for rows in self.rows()]

    def nested_bodies(self):
        """The same lines under the names of ``MAPPED_FEED``."""

        def nested(row):
            own = {"response": {"p": row["score"]}} if "score" in row else {"label": row["outcome"]}
            return {"meta": {"name": row["model"], "ts": row["timestamp"]}, "tx": row["id"]} | own

        return [msgspec.json.Encoder().encode_lines(map(nested, rows)) for rows in self.rows()]
