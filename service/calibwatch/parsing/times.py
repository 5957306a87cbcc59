"""Dates and times as epoch seconds. No zone means UTC."""

from collections.abc import Callable
from functools import partial

import polars as pl

from calibwatch.errors import CalibwatchError
from calibwatch.parsing.cells import mend, number
from calibwatch.parsing.epoch import MAX_EPOCH_SECONDS, in_seconds

_SPREADSHEET_DAYS = (32874, 54789)  # 1990 to 2049
_SPREADSHEET_EPOCH_DAY = 25569
_YEAR_LAST = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](\d{4}|\d{2})\b,?(.*)$"
_ZONE_AFTER_OFFSET = r"([+-]\d\d:?\d\d)(\[[\w/+-]+\]| [A-Z]{3,5})$"
_WEEKDAY_OR_UTC = r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? |\s*(Z|z|UTC|GMT)(\[[\w/]+\])?$"
_USUAL = (
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S",
    "%+",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f UTC",
)
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f %#z", " %H:%M %#z")
_DAYS = ("%Y-%m-%d", "%d %B %Y", "%B %d, %Y", "%d-%B-%Y", "%d-%B-%y")
_PACKED = {"%Y%m%d": 1, "%Y%m%d%H%M": 10**4, "%Y%m%d%H%M%S": 10**6}


class TimeReader:
    """Keeps what the start of a file has settled: the order of day and month, and what a number counts."""

    def __init__(self, day_first: bool | None) -> None:
        self.day_first = day_first
        self.read_numbers: Callable[[pl.Series], pl.Series] | None = None

    def seconds(self, cells: pl.Series) -> pl.Series:
        if cells.dtype in (pl.Datetime, pl.Date):
            return _epoch(cells)
        if cells.dtype.is_numeric():
            return self._from_number(cells)
        cells = cells.cast(pl.String)
        first = cells.drop_nulls().head(1)
        pattern = next((each for each in _USUAL if _parse(first, each).is_not_null().any()), None)
        quick = _parse(cells, pattern) if pattern else self._from_number(cells.cast(pl.Float64, strict=False))
        return mend(quick, cells, self._careful)

    def _from_number(self, cells: pl.Series) -> pl.Series:
        values = cells.cast(pl.Float64)
        if values.null_count() == len(values):
            return values
        self.read_numbers = self.read_numbers or _reader_of_numbers(values.drop_nulls())
        seconds = self.read_numbers(values)
        return seconds.set(~(seconds.abs() < MAX_EPOCH_SECONDS), None)

    def _careful(self, cells: pl.Series) -> pl.Series:
        """Each different cell is read once: files with plain dates repeat them."""
        different = cells.unique(maintain_order=True)
        texts = self._year_first(different.str.normalize("NFKC").str.strip_chars())
        texts = texts.str.replace(r"^(\d{4})[/.](\d{1,2})[/.]", "$1-$2-").str.replace(
            r"(\d)[Tt](\d)", "$1 $2"
        )
        texts = texts.str.replace(_ZONE_AFTER_OFFSET, "$1").str.replace_all(_WEEKDAY_OR_UTC, "")
        values = self._from_number(number(texts))
        for pattern in (day + clock for day in _DAYS for clock in _CLOCKS):
            values = mend(values, texts, partial(_parse, pattern=pattern))
        return cells.replace_strict(different, values)

    def _year_first(self, texts: pl.Series) -> pl.Series:
        parts = texts.str.extract_groups(_YEAR_LAST).struct.unnest().with_columns(text=texts)
        first, mark, second, year, clock = (pl.col(str(group)) for group in range(1, 6))
        if self.day_first is None:
            self.day_first = _settle_order(parts.filter(first != second))
        day, month = (first, second) if self.day_first else (second, first)
        century = pl.when(year.str.len_chars() == 4).then(pl.lit("")).when(year < "69").then(20).otherwise(19)
        reordered = pl.format("{}{}-{}-{}{}", century, year, month, day, clock)
        return parts.select(pl.when(mark.is_null()).then("text").otherwise(reordered)).to_series()


def each_alone(texts: list[str], day_first: bool | None) -> list[float | None]:
    """For streams, where no text may settle how another is read. None for an unreadable or ambiguous one."""

    def read(day_first: bool) -> pl.Series:
        reader = TimeReader(day_first)
        reader.read_numbers = _epoch_numbers
        return reader.seconds(cells)

    cells = pl.Series(texts, dtype=pl.String).str.strip_chars()
    if day_first is not None or not cells.str.contains(_YEAR_LAST).any():
        return read(bool(day_first)).to_list()
    one, other = read(True), read(False)
    ambiguous = (one != other) & ~cells.str.contains(r"^\d\d?\.") | cells.str.contains(r"^\d\d-\d\d-\d\d\b")
    return one.fill_null(other).set(ambiguous.fill_null(False), None).to_list()


def _settle_order(dates: pl.DataFrame) -> bool | None:
    if dates.is_empty():
        return None
    day_first, month_first = ((dates[group].cast(pl.Int32, strict=False) > 12).any() for group in "13")
    if day_first and not month_first and ((dates["2"] == "-") & (dates["4"].str.len_chars() == 2)).all():
        raise CalibwatchError(
            f"dates such as {dates['text'][0]!r} could begin with the day or the year; "
            "pass --day-first, or write the year with four digits"
        )
    if day_first != month_first:
        return day_first
    if not day_first and (dates["2"] == ".").all():
        return True
    cause = "mix day-first and month-first" if day_first else "could be day-first or month-first"
    raise CalibwatchError(
        f"dates such as {dates['text'][0]!r} {cause}; say which with --day-first or --month-first"
    )


def _parse(cells: pl.Series, pattern: str) -> pl.Series:
    seconds = _epoch(cells.str.to_datetime(pattern, time_unit="us", strict=False, cache=False))
    return seconds.set(seconds < -MAX_EPOCH_SECONDS / 10, None)


def _epoch(times: pl.Series) -> pl.Series:
    microseconds = times.dt.epoch("us")
    return microseconds // 1_000_000 + microseconds % 1_000_000 / 1e6


def _reader_of_numbers(values: pl.Series) -> Callable[[pl.Series], pl.Series]:
    """As epoch seconds, a column all like 45376 or all like 20240325 would lie in 1970."""
    values = values.filter(values != 0)  # a blank that was filled in says nothing of the others
    if len(values) and values.is_between(*_SPREADSHEET_DAYS).all():
        return lambda days: ((days - _SPREADSHEET_EPOCH_DAY) * 86400).round(3).set(days == 0, None)
    for pattern, scale in _PACKED.items():
        likely = values.filter(values.is_between(19000101 * scale, 21010000 * scale))
        if _packed(likely, pattern).count() > 0.9 * len(values):
            return partial(_packed, pattern=pattern)
    return _epoch_numbers


def _packed(values: pl.Series, pattern: str) -> pl.Series:
    return _parse(values.cast(pl.String), f"{pattern}.0")


def _epoch_numbers(values: pl.Series) -> pl.Series:
    return pl.Series(in_seconds(values.to_numpy()))
