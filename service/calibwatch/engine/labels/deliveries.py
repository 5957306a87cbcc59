"""Cuts a model version's settled rows into deliveries: the rows that came together, in whatever order.

A delivery ends with its request, or its moment, unless there is a sign that more of it is on the way:

* it began after a silence, as a nightly job does;
* its labels look sorted by outcome;
* its timestamps are scattered, or old and all the same.

It then ends once no more has come for a while, or when it has gone on for too long to be one.
"""

import math
from typing import Annotated, NamedTuple

from calib_core.arrays import dtype_of
from calib_core.compiled import compiled, compiled_step
from calib_core.watch import MISSING
from calibwatch.engine.clock import Arrival
from calibwatch.engine.join.layout import (
    CAME_JOINED,
    IN_BACKLOG,
    LEFT_OUT,
    PREDICTION_DATED,
    TRAILS_BY_SENDER,
    Release,
    Row,
    Rules,
)
from calibwatch.engine.join.sampling import scrambled
from calibwatch.engine.labels import delays, runs, watermark
from calibwatch.engine.labels.delays import BY_OUTCOME, PROMPT_SECONDS, ByOutcome
from calibwatch.engine.labels.runs import RUNS, Runs
from calibwatch.engine.labels.watermark import WATERMARK, Watermark
from calibwatch.engine.tables import Table
from calibwatch.intake.batch import HAS_ID

# Seconds without a row that end a delivery, and one that looks sorted. Longer keeps a slow sender's requests
# together, and makes a program that has sent everything wait for its refit.
QUIET, QUIET_IF_SORTED = 2.0, 10.0
# After a silence of this many seconds, a delivery may pause for a thousandth of it and last a tenth of it.
# More keeps a slow job together, and holds back a steady stream that resumes after an outage.
SILENCE, PAUSE_SHARE, LENGTH_SHARE = 5.0, 0.001, 0.1
# Seconds that a model's first sorted delivery may last; it has no silence to go by. The same trade.
FIRST_LENGTH = 900.0


class Delivery:
    """Receipts are in ``opened_at``, ``last_row_at`` and ``silence``; other times are timestamps."""

    is_open: bool
    is_first: bool
    is_old: bool
    is_mixed: bool
    opened_at: float
    last_row_at: float
    silence: float
    earliest: float
    newest: float
    last_known: float
    rows_known_together: int
    row_received: int  # an uptime
    # A row's lag inside the delivery is from the newest time as of its class's previous run. That is 0 for
    # exports that follow one another, each sorted by outcome, and the true lag for a stream.
    lags: Annotated[ByOutcome, BY_OUTCOME]
    newest_at_zero: float
    newest_at_other: float
    lags_from: float


DELIVERY = dtype_of(Delivery)


class Inflow:
    delivery: Annotated[Delivery, DELIVERY]
    watermark: Annotated[Watermark, WATERMARK]
    runs: Annotated[Runs, RUNS]
    rows: int
    backfilled: int
    backfilled_in_a_row: int
    has_pairs: bool
    has_missing: bool


class Queued:
    """A settled row on its way to the watch. Rows go by ``time``, then by ``draw``."""

    time: float
    draw: Annotated[int, "<u8"]
    number: int
    known_at: float  # for an old row
    pair_lag: Annotated[int, "<i4"]  # where windows are to have it, if it is withheld
    row: Annotated[int, "<i4"]
    event: Annotated[int, "<i4"]
    end: Annotated[int, "<i4"]  # the first that can release it
    outcome: Annotated[int, "<i2"]
    timing: Annotated[int, "i1"]
    is_old: bool
    is_undated_pair: bool
    is_prompt: bool
    is_withheld: bool
    is_in_backlog: bool


class End:
    """A delivery ends after ``event``, and releases the rows up to ``complete_to``."""

    event: int
    at: float
    complete_to: float
    wait: float
    was_too_soon: bool


INFLOW, QUEUED, END = dtype_of(Inflow), dtype_of(Queued), dtype_of(End)


class Flow(NamedTuple):
    """One call's inputs and outputs."""

    settled: Table[Release]
    rows: Table[Row]
    arrivals: Table[Arrival]
    known_since: float
    queued: Table[Queued]
    ends: Table[End]


