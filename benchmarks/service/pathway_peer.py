"""The same join and per-bin sums in Pathway, from a file of JSON lines. Not durable, and no drift test.

Run by a Python that has Pathway. Prints the pairs counted and the seconds taken, start-up left out.
"""

import sys
import time

import pathway as pw


class Event(pw.Schema):
    model: str
    id_: str = pw.column_definition(name="event_id")
    score: float | None = pw.column_definition(default_value=None)
    outcome: int | None = pw.column_definition(default_value=None)


events = pw.io.jsonlines.read(sys.argv[1], schema=Event, mode="static", json_field_paths={"event_id": "/id"})
scores, outcomes = events.filter(pw.this.score.is_not_none()), events.filter(pw.this.outcome.is_not_none())
pairs = scores.join(outcomes, pw.left.model == pw.right.model, pw.left.event_id == pw.right.event_id).select(
    pw.left.model, p=pw.unwrap(pw.left.score), y=pw.unwrap(pw.right.outcome)
)
binned = pairs.with_columns(
    bin=pw.cast(int, pw.this.p * 10), error=(pw.this.p - pw.this.y) * (pw.this.p - pw.this.y)
)
sums = binned.groupby(pw.this.model, pw.this.bin).reduce(
    n=pw.reducers.count(),
    p=pw.reducers.sum(pw.this.p),
    y=pw.reducers.sum(pw.this.y),
    error=pw.reducers.sum(pw.this.error),
)
changes = []
pw.io.subscribe(
    sums, lambda key, row, time, is_addition: changes.append(row["n"] * (1 if is_addition else -1))
)
started = time.perf_counter()
pw.run(monitoring_level=pw.MonitoringLevel.NONE)
print(sum(changes), time.perf_counter() - started)
