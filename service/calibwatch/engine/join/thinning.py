"""Makes room in a full ledger: halves the ceiling on the sample rate, and forgets the ids above it.

The choice is by hash alone, so what stays is a fair sample of every age and class. A pair that has yet to
enter the windows then stands for those that went.
"""

import numpy as np

from calib_core.arrays import Bools
from calib_core.compiled import compiled, compiled_step
from calibwatch.engine.clock import uptime
from calibwatch.engine.join import sampling
from calibwatch.engine.join.context import Progress, State
from calibwatch.engine.join.layout import GONE, NO_MODEL_VERSION, WITHHELD, Row, Rules
from calibwatch.engine.labels import corrections, speed
from calibwatch.engine.tables import Table
from calibwatch.intake.batch import HAS_ID, NEVER_LABELLED, NO_OUTCOME

MOST_HALVINGS = 31  # a hash has 32 bits for this


@compiled
def choose(
    states: Table[State], progress: Table[Progress], rows: Table[Row], rules: Table[Rules], most: int
) -> Bools:
    """Which rows stay, at most ``most`` of them. The others are counted as sampled out, and not moved."""
    state, span, before = states[0], states[0].span, states[0].sampling.halvings
    sampling.update_rate(state.sampling, state.clock, rules[0])
    kept, count = np.zeros(span.tail, np.bool_), most + 1
    while count > most:
        state.sampling.halvings, count = state.sampling.halvings + 1, 0
        speed.fade(state.speed)  # or the quick labels, seen at the old rate, would outweigh the slow ones
        corrections.fade(state.corrections)
        ceiling = sampling.ceiling(state.sampling) * (state.sampling.halvings <= MOST_HALVINGS)
        for place in range(span.head, span.tail):
            row = rows[place]
            if row.flags & HAS_ID:
                draw = sampling.draw_of(row.key_high)
            else:
                draw = sampling.draw_of(sampling.scrambled(~(state.counts.received + place))) * 0.5**before
            kept[place] = draw < ceiling and not row.flags & GONE
            count += kept[place]
    state.sampling.halvings = min(state.sampling.halvings, MOST_HALVINGS)
    state.sampling.changed_at = uptime(state.clock)
    for change in range(sampling.CHANGES_KEPT):
        state.sampling.rates[change] = min(state.sampling.rates[change], sampling.ceiling(state.sampling))
    level = sampling.level_of(state.sampling, sampling.ceiling(state.sampling))
    more = (state.sampling.halvings - before) * sampling.LEVELS_A_DOUBLING
    for place in range(span.head, span.tail):
        row = rows[place]
        if not kept[place]:
            _count_out(state, progress, row, place)
        elif row.outcome == NO_OUTCOME or row.marks & WITHHELD:
            row.level = max(row.level, level) if row.flags & HAS_ID else row.level + more
    return kept


@compiled_step
def _count_out(state: State, progress: Table[Progress], row: Row, place: int) -> None:
    if row.flags & (GONE | NEVER_LABELLED):
        return
    if row.model_version == NO_MODEL_VERSION or row.outcome == NO_OUTCOME:
        state.counts.pending -= 1
        state.counts.sampled_out += 1
    if row.model_version != NO_MODEL_VERSION:
        own = progress[row.model_version]
        own.pairing.waiting -= row.outcome == NO_OUTCOME
        own.cursor.unsettled -= own.cursor.unsettled > 0 and place >= own.cursor.row
        own.windows.withheld -= row.marks & WITHHELD > 0
