"""The fixed-width records that the compiled join works on."""

from typing import Annotated

from calib_core.arrays import dtype_of


class Row:
    """One remembered id. Rows stand in the order in which they were received."""

    key_high: Annotated[int, "<u8"]
    key_low: Annotated[int, "<u4"]
    received: Annotated[int, "<u4"]  # the model's uptime in whole seconds, modulo 2**32
    time: float  # the prediction's timestamp, or the outcome's while it waits alone
    pair_lag: Annotated[int, "<i4"]  # whole seconds from `time` to where the windows have the pair
    outcome_lag: Annotated[int, "<i4"]  # whole seconds from `time` to the latest outcome's timestamp
    position: Annotated[int, "<u4"]  # the pair's place in its model version's count windows, modulo 2**32
    version: Annotated[int, "<i4"]  # the calibrator that served it
    outcome: Annotated[int, "<i2"]
    model_version: Annotated[int, "u1"]
    flags: Annotated[int, "u1"]
    marks: Annotated[int, "u1"]
    level: Annotated[int, "<i2"]  # how many it stands for in the windows: see `sampling.level_of`


NO_MODEL_VERSION = 255  # an outcome that came before its prediction
UNKNOWN_VERSION = -2
OUTCOMES_WEIGHT, CORRECTED, GONE = 32, 64, 128  # flags, beside those that the row keeps from its event

# Bits of a row's marks.
CAME_JOINED = 1
PREDICTION_DATED = 2
WITHHELD = 4  # it has a label, and is not in the windows yet
POSITION_UNKNOWN = 8  # a copy of it enters the windows, from the reorder buffer
BASE_SERVED = 16  # its version was applied without offsets
IN_BACKLOG = 32  # it came soon after later predictions, while timestamps outran the clock
TRAILS_BY_SENDER = 64  # and not because of its outcome


class Span:
    """``head`` and ``tail`` bound the remembered rows."""

    head: int
    tail: int
    index_first: int
    index_bits: int
    width: int


class Counts:
    """Every event received has exactly one of the ``FATES``."""

    received: int
    counted: int
    pending: int
    expired: int
    duplicate: int
    rejected: int
    unlabelled: int
    sampled_out: int
    corrections: int
    unknown_versions: int


FATES = ("counted", "pending", "expired", "duplicate", "rejected", "unlabelled", "sampled_out")


class Pairing:
    """What became of one model version's predictions."""

    pairs: int
    waiting: int
    lost: int
    last_labelled: int  # a row


class Rules:
    """A model's settings, with durations as ages."""

    horizon: int
    maturity: int
    max_ids: int
    sample_rate: float
    missing_means_negative: bool
    labels_are_unbiased: bool


class Call:
    """How far one call of the join has come, and how much it has written to each output."""

    event: int
    event_time: float  # the watermark as of this event
    marks: int  # those that this event's arrival has
    new_row: int  # the row that this event has made, or NOT_PLACED
    changed_version: int
    first_row: int
    spare_row: int
    counted: int
    shown: int
    settled: int
    touched: int
    must_resume: bool  # it stopped early, or a switch of the windows or a thinning is due


class Change:
    """A pair to add, with the sign 1, or to take out, with -1. A correction is one of each."""

    row: Annotated[int, "<i4"]
    event: Annotated[int, "<i4"]
    outcome: Annotated[int, "<i2"]
    sign: Annotated[int, "i1"]
    model_version: Annotated[int, "u1"]
    is_new: bool


class Release:
    """A row that has settled. ``timing`` is the watch's, or ``LEFT_OUT``."""

    row: Annotated[int, "<i4"]
    event: Annotated[int, "<i4"]
    outcome_lag: Annotated[int, "<i4"]
    outcome: Annotated[int, "<i2"]
    timing: Annotated[int, "i1"]
    model_version: Annotated[int, "u1"]
    is_prompt: bool  # a pair that came joined, and waited for nothing


LEFT_OUT = 0
NOT_PLACED = -1

ROW, SPAN, COUNTS, PAIRING = dtype_of(Row), dtype_of(Span), dtype_of(Counts), dtype_of(Pairing)
RULES, CALL, CHANGE, RELEASE = dtype_of(Rules), dtype_of(Call), dtype_of(Change), dtype_of(Release)
