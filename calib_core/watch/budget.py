"""How much of the false-alarm budget each row may spend."""

from typing import Any

from calib_core.compiled import compiled_step
from calib_core.watch.step import BLOCK_ROWS

# Half is held back: real outcomes are not independent draws, and a false alarm is the worst fault.
OVERALL_SHARE, SEGMENTS_SHARE = 0.47, 0.04
START_UP_ROWS = 20_000
RATE_MEMORY_BLOCKS = 1024


@compiled_step
def update_budget(step: Any, at: float) -> None:
    """Take the stricter of the budgets by events and by time.

    Rows that share one timestamp would get nothing by time. So that they can still raise an alarm, row
    n gets at least START_UP_ROWS / n of the budget by events, which sums only to a logarithm.
    """
    elapsed = min(max(at - step.latest_at, 0.0), step.seconds_per_false_alarm) if step.row else 0.0
    step.at, step.latest_at = at, max(step.latest_at, at) if step.row else at
    blocks = min(step.row // BLOCK_ROWS + 1, RATE_MEMORY_BLOCKS)
    step.seconds_a_row += (elapsed / BLOCK_ROWS - step.seconds_a_row) / blocks
    step.budget_a_row = 1 / step.events_per_false_alarm
    if step.seconds_per_false_alarm > 0:
        least = step.budget_a_row * START_UP_ROWS / (step.row + 1)
        by_time = step.seconds_a_row / step.seconds_per_false_alarm
        step.budget_a_row = min(step.budget_a_row, max(by_time, least))
