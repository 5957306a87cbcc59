"""Dates and times as epoch seconds. No zone means UTC."""

import polars as pl

from calibwatch.errors import CalibwatchError
from calibwatch.files.cells import mend, number

_MAX_EPOCH_SECONDS = 1e11
_YEAR_LAST = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](\d{4}|\d{2})\b,?(.*)$"
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f %#z", " %H:%M %#z")
_DAYS = ("%Y-%m-%d", "%d %B %Y", "%B %d, %Y", "%d-%B-%Y")


class TimeReader:
    """Keeps the order of day and month, once an option or a date such as 25/03/2024 has settled it."""

    def __init__(self, day_first: bool | None) -> None:
        self.day_first = day_first

    def seconds(self, cells: pl.Series) -> pl.Series:
        if cells.dtype in (pl.Datetime, pl.Date):
            return _epoch(cells)
        if cells.dtype.is_numeric():
            return _from_number(cells)
        cells = cells.cast(pl.String)
        usual = mend(
            _from_number(cells.cast(pl.Float64, strict=False)), cells, lambda rest: _parse(rest, "%+")
        )
        return mend(usual, cells, self._careful)

    def _careful(self, cells: pl.Series) -> pl.Series:
        """Each different cell is read once: files with plain dates repeat them."""
        different = cells.unique(maintain_order=True)
        texts = self._year_first(different.str.normalize("NFKC").str.strip_chars())
        texts = texts.str.replace(r"^(\d{4})[/.](\d{1,2})[/.]", "$1-$2-").str.replace(
            r"(\d)[Tt](\d)", "$1 $2"
        )
        texts = texts.str.replace(r"\s*(Z|z|UTC|GMT)$", "")
        values = _from_number(number(texts))
        for pattern in (day + clock for day in _DAYS for clock in _CLOCKS):
            values = mend(values, texts, lambda rest, pattern=pattern: _parse(rest, pattern))  # type: ignore[misc]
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


def _settle_order(dates: pl.DataFrame) -> bool | None:
    if dates.is_empty():
        return None
    day_first, month_first = ((dates[group].cast(pl.Int32, strict=False) > 12).any() for group in "13")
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
    return seconds.set(seconds < -_MAX_EPOCH_SECONDS / 10, None)


def _epoch(times: pl.Series) -> pl.Series:
    microseconds = times.dt.epoch("us")
    return microseconds // 1_000_000 + microseconds % 1_000_000 / 1e6


def _from_number(cells: pl.Series) -> pl.Series:
    """Seconds, or milli-, micro- or nanoseconds, told apart by size; a column all like 20240304 is dates."""
    values = cells.cast(pl.Float64)
    if values.null_count() == len(values):
        return values
    if values.is_between(19000101, 21001231).all():
        days = _parse(values.cast(pl.String), "%Y%m%d.0")
        if days.null_count() == values.null_count():
            return days
    array = values.to_numpy()
    scale = 1000.0 ** sum(abs(array) >= _MAX_EPOCH_SECONDS * step for step in (1, 1e3, 1e6))
    seconds = pl.Series(array / scale)
    return seconds.set(~(seconds.abs() < _MAX_EPOCH_SECONDS), None)