@compiled
def cut(inflows: Table[Inflow], all_rules: Table[Rules], flow: Flow) -> tuple[int, int]:
    """Returns how many rows it queued, and how many ends it found."""
    inflow, rules = inflows[0], all_rules[0]
    delivery, mark = inflow.delivery, inflow.watermark
    taken = queued = ends = 0
    for event in range(len(flow.arrivals)):
        arrival = flow.arrivals[event]
        at = _end_before(inflow, arrival)
        # A replay has no requests, so a delivery that never pauses is cut short between two moments.
        is_cut_short = at == -math.inf and arrival.starts_moment and _has_run_over(inflow)
        if at > -math.inf or is_cut_short:
            at = delivery.last_row_at if is_cut_short else at
            _end(inflow, rules, flow.ends[ends], event - 1, at, is_cut_short)
            ends += 1
        while taken < len(flow.settled) and flow.settled[taken].event == event:
            release, entry = flow.settled[taken], flow.queued[queued]
            _describe(entry, inflow, release, flow.rows[release.row], arrival, flow.known_since)
            entry.end = ends
            if not release.is_prompt:
                _note_receipt(inflow, flow.rows[release.row].received)
            shows_lag = release.outcome != MISSING and not rules.labels_are_unbiased
            if shows_lag and not flow.rows[release.row].marks & TRAILS_BY_SENDER:
                watermark.note_lag(mark, entry.time, entry.outcome, release.outcome_lag, rules.horizon)
            queued += _admit(inflow, entry, release.outcome_lag, arrival.received)
            taken += 1
        if delivery.is_open and arrival.ends_request:
            is_awaited = not arrival.is_last and (_is_a_job(inflow) or _may_go_on(delivery, mark))
            if not is_awaited or arrival.received - delivery.opened_at > _longest(inflow):
                _end(inflow, rules, flow.ends[ends], event, arrival.received, is_awaited)
                ends += 1
    return queued, ends


@compiled_step
def _end_before(inflow: Inflow, arrival: Arrival) -> float:
    """When rows were to be released, if that was before this arrival."""
    delivery, mark = inflow.delivery, inflow.watermark
    idle = arrival.received - delivery.last_row_at
    if not delivery.is_open:
        is_held = (
            mark.wait > 0
            and not mark.depends_on_outcome
            and mark.complete_to < mark.newest
            and _is_varied(inflow)
        )
        return arrival.received if is_held and idle > 2 * (mark.wait + delivery.silence) else -math.inf
    if arrival.starts_moment and not _is_a_job(inflow) and not _may_lag(delivery, mark):
        return delivery.last_row_at
    if idle < QUIET:
        return -math.inf
    quiet = min(max(QUIET, PAUSE_SHARE * delivery.silence), PROMPT_SECONDS)
    if runs.looks_sorted(inflow.runs):
        lacks_a_class = runs.is_unlikely(inflow.runs) and not delivery.is_mixed
        quiet = PROMPT_SECONDS if lacks_a_class else max(quiet, QUIET_IF_SORTED)
    if idle >= quiet:
        return delivery.last_row_at + quiet
    return -math.inf


@compiled_step
def _is_a_job(inflow: Inflow) -> bool:
    return runs.looks_sorted(inflow.runs) or (
        inflow.delivery.silence >= SILENCE and not inflow.delivery.is_old
    )


@compiled_step
def _may_go_on(delivery: Delivery, mark: Watermark) -> bool:
    if delivery.is_old and delivery.rows_known_together > 1:
        return True
    is_scattered = delays.wait_for_slowest(delivery.lags) > max(mark.wait, delays.MARGIN * PROMPT_SECONDS)
    return is_scattered and not _shows_a_lag(delivery, mark)


@compiled_step
def _may_lag(delivery: Delivery, mark: Watermark) -> bool:
    """Whether it is scattered in a way that may yet turn out to be a lag by outcome."""
    if not (delivery.lags.zeros.longest or delivery.lags.others.longest):
        return False
    return delays.depends_on_outcome(delivery.lags, True) and _may_go_on(delivery, mark)


@compiled_step
def _has_run_over(inflow: Inflow) -> bool:
    delivery = inflow.delivery
    return delivery.is_open and delivery.last_row_at - delivery.opened_at > _longest(inflow)


@compiled_step
def _longest(inflow: Inflow) -> float:
    delivery = inflow.delivery
    least = 2 * QUIET
    if runs.looks_sorted(inflow.runs):
        least = FIRST_LENGTH if delivery.is_first else PROMPT_SECONDS
    elif _may_go_on(delivery, inflow.watermark):
        least = PROMPT_SECONDS
    return max(LENGTH_SHARE * delivery.silence, least)


@compiled_step
def _shows_a_lag(delivery: Delivery, mark: Watermark) -> bool:
    """Disorder that spans the delivery is only how it was sorted. A stream spans many times its lag."""
    if not (delivery.lags.zeros.longest or delivery.lags.others.longest):
        return False
    depends = delays.depends_on_outcome(delivery.lags, False)
    wait = delays.wait_for_slowest(delivery.lags) if depends else 0.0
    return mark.wait < wait < delivery.newest - delivery.earliest


@compiled_step
def _is_varied(inflow: Inflow) -> bool:
    return inflow.runs.varied or inflow.has_missing


