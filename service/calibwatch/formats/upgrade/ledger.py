"""Upgrades a model's ids and the state of its join."""

from calibwatch.formats.convert import carried, carried_records
from calibwatch.formats.v1 import model as v1
from calibwatch.formats.v2 import ledger as v2


def upgrade_block(old: v1.Block) -> v2.Block:
    rows = carried_records(old.columns.rows, v2.ROW, model_version=old.columns.rows["line"])
    return carried(old, v2.Block, columns=carried(old.columns, v2.Remembered, rows=rows))


def upgrade_ledger_head(old: v1.LedgerHead) -> v2.LedgerHead:
    state = carried_records(old.state, v2.STATE)
    progress = carried_records(old.lines, v2.PROGRESS)
    return carried(old, v2.LedgerHead, state=state, progress=progress)
