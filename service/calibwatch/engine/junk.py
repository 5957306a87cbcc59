"""Which models, versions and segments give way to new ones, such as those with an id in their name."""

import numpy as np

from calibwatch.engine.join.ledger import ROWS_A_PASS
from calibwatch.engine.model import MAX_MODEL_VERSIONS, MonitoredModel
from calibwatch.engine.segments import FEW_EVENTS
from calibwatch.settings import Policies

IDLE_SECONDS = 600
"""A new model has this long to show more events. Meanwhile it can keep another out."""
VERSIONS_FREED = 25
"""At once. They go before a new one is refused, so more may cost small versions that were in nobody's way."""


def accepted_events(model: MonitoredModel) -> int:
    return int(model.ledger.counts.received - model.ledger.counts.rejected)


def is_idle_junk(name: str, model: MonitoredModel, policies: Policies, now: float) -> bool:
    """Never one that has settings of its own, a map or a pin: a person meant that."""
    if accepted_events(model) >= FEW_EVENTS or name in policies.overrides:
        return False
    feed, watches = model.ledger.feed, [each.watch for each in model.model_versions.values()]
    if now - max(feed.last_prediction_at, feed.last_outcome_at) < IDLE_SECONDS:
        return False
    return not any(watch.current.version or watch.status().pinned for watch in watches)


def has_junk(model: MonitoredModel, now: float) -> bool:
    return bool(_junk_versions(model, now) or _junk_segments(model, now))


def shed_junk(model: MonitoredModel, now: float) -> None:
    for name in _junk_versions(model, now):
        model.close_model_version(name)
    if names := _junk_segments(model, now):
        _forget_segments(model, names)


def _junk_versions(model: MonitoredModel, now: float) -> list[str]:
    if len(model.model_versions) < MAX_MODEL_VERSIONS or model.history.is_loading:
        return []
    pairing, junk = model.ledger.head.progress["pairing"], []
    predictions = (pairing["pairs"] + pairing["waiting"] + pairing["lost"]).tolist()
    for name, each in model.model_versions.items():
        events, last_at = max(predictions[each.number], each.scores.rows), each.head.last_prediction_at
        is_meant = each.watch.current.version or each.watch.refitter.registry.pinned
        if events < FEW_EVENTS and now - last_at >= IDLE_SECONDS and not is_meant:
            junk.append((events, last_at, name))
    return [name for *_, name in sorted(junk)[:VERSIONS_FREED]]


def _junk_segments(model: MonitoredModel, now: float) -> list[str]:
    young = model.segments.young if model.segments.overflowed and not model.history.is_loading else {}
    return [name for name, (_, last_at) in young.items() if now - last_at >= IDLE_SECONDS]


def _forget_segments(model: MonitoredModel, names: list[str]) -> None:
    """The events of a segment that 0.1.0 stored were not counted, so its pairs and rows speak for it."""
    table, ledger, versions = model.segments, model.ledger, model.model_versions.values()
    span, size = ledger.head.state["span"][0], table.highest() + 1
    columns = ledger.columns.segments[span["head"] : span["tail"]]
    parts = [columns[start : start + ROWS_A_PASS] for start in range(0, len(columns), ROWS_A_PASS)]
    rows = sum((np.bincount(part.ravel(), minlength=size) for part in parts), np.zeros(size))
    pairs = sum((each.windows.pairs_by_segment(size - 1) for each in versions), np.zeros(size))
    is_real = np.maximum(rows, pairs) >= FEW_EVENTS
    is_real[[incident.segment or 0 for each in versions for incident in each.watch.incidents]] = True
    for name in names:
        if is_real[table.numbers[name]]:
            del table.young[name]
    if not (names := [name for name in names if name in table.young]):
        return
    numbers = [table.numbers[name] for name in names]
    table.remove(names)
    is_junk = np.isin(np.arange(size), numbers)
    places, dimensions = is_junk[columns].nonzero()
    columns[places, dimensions] = 0
    ledger.note_changed(span["head"] + places)
    for each in versions:
        each.windows.forget_segments(numbers)
        each.watch.forget_segments(numbers)
        each.queue.forget_segments(numbers)
        if each.head.traffic:
            each.head.traffic.forget_segments(numbers)
