"""How long a model's first labels take, and whether that depends on the outcome."""

from typing import Annotated

from calib_core.arrays import dtype_of
from calib_core.compiled import compiled_step
from calibwatch.engine.join.layout import Rules
from calibwatch.engine.labels import delays, runs
from calibwatch.engine.labels.delays import BY_OUTCOME, ENOUGH, ByOutcome
from calibwatch.engine.labels.runs import RUNS, Runs

# A label is overdue no sooner than this share of the horizon. Less gets past lost labels sooner, and gives up
# on slow ones that have not been seen yet.
LEAST_PATIENCE = 1 / 30


class Speed:
    delays: Annotated[ByOutcome, BY_OUTCOME]
    runs: Annotated[Runs, RUNS]
    labels: int
    longest_wait: int
    out_of_turn: int  # labels that came while the prediction before theirs still waited
    varied: bool  # labels or their corrections have been of more than one class
    depends_on_outcome: bool


SPEED = dtype_of(Speed)


@compiled_step
def note_label(speed: Speed, outcome: int, age: int, dated_delay: int, is_out_of_turn: bool) -> None:
    """Until a second class comes, labels that pass over other predictions show that it is slower."""
    delays.add_for(speed.delays, outcome, max(age, dated_delay))
    runs.note(speed.runs, outcome)
    speed.labels += 1
    speed.longest_wait = max(speed.longest_wait, age)
    speed.out_of_turn += is_out_of_turn
    speed.varied = speed.varied or speed.runs.varied
    if not speed.varied:
        speed.depends_on_outcome = speed.out_of_turn >= 2 * ENOUGH
    elif speed.labels % ENOUGH == 0:
        speed.depends_on_outcome = delays.depends_on_outcome(speed.delays, speed.depends_on_outcome)


@compiled_step
def note_correction(speed: Speed) -> None:
    speed.varied = True


@compiled_step
def fade(speed: Speed) -> None:
    delays.fade(speed.delays.zeros, 0.5)
    delays.fade(speed.delays.others, 0.5)
    runs.fade(speed.runs)


@compiled_step
def patience(speed: Speed, rules: Rules) -> int:
    """The age at which a label is long overdue."""
    return max(int(LEAST_PATIENCE * rules.horizon), delays.MARGIN * speed.longest_wait, 1)
