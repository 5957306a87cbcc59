"""A backlog that comes in parts: a topic's partitions, or several streams or senders, one after another.

Timestamps then outrun the clock, and each part goes back over the time that the first has covered. Its rows
are no backfill, and how far they trail says nothing of how long their outcomes took.
"""

import math

from calib_core.arrays import dtype_of
from calib_core.compiled import compiled, compiled_step
from calibwatch.engine.clock import Arrival
from calibwatch.engine.join.layout import IN_BACKLOG, TRAILS_BY_SENDER
from calibwatch.engine.labels.delays import PROMPT_SECONDS
from calibwatch.engine.labels.watermark import BACKFILL_SECONDS
from calibwatch.engine.tables import Table
from calibwatch.intake.batch import NO_OUTCOME, TIME_STATED, EventRecord

# A further part is expected for this many seconds, or up to twice that, after the last. Longer allows for
# slower senders, and takes more backfills for parts.
PATIENCE = 900
# A part ends within this share of its span past the others. More allows for uneven parts, and takes more
# exports of late pairs for parts.
OVERSHOOT = 0.01


class Backlog:
    """Times are predictions' timestamps, but for ``noted_at``, which is a receipt and 0 before the first."""

    newest: float
    noted: float  # the newest as of `noted_at`
    noted_at: float
    start: float  # the newest as of the note before
    is_in_a_part: bool


BACKLOG = dtype_of(Backlog)


@compiled
def mark(backlogs: Table[Backlog], events: Table[EventRecord], arrivals: Table[Arrival]) -> None:
    """Sets the ``marks`` of whole requests' arrivals."""
    first = 0
    for last in range(len(events)):
        if arrivals[last].ends_request:
            _mark_request(backlogs[0], events, arrivals, first, last + 1)
            first = last + 1


@compiled_step
def _is_dated_prediction(event: EventRecord) -> bool:
    return event.width > 0 and event.flags & TIME_STATED > 0


@compiled_step
def _mark_request(
    backlog: Backlog, events: Table[EventRecord], arrivals: Table[Arrival], first: int, end: int
) -> None:
    """Where pairs are delayed by their outcome, those that trail are of one class, or out of order."""
    earliest, newest, behind = math.inf, -math.inf, backlog.newest - PROMPT_SECONDS
    is_in_order, has_zeros, has_others = True, False, False
    for i in range(first, end):
        event = events[i]
        if _is_dated_prediction(event):
            earliest, newest = min(earliest, event.time), max(newest, event.time)
            is_in_order &= event.time > newest - PROMPT_SECONDS
            if event.time < behind and event.outcome != NO_OUTCOME:
                has_zeros, has_others = has_zeros or event.outcome == 0, has_others or event.outcome > 0
    if earliest == math.inf:
        return
    _note_newest(backlog, earliest, arrivals[first].received)
    has_outrun = backlog.newest - backlog.start > 4 * PATIENCE  # twice as far as the clock can have gone
    goes_back = has_outrun and backlog.start - BACKFILL_SECONDS <= earliest < behind
    stays_behind = newest - backlog.newest < max(OVERSHOOT * (newest - earliest), PROMPT_SECONDS)
    is_any_outcome = has_zeros == has_others or backlog.is_in_a_part
    backlog.is_in_a_part = goes_back and stays_behind and is_in_order and is_any_outcome
    backlog.newest = max(backlog.newest, newest)
    if backlog.is_in_a_part:
        backlog.noted_at = arrivals[first].received
    for i in range(first, end if goes_back else first):
        if _is_dated_prediction(events[i]) and events[i].time < behind:
            arrivals[i].marks = IN_BACKLOG | TRAILS_BY_SENDER * backlog.is_in_a_part


@compiled_step
def _note_newest(backlog: Backlog, earliest: float, received: float) -> None:
    if backlog.noted_at == 0:
        backlog.newest = earliest
    if received - backlog.noted_at > PATIENCE:
        backlog.start = backlog.newest if received - backlog.noted_at > 2 * PATIENCE else backlog.noted
        backlog.noted, backlog.noted_at = backlog.newest, received
