"""Where a model version's labels stand."""

from typing import Literal, NamedTuple

from calib_core.arrays import first, record_at
from calibwatch.engine.join.context import Progress, State
from calibwatch.engine.join.ledger import Ledger
from calibwatch.engine.labels import cursors
from calibwatch.engine.labels.delays import ENOUGH
from calibwatch.engine.labels.deliveries import Inflow
from calibwatch.engine.labels.feed import OUTAGE_GAPS
from calibwatch.engine.labels.queue import Outflow, Queue

# Shorter tells of a dead feed sooner, and of more lulls.
SHORTEST_STALL_SECONDS = 3600

Obstacle = Literal["missing_label", "maturity", "one_class"]
_OBSTACLES: dict[int, Obstacle] = {
    cursors.BY_MISSING_LABEL: "missing_label",
    cursors.BY_MATURITY: "maturity",
    cursors.BY_ONE_CLASS: "one_class",
}


class LabelStatus(NamedTuple):
    """``labels_held`` have come since the cursor last moved; ``queued`` have settled and await their turn.

    ``withheld`` pairs are not in the windows yet.
    """

    pairs: int
    waiting: int
    unsettled: int
    coverage: float | None
    blocked_by: Obstacle | None
    labels_held: int
    queued: int
    delivery_is_open: bool
    withheld: int
    is_one_class: bool
    has_both_classes: bool  # among all labels, settled or not
    is_stalled: bool
    is_backfilling: bool
    is_overtaken: bool
    missing_labels_matter: bool
    missing_labels_may_be_random: bool


def label_status(ledger: Ledger, queue: Queue, number: int, now: float) -> LabelStatus:
    state, progress = first(ledger.head.state, State), record_at(ledger.head.progress, number, Progress)
    inflow, outflow = first(queue.head.inflow, Inflow), first(queue.head.outflow, Outflow)
    feed, pairing, cursor = ledger.feed, progress.pairing, progress.cursor
    pairs, waiting = int(pairing.pairs), int(pairing.waiting)
    expected = pairs + waiting + int(pairing.lost)
    is_silent = waiting and feed.outcomes and feed.is_silent
    usual = max(SHORTEST_STALL_SECONDS, OUTAGE_GAPS * feed.longest_gap) if is_silent else 0
    is_varied = (inflow.runs.varied or inflow.has_missing) if inflow.rows else state.speed.varied
    return LabelStatus(
        pairs=pairs,
        waiting=waiting,
        unsettled=int(cursor.unsettled),
        coverage=pairs / expected if expected else None,
        blocked_by=_OBSTACLES.get(int(cursor.blocked_by)),
        labels_held=int(cursor.labels_held),
        queued=len(queue.buffer),
        delivery_is_open=bool(queue.delivery.is_open),
        withheld=int(progress.windows.withheld) + queue.buffer.withheld(),
        is_one_class=not is_varied,
        has_both_classes=bool(state.speed.varied),
        is_stalled=bool(is_silent and now - feed.last_outcome_at > usual),
        is_backfilling=bool(inflow.backfilled_in_a_row >= 2 * ENOUGH),
        is_overtaken=bool(outflow.is_overtaken),
        missing_labels_matter=queue.head.missing.matter,
        missing_labels_may_be_random=queue.head.missing.may_be_random,
    )
