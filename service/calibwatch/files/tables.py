"""CSV and TSV as blocks of text cells, each row with the number of its line."""

import csv
import io
import re
from collections.abc import Iterator
from typing import TextIO

import polars as pl
from clevercsv import Detector

from calibwatch.errors import CalibwatchError
from calibwatch.files.blocks import BLOCK_CHARACTERS, Block, Reject
from calibwatch.files.layout import PREDICTIONS, Layout, find_layout
from calibwatch.files.options import ReadOptions

MAX_TITLE_LINES = 50
_SAMPLE_LINES = 12
HEAD_LINES = MAX_TITLE_LINES + _SAMPLE_LINES
_SAMPLE_CHARACTERS = 8000
_MAX_LINES_IN_A_CELL = 1000
_DECIMAL = re.compile(r"-?\d*\.\d+(e-?\d+)?")
_NUMBER = re.compile(r"\s*[-\d.,e]+\s*%?\s*")


def table_blocks(head: list[str], text: TextIO, options: ReadOptions, reject: Reject) -> Iterator[Block]:
    """``head`` is the lines already taken from ``text``."""
    layout, delimiter, lines_read = _find_header(head, options)
    layout.check()
    block = "".join(head[lines_read:])
    while block := block + text.read(BLOCK_CHARACTERS) + text.readline():
        block += _rest_of_quoted_cell(block, text)
        lines = block.count("\n") + (not block.endswith("\n"))
        cells = _split_by_line(block, layout, delimiter)
        if cells is None or cells.height != lines:
            cells = _split_by_record(block, layout, delimiter, lines_read, reject)
        else:
            cells = cells.with_columns(line=pl.int_range(pl.len()) + lines_read + 1)
        overflow = pl.col(str(len(layout.header))).str.strip_chars() != ""
        problem = f"more cells than the header's {len(layout.header)}; quote cells that hold {delimiter!r}"
        yield Block(layout, cells.with_columns(problem=pl.when(overflow).then(pl.lit(problem))))
        lines_read += lines
        block = ""


def _find_header(head: list[str], options: ReadOptions) -> tuple[Layout, str, int]:
    """The header is the first row to name two fields, or else the likeliest; titles come before it."""
    candidates = []
    for start, line in enumerate(head[:MAX_TITLE_LINES]):
        if not line.strip():
            continue
        sample = "".join(head[start : start + _SAMPLE_LINES]).replace("\0", "")[:_SAMPLE_CHARACTERS]
        delimiters = [each for each in ",;\t|" if each in line] or [" " if '" "' in line else ","]
        dialect = Detector().detect(sample, delimiters=delimiters)
        delimiter = (dialect and dialect.delimiter) or ","
        rows = csv.reader(head[start:], delimiter=delimiter, skipinitialspace=True)
        header, end = next(rows), start + rows.line_num
        below = csv.reader(head[end:], delimiter=delimiter, skipinitialspace=True)
        layout = find_layout(
            [""] * _has_row_names(header, list(filter(any, below)), delimiter) + header, options
        )
        candidates.append((layout, delimiter, end))
        if layout.holds_events and len(layout.columns) - len(layout.suspects) > 1:
            return candidates[-1]
    if not candidates:
        raise CalibwatchError(f"found no header in the first {MAX_TITLE_LINES} lines")
    return max(candidates, key=lambda each: (len(each[0].fields), min(2, len(each[0].header))))


def _has_row_names(header: list[str], rows: list[list[str]], delimiter: str) -> bool:
    """R starts each row with a name that has no header cell. An unquoted decimal comma adds a cell too."""
    if len(rows) < 2 or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    return (
        len(set(names)) == len(names)
        and not any(map(_DECIMAL.fullmatch, names))
        and any(row[-1].strip() for row in rows)
        and (delimiter != "," or any(_DECIMAL.fullmatch(cell) for row in rows for cell in row))
    )


def _swallows_rows(lines: list[str], layout: Layout, delimiter: str) -> bool:
    """Whether a cell that seems to span these lines is rather the rows between two stray quotes."""
    rows = [line.replace('"', "").split(delimiter) for line in lines if line.strip()]
    scores = [each.position for kind in PREDICTIONS for each in layout.fields.get(kind, ())]
    width = len(layout.header)
    whole = [
        row
        for row in rows
        if len(row) >= width and (len(row) > width or not scores or _NUMBER.fullmatch(row[scores[0]]))
    ]
    exact = sum(len(row) == width for row in whole)
    return exact > 1 and len(whole) > 0.75 * len(rows)


def _rest_of_quoted_cell(block: str, text: TextIO) -> str:
    lines: list[str] = []
    quotes = block.count('"') if '"' in block else 0
    while quotes % 2 and len(lines) < _MAX_LINES_IN_A_CELL and (line := text.readline()):
        lines.append(line)
        quotes += line.count('"')
    return "".join(lines)


def _split_by_line(block: str, layout: Layout, delimiter: str) -> pl.DataFrame | None:
    """The quick way, for a block in which each line is one well-formed row."""
    if '"' in block and f'{delimiter} "' in block:
        return None
    width = len(layout.header)
    header = delimiter.join(map(str, range(width + 1)))
    try:
        return pl.read_csv(
            f"{header}\n{block}".encode(),
            columns=[*layout.positions, width],
            separator=delimiter,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.ComputeError:
        return None


def _split_by_record(
    block: str, layout: Layout, delimiter: str, lines_before: int, reject: Reject
) -> pl.DataFrame:
    """For cells that span lines, and stray quotes: a quote left open costs its own line and no other."""
    lines = io.StringIO(block).readlines()
    positions = [*layout.positions, len(layout.header)]
    rows = []
    start = 0
    while start < len(lines):
        first = start
        rest = map(lines.__getitem__, range(first, len(lines)))
        records = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for record in records:
                end = first + records.line_num
                if end > start + 1 and _swallows_rows(lines[start:end], layout, delimiter):
                    raise csv.Error(f"the next is on line {lines_before + end}")
                cells = (record[at] if at < len(record) else None for at in positions)
                rows.append((lines_before + start + 1, *cells))
                start = end
        except csv.Error as error:
            reject(lines_before + start + 1, f"the quotes do not match ({error})")
            start += 1
    return pl.DataFrame(
        rows, {"line": pl.Int64} | dict.fromkeys(map(str, positions), pl.String), orient="row"
    )
