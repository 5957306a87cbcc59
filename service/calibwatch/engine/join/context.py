"""All that one call of the join works on. Each part is written by the module that declares it."""

from typing import Annotated, NamedTuple

from calib_core.arrays import Floats, Ints, dtype_of
from calibwatch.engine.clock import CLOCK, Clock
from calibwatch.engine.join.layout import (
    CALL,
    COUNTS,
    PAIRING,
    RULES,
    SPAN,
    Call,
    Change,
    Counts,
    Pairing,
    Release,
    Row,
    Rules,
    Span,
)
from calibwatch.engine.join.sampling import SAMPLING, Sampling
from calibwatch.engine.labels.backlog import BACKLOG, Backlog
from calibwatch.engine.labels.corrections import CORRECTIONS, Corrections
from calibwatch.engine.labels.cursors import CURSOR, WINDOW_CURSOR, Cursor, WindowCursor
from calibwatch.engine.labels.feed import FEED, LabelFeed
from calibwatch.engine.labels.speed import SPEED, Speed
from calibwatch.engine.tables import Table


class State:
    """A model's running state."""

    span: Annotated[Span, SPAN]
    clock: Annotated[Clock, CLOCK]
    counts: Annotated[Counts, COUNTS]
    feed: Annotated[LabelFeed, FEED]
    speed: Annotated[Speed, SPEED]
    corrections: Annotated[Corrections, CORRECTIONS]
    sampling: Annotated[Sampling, SAMPLING]
    backlog: Annotated[Backlog, BACKLOG]
    faded_at: int
    windows_wait: bool


class Progress:
    """One model version's."""

    pairing: Annotated[Pairing, PAIRING]
    cursor: Annotated[Cursor, CURSOR]
    windows: Annotated[WindowCursor, WINDOW_CURSOR]


class Scratch:
    rules: Annotated[Rules, RULES]
    call: Annotated[Call, CALL]


STATE, PROGRESS, SCRATCH = dtype_of(State), dtype_of(Progress), dtype_of(Scratch)


class Memory(NamedTuple):
    """What lasts from call to call."""

    states: Table[State]
    progress: Table[Progress]
    rows: Table[Row]
    weights: Floats
    slots: Ints


class Outputs(NamedTuple):
    """``counted`` has pairs as they join, and ``shown`` as the windows are to have them."""

    placed: Ints
    counted: Table[Change]
    shown: Table[Change]
    settled: Table[Release]
    touched: Ints


class Context(NamedTuple):
    state: State
    rules: Rules
    call: Call
    progress: Table[Progress]
    rows: Table[Row]
    weights: Floats
    counted: Table[Change]
    shown: Table[Change]
    settled: Table[Release]
    touched: Ints
