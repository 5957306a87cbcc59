"""A sheet of a workbook as CSV text, so that it is read like the same sheet saved as CSV."""

import csv
import io

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from calibwatch.errors import CalibwatchError
from calibwatch.files.layout import find_layout
from calibwatch.files.options import ReadOptions
from calibwatch.files.tables import MAX_TITLE_LINES

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def sheet_text(data: bytes, options: ReadOptions) -> io.StringIO:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False)
            for name in book.sheet_names
            if options.sheet in (None, name)
        }
    except CalamineError as error:
        raise CalibwatchError(
            f"it is no workbook that can be read ({error}); unpack it, if it is a zip"
        ) from None
    filled = [each for each in sheets.values() if each.height]
    if len(filled) > 1:
        filled = [each for each in filled if _holds_events(each, options)]
    if len(filled) != 1:
        names = ", ".join(map(repr, book.sheet_names[:20]))
        raise CalibwatchError(f"choose a sheet that has the events with --sheet: {names}")
    text = io.StringIO()
    rows = filled[0].to_python(skip_empty_area=False)
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    text.seek(0)
    return text


def _holds_events(sheet: CalamineSheet, options: ReadOptions) -> bool:
    head = sheet.to_python(nrows=MAX_TITLE_LINES)
    return any(find_layout(list(map(_cell, row)), options).holds_events for row in head)


def _cell(value: object) -> str:
    """On one line, so that a line's number is its row's. A number of over 15 digits keeps its exponent."""
    return f"{value:.15g}" if isinstance(value, float) else " ".join(str(value).splitlines())
