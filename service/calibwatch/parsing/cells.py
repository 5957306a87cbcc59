"""Cells as people write them: each function takes a column, and gives null where it cannot read one."""

from collections.abc import Callable, Sequence

import polars as pl

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", r"\n", "-"]
_NO_ID = ["NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", r"\N"]
_UUID_IN_HEX = r"^(.{8})(.{4})(.{4})([89ab].{3})(.{12})$"
_TRUTH = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}


def mend(quick: pl.Series, cells: pl.Series, careful: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Fill in what a quick reading missed, so that only unusual cells pay for a careful one."""
    if quick.null_count() == cells.null_count():
        return quick
    missed = (quick.is_null() & cells.is_not_null()).arg_true()
    return quick.clone().scatter(missed, careful(cells.gather(missed)))


def text(cells: pl.Series) -> pl.Series:
    """Names. "NA" stays, being also a country; 7.0 from a column of floats is 7."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    stripped = cells.cast(pl.String).str.strip_chars()
    return stripped.set(stripped == "", None)


def identifier(cells: pl.Series) -> pl.Series:
    """7.0 is 7, since pandas writes a column that has gaps so. Parquet keeps a UUID as 16 bytes."""
    if cells.dtype == pl.Binary:
        digits = cells.bin.encode("hex")
        spelled = digits.str.replace(_UUID_IN_HEX, "$1-$2-$3-$4-$5").cast(pl.Binary)
        cells = spelled.zip_with(digits.str.contains(_UUID_IN_HEX), cells)
    if cells.dtype.is_decimal():
        cells = cells.cast(pl.String).str.replace(r"\.0+$", "")
    ids = _without_point_zero(text(cells))
    return ids.set(ids.is_in(_NO_ID), None)


def _without_point_zero(texts: pl.Series) -> pl.Series:
    return texts.str.replace(r"^(-?\d+)\.0$", "$1") if texts.str.ends_with(".0").any() else texts


def name(cells: pl.Series) -> pl.Series:
    """Text that groups rows, where an accent typed two ways must not make two groups."""
    return text(cells).str.normalize("NFC")


def _plain(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()


def unreadable(cells: pl.Series, values: pl.Series) -> pl.Series:
    """True where a cell gave no value, yet is neither empty nor one of the ways to write "missing"."""
    failed = values.is_null() & cells.is_not_null()
    if not failed.any():
        return failed
    at = failed.arg_true()
    return failed.scatter(at, ~_plain(cells.gather(at)).is_in(_MISSING))


def number(cells: pl.Series) -> pl.Series:
    """Also 0,83 and 83%. A comma is a decimal mark: no score or logit is in the thousands."""

    def careful(odd: pl.Series) -> pl.Series:
        digits = _plain(odd).str.replace_many([",", "\u2212"], [".", "-"])
        return digits.str.replace(r"\s*%$", "e-2").cast(pl.Float64, strict=False)

    if cells.dtype == pl.Float32:
        return cells.to_frame().select(_widened(pl.first())).to_series()
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64)
    cells = cells.cast(pl.String)
    values = cells.cast(pl.Float64, strict=False)
    values = mend(
        values, cells, lambda odd: odd.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    )
    return mend(values, cells, careful)


def _widened(narrow: pl.Expr) -> pl.Expr:
    """0.7 in 32 bits is 0.69999999, which would fall in another bin than it does when saved as text."""
    wide = narrow.cast(pl.Float64)
    return pl.when(wide.round(4).cast(pl.Float32) == narrow).then(wide.round(4)).otherwise(wide)


def percentage(cells: pl.Series) -> pl.Series:
    """From 0 to 100, with or without the sign. NumPy divides exactly, so 30 lands on the bin edge 0.3."""
    values = number(cells.str.strip_chars_end("% ") if cells.dtype == pl.String else cells)
    return pl.Series(values.to_numpy() / 100).set(values.is_null(), None)


def amount(cells: pl.Series, decimal_mark: str | None) -> pl.Series:
    """A number that may group its thousands. 1,234 is read only where the decimal mark is known."""
    if cells.dtype != pl.String:
        return number(cells)
    grouping = "." if decimal_mark == "," else ","
    cell = pl.first().str.strip_chars()
    grouped = cell.str.contains(rf"^[1-9]\d{{0,2}}([{grouping}\s']\d{{3}})+([^\d{grouping}]\d+)?$")
    joined = cell.str.replace_all(rf"[{grouping}\s']", "") if decimal_mark else pl.lit(None)
    return number(cells.to_frame().select(pl.when(grouped).then(joined).otherwise(cell)).to_series())


def money(cells: pl.Series, decimal_mark: str | None) -> pl.Series:
    """An amount, perhaps with a currency's sign."""
    if cells.dtype != pl.String:
        return number(cells)
    return amount(cells.str.replace(r"\p{Currency_Symbol}", ""), decimal_mark)


def whole_number(cells: pl.Series) -> pl.Series:
    """0 or more; true and false are 1 and 0."""

    def careful(odd: pl.Series) -> pl.Series:
        values = number(odd)
        whole = values.set(values % 1 != 0, None).cast(pl.Int32, strict=False)
        return whole.fill_null(_plain(odd).replace_strict(_TRUTH, default=None, return_dtype=pl.Int32))

    cells = cells.cast(pl.String)
    values = mend(cells.cast(pl.Int32, strict=False), cells, careful)
    return values.set(values < 0, None)


def class_index(cells: pl.Series, classes: Sequence[str]) -> pl.Series:
    """A declared label, in any case. An index will do too, unless a label could be taken for another one."""
    if not classes:
        return whole_number(cells)
    labels = pl.Series(classes)
    indexes = pl.Series(range(len(classes)), dtype=pl.Int32)
    values = text(cells).replace_strict(labels, indexes, default=None)
    if _label(labels).is_unique().all():
        values = mend(
            values, cells, lambda odd: _label(odd).replace_strict(_label(labels), indexes, default=None)
        )
    as_indexes = whole_number(labels)
    if (as_indexes.eq_missing(indexes) | (as_indexes.is_null() & number(labels).is_null())).all():
        values = mend(values, cells, whole_number)
    return values.set(values >= len(classes), None)


def label(cells: pl.Series) -> pl.Series:
    """For comparing labels that no list declares."""
    labels = _label(cells)
    return labels.set(labels.is_in(["", "na", "nan", "null"]), None)


def _label(cells: pl.Series) -> pl.Series:
    return _without_point_zero(_plain(cells))


def holds_lists(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_nested()
    bracketed = cells.str.starts_with("[")
    return bracketed.any() and bracketed.all()


def number_lists(cells: pl.Series) -> pl.Series:
    """``[0.7, 0.2, 0.1]``, as a list or as text."""
    if not cells.dtype.is_nested():
        inner = cells.cast(pl.String).str.extract(r"(?s)^\s*\[(.*)\]\s*$")
        cells = inner.str.extract_all(r"[^,\s]+")
    elif getattr(cells.dtype, "inner", None) == pl.Float32:
        return cells.cast(pl.List(pl.Float32)).list.eval(_widened(pl.element()))
    return cells.cast(pl.List(pl.Float64), strict=False)
