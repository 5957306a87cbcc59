"""Timestamps as they are written, to epoch seconds."""

from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from calib_core.arrays import Floats
from calibwatch.intake.batch import floats_of
from calibwatch.parsing.epoch import MAX_EPOCH_SECONDS, in_seconds

# 202403251200 is no time in 1976.
_EARLIEST_IN_FINER_UNITS = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
_EPOCH = datetime.fromtimestamp(0, UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_USUAL = list[float | datetime | None]
ABSENT = (None, "", "null")


def unreadable_reason(field: str, value: object) -> str:
    return (
        f"{field} {value!r:.60} is not a time, or could be read two ways; write it as 2024-03-25T12:00:00Z, "
        "or set day_first for the feed"
    )


def epoch_seconds(column: list[Any], day_first: bool | None) -> Floats:
    """NaN where a value is absent or unreadable. Each value is read alone, whatever shares its batch."""
    try:
        times = floats_of(column)
    except ValueError:
        times = _from_text(column, day_first)
    if (finer := times >= MAX_EPOCH_SECONDS).any():
        times = in_seconds(times)
        times[finer & (times < _EARLIEST_IN_FINER_UNITS)] = np.nan
    return times


def _from_text(column: list[Any], day_first: bool | None) -> Floats:
    try:
        values = msgspec.convert(column, _USUAL, strict=False)
    except ValueError:
        from calibwatch.parsing.times import each_alone  # most services never need to load polars

        read = iter(each_alone([each for each in column if type(each) is str], day_first))
        return np.array([next(read) if type(each) is str else each for each in column], np.float64)
    return np.array([_seconds(each) if type(each) is datetime else each for each in values], np.float64)


def _seconds(time: datetime) -> float:
    return (time - (_EPOCH if time.tzinfo else _NAIVE_EPOCH)).total_seconds()
