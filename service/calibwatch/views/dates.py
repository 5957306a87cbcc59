"""Which days a report by prediction date covers, which is not always those that were asked for."""

import math
import re

import msgspec

from calibwatch.engine.windows.buckets import Bucket
from calibwatch.engine.windows.days import DAY, Days
from calibwatch.errors import CalibwatchError, NotFoundError
from calibwatch.intake.times import epoch_seconds
from calibwatch.views.plain import View, rfc3339, with_dates

_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_214_400  # the years 1 to 9999


class Dates(msgspec.Struct, frozen=True):
    """Midnights in epoch seconds: from ``start`` up to but not including ``end``. None is no limit."""

    start: int | None
    end: int | None

    @staticmethod
    def of(start: str | None, end: str | None) -> "Dates":
        """The whole days that hold all the time between two instants, written as in events."""
        dates = Dates(
            None if start is None else math.floor(_instant("from", start) / DAY) * DAY,
            None if end is None else math.ceil(_instant("to", end) / DAY) * DAY,
        )
        if start and end and _instant("to", end) <= _instant("from", start):
            raise CalibwatchError("to must be later than from; for one day, give the next day's date as to")
        return dates


def _instant(name: str, text: str) -> float:
    is_day = re.fullmatch(r"\d{4}-\d\d-\d\d", text)  # with a time, it is read without loading polars
    (seconds,) = epoch_seconds([f"{text}T00:00:00Z" if is_day else text], None).tolist()
    may_be_a_date = text.isdigit() and len(text) in (4, 6, 8)  # 20261001 is meant as no time in 1970
    if may_be_a_date or not _FIRST_SECOND <= seconds <= _LAST_SECOND:
        raise CalibwatchError(
            f"{name} {text!r:.60} is not a time; write it as 2026-10-01 or 2026-10-01T00:00:00Z"
        )
    return float(seconds)


def select_days(days: Days, dates: Dates, *, by_segment: bool) -> tuple[list[Bucket], View]:
    """The buckets, and their bounds with a note on why those differ from the dates, if they do."""
    start, end = (
        -math.inf if dates.start is None else dates.start,
        math.inf if dates.end is None else dates.end,
    )
    notes = []
    if days.dated_from > max(start, _FIRST_SECOND):
        notes.append(
            f"Predictions made before {rfc3339(days.dated_from)} are not kept by date, since release 0.1.0 "
            "counted some of them. The window 'all' includes them."
        )
        if end <= days.dated_from:
            raise NotFoundError(notes[0])
        start = days.dated_from
    kept = days.by_segment() if by_segment else days.overall()
    buckets = [bucket for bucket in kept if bucket.end > start and bucket.start < end]
    if buckets and (buckets[0].start < start or buckets[-1].end > end):
        notes.append(
            "More days are included than were asked for, since these are kept only pooled with them."
        )
        start, end = min(start, buckets[0].start), max(end, buckets[-1].end)
    bounds = {
        "from": start if math.isfinite(start) else buckets[0].start if buckets else None,
        "to": end if math.isfinite(end) else buckets[-1].end if buckets else None,
    }
    return buckets, {"name": "days", **with_dates(bounds), "note": " ".join(notes) or None}
