"""Events as the bodies of ``POST /v1/batches``."""

from collections.abc import Iterable, Iterator

import polars as pl

from calibwatch.files.layout import SEGMENT
from calibwatch.files.spool import slices

_BATCH_ROWS = 20_000
_BATCH_BYTES = 2_000_000
_SHARED_FIELDS = ("model", "model_version")


def batches(parts: Iterable[pl.DataFrame], size: int = _BATCH_ROWS) -> Iterator[tuple[pl.DataFrame, bytes]]:
    """Each body, after its rows."""
    for rows in slices(parts, size):
        body = _body(rows)
        if len(body) <= _BATCH_BYTES or rows.height == 1:
            yield rows, body
        else:
            yield from batches([rows], max(1, int(0.8 * rows.height * _BATCH_BYTES / len(body))))


def _body(rows: pl.DataFrame) -> bytes:
    fields, segments = [], []
    for column in rows.drop("file", "line", strict=False):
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
