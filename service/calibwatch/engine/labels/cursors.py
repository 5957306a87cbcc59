"""How far one model version's rows have been passed on."""

from calib_core.arrays import dtype_of

BY_NOTHING, BY_MISSING_LABEL, BY_MATURITY, BY_ONE_CLASS = range(4)


class Cursor:
    """Written by `settle`. Rows before ``row`` have settled."""

    row: int
    unsettled: int
    skip_before: int  # up to this row, missing labels are too few to matter
    overtaken_before: int  # up to this row, predictions are from before an operator chose the map
    scan_credit: int
    labels_held: int
    blocked_by: int


class WindowCursor:
    """Written by `withhold`. While windows wait, they have only the pairs before ``row``."""

    row: int
    withheld: int


CURSOR, WINDOW_CURSOR = dtype_of(Cursor), dtype_of(WindowCursor)