@compiled_step
def _describe(
    entry: Queued, inflow: Inflow, release: Release, row: Row, arrival: Arrival, known_since: float
) -> None:
    """Rows of one time are shuffled, unless they are undated predictions: those came in their true order."""
    is_dated = row.marks & PREDICTION_DATED > 0
    inflow.has_pairs = inflow.has_pairs or row.marks & CAME_JOINED > 0
    entry.row, entry.event, entry.number = release.row, release.event, inflow.rows
    entry.outcome, entry.timing, entry.is_prompt = release.outcome, release.timing, release.is_prompt
    entry.is_old, entry.is_undated_pair = (
        is_dated and row.time < known_since,
        release.is_prompt and not is_dated,
    )
    entry.known_at = row.time + release.outcome_lag if release.is_prompt else arrival.latest
    entry.time, entry.draw, entry.is_in_backlog = row.time, 0, row.marks & IN_BACKLOG > 0
    is_one_export = runs.looks_sorted(inflow.runs) or inflow.delivery.silence >= PROMPT_SECONDS
    if entry.is_undated_pair and inflow.delivery.is_open and is_one_export:
        entry.time = min(row.time, inflow.delivery.opened_at)
    if is_dated or inflow.has_pairs:
        entry.draw = row.key_high if row.flags & HAS_ID else scrambled(inflow.rows)
    is_biased = watermark.withholds(inflow.watermark)
    entry.is_withheld = release.is_prompt and (is_biased or runs.is_sorted_feed(inflow.runs))
    entry.pair_lag = int(inflow.watermark.wait) if is_biased else 0


@compiled_step
def _note_receipt(inflow: Inflow, received: int) -> None:
    """Rows that waited in the join are released together, but their lags are those with which they came."""
    delivery = inflow.delivery
    if (received - delivery.row_received) & 0xFFFFFFFF >= PROMPT_SECONDS:
        delivery.row_received = received
        watermark.note_newest(inflow.watermark, delivery.newest)


@compiled_step
def _admit(inflow: Inflow, entry: Queued, outcome_lag: int, received: float) -> bool:
    delivery, mark = inflow.delivery, inflow.watermark
    if not delivery.is_open:
        _open(delivery, received, received - delivery.last_row_at)
    delivery.last_row_at, delivery.is_old = received, entry.is_old
    if watermark.is_backfill(mark, entry.time, entry.is_in_backlog):
        inflow.backfilled += 1
        inflow.backfilled_in_a_row += 1
        return False
    inflow.rows, inflow.backfilled_in_a_row = inflow.rows + 1, 0
    watermark.note_row(mark, entry.time, outcome_lag)
    delivery.earliest, delivery.newest = min(delivery.earliest, entry.time), max(delivery.newest, entry.time)
    is_known_together = entry.known_at == delivery.last_known
    delivery.rows_known_together = delivery.rows_known_together + 1 if is_known_together else 1
    delivery.last_known = entry.known_at
    if entry.outcome != MISSING:
        _note_label(inflow, entry)
    elif entry.timing != LEFT_OUT:
        inflow.has_missing = True
        runs.interrupt(inflow.runs)
    return True


@compiled_step
def _note_label(inflow: Inflow, entry: Queued) -> None:
    delivery, was_zero = inflow.delivery, inflow.runs.outcome == 0
    if entry.outcome != inflow.runs.outcome and delivery.lags.zeros.count + delivery.lags.others.count:
        delivery.is_mixed = True
    if was_zero != (entry.outcome == 0):
        delivery.lags_from = delivery.newest_at_other if was_zero else delivery.newest_at_zero
    if entry.outcome == 0:
        delivery.newest_at_zero = delivery.newest
    else:
        delivery.newest_at_other = delivery.newest
    delays.add_for(delivery.lags, entry.outcome, delivery.lags_from - entry.time)
    runs.note(inflow.runs, entry.outcome)


@compiled_step
def _open(delivery: Delivery, received: float, silence: float) -> None:
    delivery.is_open, delivery.is_mixed, delivery.opened_at, delivery.silence = True, False, received, silence
    delivery.earliest, delivery.newest, delivery.rows_known_together = math.inf, -math.inf, 0
    delivery.newest_at_zero = delivery.newest_at_other = delivery.lags_from = -math.inf
    delays.fade(delivery.lags.zeros, 0.0)
    delays.fade(delivery.lags.others, 0.0)


@compiled_step
def _end(inflow: Inflow, rules: Rules, end: End, event: int, at: float, is_cut_short: bool) -> None:
    """With no delivery open, the stream has stopped, and no lag by outcome was ever shown."""
    delivery, mark = inflow.delivery, inflow.watermark
    complete_to, end.was_too_soon = mark.newest, False
    if delivery.is_open:
        if _shows_a_lag(delivery, mark) and not rules.labels_are_unbiased:
            watermark.learn(mark, delivery.lags)
        faded_at = mark.faded_at
        end.was_too_soon = watermark.end_delivery(mark, delivery.earliest, delivery.newest, rules.horizon)
        if mark.faded_at > faded_at and not runs.looks_sorted(inflow.runs):
            runs.fade(inflow.runs)
        complete_to, delivery.is_open, delivery.is_first = mark.newest_label - mark.wait, False, False
        if is_cut_short and runs.looks_sorted(inflow.runs):  # the export under way is at most a day's
            complete_to = min(complete_to, mark.newest - _export_seconds(delivery))
            _open(delivery, at, 0.0)
    if _is_varied(inflow):
        watermark.advance(mark, complete_to)
    end.event, end.at, end.complete_to, end.wait = event, at, mark.complete_to, mark.wait


@compiled_step
def _export_seconds(delivery: Delivery) -> float:
    return min(max(delivery.newest - delivery.earliest, 1.0), watermark.BACKFILL_SECONDS)
