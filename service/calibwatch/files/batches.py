"""Files as one table in time order, and that table as the bodies of ``POST /v1/batches``."""

from collections.abc import Iterable, Iterator

import polars as pl

from calibwatch.files.layout import PREDICTIONS, SEGMENT
from calibwatch.files.problems import Problems, repeats_note

_BATCH_ROWS = 20_000
_BATCH_BYTES = 2_000_000
_SHARED_FIELDS = ("model", "model_version")
_IS_SCORED = pl.any_horizontal(False, pl.selectors.by_name(PREDICTIONS, require_all=False).is_not_null())


def one_table(chunks: Iterable[pl.DataFrame], problems: Problems) -> pl.DataFrame:
    """Also notes the predictions that the join will take for resends."""
    lists = pl.selectors.array().arr.to_list()
    table = pl.concat([pl.DataFrame(), *(chunk.with_columns(lists) for chunk in chunks)], how="diagonal")
    if "id" in table.columns:
        names = pl.selectors.by_name("id", *_SHARED_FIELDS, require_all=False)
        predictions = table.lazy().filter(_IS_SCORED, pl.col("id").is_not_null()).select(names).collect()
        if repeated := predictions.height - predictions.n_unique():
            problems.notes.append(repeats_note(repeated))
    return table


def with_outcomes_dated(table: pl.DataFrame) -> pl.DataFrame:
    """An outcome that has no time gets its prediction's, as if the two shared a row."""
    if not {"id", "timestamp"} <= {*table.columns} or not table["timestamp"].has_nulls():
        return table
    key = [name for name in ("model", "id") if name in table.columns]
    predicted = pl.when(_IS_SCORED).then("timestamp").min().over(key)
    return table.with_columns(pl.col("timestamp").fill_null(pl.when(~_IS_SCORED).then(predicted)))


def in_time_order(table: pl.DataFrame) -> pl.DataFrame:
    """Oldest first: from a file that runs newest first, the service would learn backwards."""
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
