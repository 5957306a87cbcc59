"""How much of the false-alarm budget each row may spend."""

from calib_core.compiled import compiled_step
from calib_core.watch.blocks import BLOCK_ROWS, Clock

# Nearly half is held back: real outcomes are not independent draws, and a false alarm is the worst fault.
OVERALL_SHARE, SEGMENTS_SHARE, LEAD_SHARE = 0.47, 0.04, 0.04
# More lets a backfill with one timestamp alarm sooner, and adds to a busy model's false alarms.
START_UP_ROWS = 20_000
# Long enough to even out bursts of traffic, and short enough to follow its growth.
RATE_MEMORY_BLOCKS = 1024


class Limits:
    """The policy, as far as the drift test needs it."""

    tolerance: float
    events_per_false_alarm: float
    seconds_per_false_alarm: float


class Budget:
    seconds_a_row: float
    a_row: float


@compiled_step
def update_budget(budget: Budget, limits: Limits, clock: Clock, at: float) -> None:
    """Take the stricter of the budgets by events and by time, for a block that begins ``at``.

    Rows that share one timestamp would get nothing by time. So that they can still raise an alarm, row
    n gets at least START_UP_ROWS / n of the budget by events, which sums only to a logarithm.
    """
    elapsed = min(max(at - clock.latest_at, 0.0), limits.seconds_per_false_alarm) if clock.row else 0.0
    blocks = min(clock.row // BLOCK_ROWS + 1, RATE_MEMORY_BLOCKS)
    budget.seconds_a_row += (elapsed / BLOCK_ROWS - budget.seconds_a_row) / blocks
    budget.a_row = 1 / limits.events_per_false_alarm
    if limits.seconds_per_false_alarm > 0:
        least = budget.a_row * START_UP_ROWS / (clock.row + 1)
        by_time = budget.seconds_a_row / limits.seconds_per_false_alarm
        budget.a_row = min(budget.a_row, max(by_time, least))
