"""JSON and Parquet as blocks of cells."""

import gc
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any, TextIO

import msgspec
import polars as pl
from pydantic_core import from_json

from calibwatch.errors import CalibwatchError
from calibwatch.files.blocks import BLOCK_CHARACTERS, Block, Reject
from calibwatch.files.layout import SEGMENT, find_layout
from calibwatch.files.options import ReadOptions
from calibwatch.parsing.paths import pluck

_PARQUET_BLOCK_CELLS = 1 << 21
_OBJECTS_AT_ONCE = 100_000
_NO_PROBLEM = pl.lit(None, pl.String).alias("problem")
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def json_blocks(head: list[str], text: TextIO, options: ReadOptions, reject: Reject) -> Iterator[Block]:
    runs = iter(lambda: text.readlines(BLOCK_CHARACTERS // 2), [])
    return _blocks(chain([head + next(runs, [])], runs), _from_line, options, reject)


def array_blocks(document: str, options: ReadOptions, reject: Reject) -> Iterator[Block]:
    """An array of objects, or one object. Its "line" is the number of the object."""
    try:
        items = from_json(document)
    except ValueError as error:
        raise CalibwatchError(f"it is not valid JSON: {error}") from None
    items = items if isinstance(items, list) else [items]
    runs = (items[start : start + _OBJECTS_AT_ONCE] for start in range(0, len(items), _OBJECTS_AT_ONCE))
    return _blocks(runs, lambda item: item, options, reject)


def _from_line(line: str) -> Any:
    try:
        return _decode_object(line)
    except (msgspec.DecodeError, RecursionError):
        return from_json(line) if line.strip() else {}  # this one also reads the NaN that Python writes


def _blocks(
    runs: Iterable[list[Any]], decode: Callable[[Any], Any], options: ReadOptions, reject: Reject
) -> Iterator[Block]:
    """Objects need not share their keys, so what the options name is known to be absent only at the end."""
    items_read = 0
    keys: dict[str, None] = {}
    for run in runs:
        gc.disable()  # JSON has no cycles, and looking for them doubles the time of nested objects
        try:
            numbers, objects = _objects(enumerate(run, items_read + 1), decode, reject)
        finally:
            gc.enable()
        items_read += len(run)
        if not objects:
            continue
        keys |= dict.fromkeys(chain.from_iterable(objects))
        layout = find_layout(list(keys), options)
        layout.check_names()
        columns = {
            each.key: _as_text(pluck(objects, (layout.header[each.position], *each.steps)))
            for each in layout.columns
        }
        cells = pl.DataFrame({"line": pl.Series(numbers, dtype=pl.Int64)} | columns)
        if not layout.holds_events:
            layout.check()
        yield Block(layout, cells.with_columns(_NO_PROBLEM))
    if keys:
        find_layout(list(keys), options).check()


def _objects(
    items: Iterable[tuple[int, Any]], decode: Callable[[Any], Any], reject: Reject
) -> tuple[list[int], list[dict[str, Any]]]:
    numbers, objects = [], []
    for number, item in items:
        try:
            event = decode(item)
        except ValueError as error:
            reject(number, f"not a JSON object ({error})")
            continue
        if type(event) is not dict:
            reject(number, "not a JSON object")
            continue
        segments = event.pop("segments", None)
        if isinstance(segments, dict):
            event.update((SEGMENT + name, value) for name, value in segments.items())
        elif segments is not None:
            reject(number, 'segments must be an object such as {"country": "KR"}')
            continue
        if event:
            numbers.append(number)
            objects.append(event)
    return numbers, objects


def _as_text(values: list[Any]) -> pl.Series:
    """A key may hold a number on one line and text on the next; as text, both take the way of CSV cells."""
    encode = msgspec.json.encode
    if set(map(type, values)) <= {str, NoneType}:
        return pl.Series(values, dtype=pl.String)
    if set(map(type, values)) <= {int, float, bool, NoneType}:
        return pl.Series(encode(values)[1:-1].decode().split(",")).replace("null", None)
    texts = [value if value is None or type(value) is str else encode(value).decode() for value in values]
    return pl.Series(texts, dtype=pl.String)


def parquet_blocks(source: Path | bytes | list[Path], options: ReadOptions) -> Iterator[tuple[Block, float]]:
    """Each block, with the share of the file read so far. Its "line" is the number of the row."""
    table = (
        _scan_parts(source)
        if isinstance(source, list)
        else pl.scan_parquet(source, glob=False, hive_partitioning=False)
    )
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


def _scan_parts(files: list[Path]) -> pl.LazyFrame:
    """A table gains and loses columns over time, so it has those of any part."""
    schema = {name: kind for file in files for name, kind in pl.read_parquet_schema(file).items()}
    return pl.scan_parquet(files, glob=False, hive_partitioning=True, schema=schema, missing_columns="insert")
