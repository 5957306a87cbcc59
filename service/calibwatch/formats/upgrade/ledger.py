"""Upgrades a model's ids, the state of its join, and what it had learned of its labels."""

import math

import numpy as np

from calib_core.arrays import Records
from calibwatch.formats.convert import carried, carried_records
from calibwatch.formats.v1 import model as v1
from calibwatch.formats.v2 import labels
from calibwatch.formats.v2 import ledger as v2


def upgrade_block(old: v1.Block) -> v2.Block:
    rows = carried_records(old.columns.rows, v2.ROW, model_version=old.columns.rows["line"], marks=0, level=0)
    return carried(old, v2.Block, columns=carried(old.columns, v2.Remembered, rows=rows, amounts=np.empty(0)))


def upgrade_ledger_head(model: v1.ModelHead) -> v2.LedgerHead:
    """Whether delays depend on the outcome is learned afresh. Every pair is in the windows."""
    old, state = model.ledger, _state(model.ledger.state)
    starts = (line.watch.mender.registry.versions[0].at for line in model.lines.values())
    state["clock"]["known_since"] = min(starts, default=math.inf)
    lines, progress = old.lines, np.zeros(len(old.lines), v2.PROGRESS)
    progress["pairing"] = carried_records(lines, v2.PROGRESS["pairing"])
    progress["cursor"] = carried_records(lines, v2.PROGRESS["cursor"], row=lines["cursor"])
    return carried(old, v2.LedgerHead, state=state, progress=progress)


def upgrade_queue_head(old: v1.ModelHead, line: v1.LineHead) -> labels.QueueHead:
    """Format 1 held no rows between the join and the watch."""
    state, progress, step = old.ledger.state[0], old.ledger.lines[line.number], line.watch.mender.judge.steps
    inflow, outflow = np.zeros(1, labels.INFLOW), np.zeros(1, labels.OUTFLOW)
    mark = inflow["watermark"]
    for name in ("faded_at", "newest", "newest_label", "biased_to", "began"):
        mark[name] = -math.inf
    mark["present"] = mark["complete_to"] = progress["era"]
    mark["next_present"], mark["class_before_it_began"] = math.inf, -1
    inflow["delivery"]["last_row_at"] = max(state["clock"], line.watch.mender.registry.versions[0].at)
    inflow["delivery"]["newest"] = -math.inf
    inflow["backfilled"], inflow["runs"]["varied"] = progress["backfilled"], state["varied"]
    outflow["known_at"], outflow["is_overtaken"] = -math.inf, step["is_overtaken"]
    missing = labels.MissingLabels(
        np.zeros(1, labels.SCREENING), np.zeros(0, labels.CLASS_SCORES), line.segment_debts
    )
    missing.screening["changes_needed"] = np.where(step["labels_are_fair"], 0, 200)
    return labels.QueueHead(inflow, outflow, labels.BufferHead({}, 0), missing)


def _state(old: Records) -> Records:
    state = np.zeros(1, v2.STATE)
    for part in ("span", "counts", "feed"):
        state[part] = carried_records(old, v2.STATE[part])
    state["faded_at"] = old["faded_at"]
    clock, speed, corrections = state["clock"], state["speed"], state["corrections"]
    clock["now"], clock["received"], clock["downtime"] = old["clock"], old["clock"], old["downtime"]
    clock["latest"] = clock["last_dated"] = -math.inf
    speed["longest_wait"], speed["varied"] = old["longest_delay"], old["varied"]
    speed["runs"]["varied"] = old["varied"]
    corrections["zeros"], corrections["others"] = old["recent_zeros"], old["recent_others"]
    corrections["learned_maturity"], corrections["withdrawn_at"] = old["learned_maturity"], -(1 << 62)
    delays = corrections["delays"]
    delays["count"], delays["longest"] = old["recent_corrections"], old["learned_maturity"]
    delays["bins"][:, 1:] = old["correction_delays"][:, 1:]
    return state
