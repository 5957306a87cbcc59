"""The worker that a team would write by hand: pipelined Redis, a pydantic model per event, and river."""

import time
from collections import defaultdict

from pydantic import BaseModel, Field
from river import drift, metrics

from benchmarks.service.drive import preload


class Event(BaseModel):
    model: str = "default"
    id: str
    score: float | None = Field(None, ge=0, le=1)
    outcome: int | None = None
    timestamp: float | None = None


class Monitor:
    def __init__(self):
        self.brier, self.log_loss, self.adwin = metrics.MSE(), metrics.LogLoss(), drift.ADWIN()
        self.bins = [[0, 0.0, 0] for _ in range(10)]

    def update(self, score, outcome):
        self.brier.update(outcome, score)
        self.log_loss.update(outcome, score)
        self.adwin.update(outcome - score)
        sums = self.bins[min(int(score * 10), 9)]
        sums[0] += 1
        sums[1] += score
        sums[2] += outcome


def events_per_second(client, workload):
    """``client`` must decode its replies."""
    stream = preload(client, (row for rows in workload.rows() for row in rows))
    client.xgroup_create(stream, "baseline", "0")
    monitors, started = defaultdict(Monitor), time.perf_counter()
    while reply := client.xreadgroup("baseline", "one", {stream: ">"}, count=2000):
        entries = reply[0][1]
        events = [Event.model_validate(fields) for _, fields in entries]
        pipeline = client.pipeline(transaction=False)
        for event in events:
            if event.score is None:
                pipeline.getdel(f"{event.model}:{event.id}")
            else:
                pipeline.set(f"{event.model}:{event.id}", event.score, ex=30 * 86400)
        pipeline.xack(stream, "baseline", *(position for position, _ in entries))
        for event, score in zip(events, pipeline.execute(), strict=False):
            if event.score is None and score is not None:
                monitors[event.model].update(float(score), event.outcome)
    seconds = time.perf_counter() - started
    assert sum(sums[0] for monitor in monitors.values() for sums in monitor.bins) == workload.events // 2
    return workload.events / seconds
