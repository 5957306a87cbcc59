"""Takes back a leap of the clock: whatever a model has dated later than the true time is dated then.

Nothing is forgotten, and ages stay as they are. Versions, decisions and incidents go back by the leap.
"""

import math
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from calib_core.arrays import cap
from calib_core.watch import Decision, Version, Watch
from calibwatch.engine.early_warning import EarlyWarning
from calibwatch.engine.join.ledger import ROWS_A_PASS, Ledger
from calibwatch.engine.labels.queue import Queue
from calibwatch.engine.model import MonitoredModel

Dated = TypeVar("Dated", Version, Decision)


def rewind(model: MonitoredModel, to: float, leap: float) -> None:
    now = math.floor(to)
    _rewind_ledger(model.ledger, now)
    _rewind_early_warning(model.early, now)
    model.warnings = {text: min(at, now) for text, at in model.warnings.items()}
    model.segments.young = {name: (n, min(at, now)) for name, (n, at) in model.segments.young.items()}
    for model_version in model.model_versions.values():
        head = model_version.head
        head.last_prediction_at = min(head.last_prediction_at, now)
        _rewind_queue(model_version.queue, now)
        model_version.watch.rewind(now)
        _redate(model_version.watch, now, round(leap))
        model_version.windows.rewind(now)


def _redate(watch: Watch, now: int, leap: int) -> None:
    def true_time(at: float) -> float:
        return min(at - leap, now) if at > now else at

    def in_order(records: list[Dated]) -> list[Dated]:
        """After a short leap, some that were dated ahead are already in the past, and stay."""
        times = np.maximum.accumulate([true_time(each.at) for each in records]).tolist()
        return [replace(each, at=at) for each, at in zip(records, times, strict=True)]

    watch.versions[:], watch.decisions[:] = in_order(watch.versions), in_order(watch.decisions)
    for span in filter(None, (each.fitted_on for each in watch.versions)):
        span |= {end: true_time(span[end]) for end in ("from", "to") if end in span}
    for incident in watch.incidents:
        incident.at, incident.changed_at = true_time(incident.at), true_time(incident.changed_at)
        incident.cleared_at = incident.cleared_at and max(true_time(incident.cleared_at), incident.at)
    if proposal := watch.refitter.registry.awaiting:
        watch.refitter.registry.awaiting = replace(proposal, at=true_time(proposal.at))


def _rewind_ledger(ledger: Ledger, now: int) -> None:
    state, feed = ledger.head.state, ledger.feed
    ledger.clock.downtime -= max(ledger.clock.now - now, 0)
    if feed.last_outcome_at > now:  # its gap was as long as the leap
        feed.longest_gap = min(feed.longest_gap, feed.usual_gap)
    cap(state["clock"], now, "now", "received", "latest", "last_dated", "known_since")
    cap(state["backlog"], now, "newest", "noted", "noted_at", "start")
    cap(state["feed"], now, "last_prediction_at", "last_outcome_at")
    cap(state["corrections"], now, "too_late_since", "withdrawn_at")
    cap(state["sampling"], now, "since")
    rows, span = ledger.columns.rows, state["span"][0]
    for start in range(span["head"], span["tail"], ROWS_A_PASS):
        part = rows[start : min(start + ROWS_A_PASS, span["tail"])]
        ahead = np.flatnonzero(part["time"] + np.maximum(part["pair_lag"], part["outcome_lag"]) > now)
        part["time"][ahead] = np.minimum(part["time"][ahead], now)
        for lag in ("pair_lag", "outcome_lag"):
            part[lag][ahead] = np.minimum(part[lag][ahead], now - np.ceil(part["time"][ahead]))
        ledger.note_changed(start + ahead)


def _rewind_queue(queue: Queue, now: int) -> None:
    delivery, mark = queue.head.inflow["delivery"], queue.head.inflow["watermark"]
    if queue.delivery.last_row_at > now:
        delivery["silence"], delivery["lags"] = 0, np.zeros_like(delivery["lags"])
    cap(delivery, now, "opened_at", "last_row_at", "earliest", "newest", "last_known")
    cap(delivery, now, "newest_at_zero", "newest_at_other", "lags_from")
    cap(mark, now, "faded_at", "newest", "newest_label", "complete_to", "biased_to", "began")
    cap(mark, now, "present", "next_present")
    cap(queue.head.outflow, now, "known_at", "last_time", "regime_start")
    for held in queue.buffer.blocks.values():
        if max(held.queued["time"][-1], held.queued["known_at"].max()) > now:
            cap(held.queued, now, "time", "known_at")
            cap(held.columns.rows, now, "time")
            held.saved = False


def _rewind_early_warning(early: EarlyWarning, now: int) -> None:
    """Cohorts that have leapt are past their horizon, so the delay curve is learned afresh."""
    if early.due_at < math.inf:
        early.due_at = min(early.due_at, now)
    early.looked_at = min(early.looked_at, now)
    for outlook in early.outlooks.values():
        outlook.since, outlook.settled_to = min(outlook.since, now), min(outlook.settled_to, now)
        outlook.burst_to = min(outlook.burst_to, now)
        if outlook.nowcast and outlook.nowcast.cohorts.now * outlook.nowcast.cohorts.step_seconds > now:
            outlook.nowcast = None
