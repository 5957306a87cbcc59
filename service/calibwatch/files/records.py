"""JSON Lines and Parquet as blocks of cells."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any, TextIO

import msgspec
import polars as pl

from calibwatch.files.blocks import BLOCK_CHARACTERS, Block, Reject
from calibwatch.files.layout import SEGMENT, find_layout
from calibwatch.files.options import ReadOptions

_PARQUET_BLOCK_CELLS = 1 << 21
_NO_PROBLEM = pl.lit(None, pl.String).alias("problem")
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def json_blocks(head: list[str], text: TextIO, options: ReadOptions, reject: Reject) -> Iterator[Block]:
    """Lines need not share their keys, so what the options name is known to be absent only at the end."""
    lines_read = 0
    keys: dict[str, None] = {}
    while lines := head + text.readlines(BLOCK_CHARACTERS // 2):
        numbers, objects = _objects(lines, lines_read + 1, reject)
        head, lines_read = [], lines_read + len(lines)
        if not objects:
            continue
        keys |= dict.fromkeys(chain.from_iterable(objects))
        layout = find_layout(list(keys), options)
        layout.check_names()
        columns = {str(at): _as_text(objects, layout.header[at]) for at in layout.positions}
        cells = pl.DataFrame({"line": pl.Series(numbers, dtype=pl.Int64)} | columns)
        if not layout.holds_events:
            layout.check()
        yield Block(layout, cells.with_columns(_NO_PROBLEM))
    if keys:
        find_layout(list(keys), options).check()


def _objects(lines: list[str], first: int, reject: Reject) -> tuple[list[int], list[dict[str, Any]]]:
    numbers, objects = [], []
    for number, line in enumerate(lines, first):
        try:
            event = _decode_object(line)
        except (msgspec.DecodeError, RecursionError) as error:
            if line.strip():
                reject(number, f"not a JSON object ({error})")
            continue
        segments = event.pop("segments", None)
        if isinstance(segments, dict):
            event.update((SEGMENT + name, value) for name, value in segments.items())
        elif segments is not None:
            reject(number, 'segments must be an object such as {"country": "KR"}')
            continue
        numbers.append(number)
        objects.append(event)
    return numbers, objects


def _as_text(objects: list[dict[str, Any]], key: str) -> pl.Series:
    """A key may hold a number on one line and text on the next; as text, both take the way of CSV cells."""
    encode = msgspec.json.encode
    values = [event.get(key) for event in objects]
    if set(map(type, values)) <= {str, NoneType}:
        return pl.Series(values, dtype=pl.String)
    if set(map(type, values)) <= {int, float, bool, NoneType}:
        return pl.Series(encode(values)[1:-1].decode().split(",")).replace("null", None)
    texts = [value if value is None or type(value) is str else encode(value).decode() for value in values]
    return pl.Series(texts, dtype=pl.String)


def parquet_blocks(source: Path | bytes, options: ReadOptions) -> Iterator[tuple[Block, float]]:
    """Each block, with the share of the file read so far. Its "line" is the number of the row."""
    table = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    if isinstance(table.collect_schema().get("segments"), pl.Struct):
        table = table.unnest("segments", separator=".")
    layout = find_layout(table.collect_schema().names(), options)
    layout.check()
    table = table.select(pl.nth(at).alias(str(at)) for at in layout.positions)
    total, rows_read = table.select(pl.len()).collect().item(), 0
    for cells in table.collect_batches(chunk_size=_PARQUET_BLOCK_CELLS // len(layout.positions)):
        cells = cells.with_columns(_NO_PROBLEM, line=pl.int_range(pl.len()) + rows_read + 1)
        rows_read += cells.height
        yield Block(layout, cells), rows_read / max(total, 1)
