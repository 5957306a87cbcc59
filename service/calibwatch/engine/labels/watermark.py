"""Up to which prediction time a model version's pairs are complete.

The service cannot wait for a joined pair that it has not heard of. But it sees how far behind the newest
prediction pairs come, and where that lag depends on the outcome, the watermark trails by the slowest class's.
"""

import math
from typing import Annotated

from calib_core.arrays import dtype_of
from calib_core.compiled import compiled_step
from calibwatch.engine.labels import delays
from calibwatch.engine.labels.delays import BY_OUTCOME, PROMPT_SECONDS, ByOutcome

# Pairs dated this long before the model's present are a backfill. Less keeps more of a past regime out of
# the drift test, and more of a slow source too. What is known of lags also counts for half after this long.
BACKFILL_SECONDS = 86400
# The present is the earliest time among this many recent rows. More withstand wild timestamps, and trail.
PRESENT_ROWS = 64
_NO_CLASS, _BOTH_CLASSES = -1, -2


class Watermark:
    """All times are timestamps."""

    lags: Annotated[ByOutcome, BY_OUTCOME]
    depends_on_outcome: bool
    comes_out_of_order: bool
    wait: float
    faded_at: float
    newest: float  # among the predictions of past deliveries
    newest_label: float
    complete_to: float
    biased_to: float  # released before the lag was known
    began: float
    class_before_it_began: int
    present: float
    next_present: float
    present_rows: int


WATERMARK = dtype_of(Watermark)


def start(mark: Watermark) -> None:
    mark.newest = mark.newest_label = mark.complete_to = mark.biased_to = -math.inf
    mark.began = mark.present = mark.faded_at = -math.inf
    mark.next_present, mark.class_before_it_began = math.inf, _NO_CLASS


@compiled_step
def is_backfill(mark: Watermark, time: float, is_in_backlog: bool) -> bool:
    """Of a past regime perhaps; or the slow outcome of a time whose quick ones were judged without it."""
    if is_in_backlog:  # in a time that is closed, nothing would wait for this part's slow outcome
        return time <= mark.biased_to or (withholds(mark) and time < mark.complete_to)
    return time <= mark.biased_to or time < min(mark.present - BACKFILL_SECONDS - mark.wait, mark.complete_to)


@compiled_step
def note_lag(mark: Watermark, time: float, outcome: int, outcome_lag: int, horizon: int) -> None:
    """Pairs from before the model's traffic began say nothing of lags, unless they are all of one class."""
    if time < mark.began:
        is_new_class = _NO_CLASS != mark.class_before_it_began != outcome
        mark.class_before_it_began = _BOTH_CLASSES if is_new_class else outcome
        if is_new_class:
            return
    if mark.newest - time <= horizon:
        delays.add_for(mark.lags, outcome, max(mark.newest - time, outcome_lag))
        mark.comes_out_of_order = mark.comes_out_of_order or mark.newest - time > PROMPT_SECONDS


@compiled_step
def note_row(mark: Watermark, time: float, outcome_lag: int) -> None:
    mark.newest_label = max(mark.newest_label, time + outcome_lag)
    mark.next_present = min(mark.next_present, time)
    mark.present_rows += 1


@compiled_step
def note_newest(mark: Watermark, time: float) -> None:
    mark.newest = max(mark.newest, time)


@compiled_step
def learn(mark: Watermark, lags: ByOutcome) -> None:
    delays.add_all(mark.lags.zeros, lags.zeros)
    delays.add_all(mark.lags.others, lags.others)
    mark.comes_out_of_order = True


@compiled_step
def wait_for(lags: ByOutcome, depends_on_outcome: bool) -> float:
    """A lag is taken to depend on the outcome until there are enough of both classes to tell."""
    return delays.wait_for_slowest(lags) if depends_on_outcome or not delays.can_tell(lags) else 0.0


@compiled_step
def end_delivery(mark: Watermark, earliest: float, newest: float, horizon: int) -> bool:
    """Returns whether rows have just turned out to have been released too soon."""
    did_depend = withholds(mark)
    mark.depends_on_outcome = delays.depends_on_outcome(mark.lags, mark.depends_on_outcome)
    mark.wait = min(wait_for(mark.lags, mark.depends_on_outcome), horizon)
    note_newest(mark, newest)
    if mark.began == -math.inf:
        mark.began = earliest
    if mark.present_rows >= PRESENT_ROWS:
        mark.present, mark.next_present, mark.present_rows = max(mark.present, mark.next_present), math.inf, 0
    if mark.newest - mark.faded_at > max(BACKFILL_SECONDS, mark.wait):
        if min(mark.lags.zeros.count, mark.lags.others.count) > 4 * delays.ENOUGH:
            delays.fade(mark.lags.zeros, 0.5)
            delays.fade(mark.lags.others, 0.5)
        mark.faded_at = mark.newest
    was_too_soon = withholds(mark) and not did_depend and mark.complete_to > mark.newest_label - mark.wait
    if was_too_soon:
        mark.biased_to = mark.complete_to
    return was_too_soon


@compiled_step
def advance(mark: Watermark, to: float) -> None:
    mark.complete_to = max(mark.complete_to, to)


@compiled_step
def withholds(mark: Watermark) -> bool:
    """Whether the pairs in hand are known to be a biased sample."""
    return mark.depends_on_outcome and mark.comes_out_of_order and mark.wait > PROMPT_SECONDS
