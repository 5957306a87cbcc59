"""A file as the bodies of ``POST /v1/batches``."""

from collections.abc import Iterable, Iterator

import polars as pl

from calibwatch.files.layout import SEGMENT

_BATCH_ROWS = 20_000
_BATCH_BYTES = 2_000_000
_SHARED_FIELDS = ("model", "model_version")


def in_time_order(chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One table, oldest first: from a file that runs newest first, the service would learn backwards."""
    lists = pl.selectors.array().arr.to_list()
    table = pl.concat([pl.DataFrame(), *(chunk.with_columns(lists) for chunk in chunks)], how="diagonal")
    if "timestamp" not in table.columns or table["timestamp"].is_sorted(nulls_last=True):
        return table
    return table.sort("timestamp", nulls_last=True, maintain_order=True)


def batches(table: pl.DataFrame, size: int = _BATCH_ROWS) -> Iterator[tuple[pl.Series, bytes]]:
    """Each body, after the line numbers of its rows."""
    for rows in table.iter_slices(size):
        body = _body(rows)
        if len(body) <= _BATCH_BYTES or rows.height == 1:
            yield rows["line"], body
        else:
            yield from batches(rows, max(1, int(0.8 * rows.height * _BATCH_BYTES / len(body))))


def _body(rows: pl.DataFrame) -> bytes:
    fields, segments = [], []
    for column in rows.drop("line"):
        cells = pl.selectors.by_name(column.name, require_all=True)
        if column.null_count() == rows.height:
            continue
        if column.name.startswith(SEGMENT):
            segments.append(cells.implode().alias(column.name.removeprefix(SEGMENT)))
        else:
            shared = column.name in _SHARED_FIELDS and column.n_unique() == 1
            fields.append(cells.first() if shared else cells.implode())
    if segments:
        fields.append(pl.struct(segments).alias("segments"))
    return rows.select(fields).write_ndjson().encode()
