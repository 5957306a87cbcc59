"""Files as one table in time order, and that table as the bodies of ``POST /v1/batches``."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from calib_core.scores import as_positive, checked_scores
from calibwatch.files.ids import respelled
from calibwatch.files.layout import SEGMENT
from calibwatch.files.options import ReadOptions
from calibwatch.files.problems import Problems, repeats_note
from calibwatch.files.reader import IS_SCORED, read_events
from calibwatch.files.unfinished import without_unfinished_end

MADE_UP_ID = "\x1f"
_BATCH_ROWS = 20_000
_BATCH_BYTES = 2_000_000
_SHARED_FIELDS = ("model", "model_version")


def one_table(chunks: Iterable[pl.DataFrame], problems: Problems) -> pl.DataFrame:
    """Also notes the predictions that the join will take for resends."""
    lists = pl.selectors.array().arr.to_list()
    table = pl.concat([pl.DataFrame(), *(chunk.with_columns(lists) for chunk in chunks)], how="diagonal")
    if "id" in table.columns:
        names = pl.selectors.by_name("id", *_SHARED_FIELDS, require_all=False)
        predictions = table.lazy().filter(IS_SCORED, pl.col("id").is_not_null()).select(names).collect()
        if repeated := predictions.height - predictions.n_unique():
            problems.notes.append(repeats_note(repeated))
    return table


def read_table(paths: Sequence[Path], options: ReadOptions, problems: Problems) -> pl.DataFrame:
    """``file`` is each row's place in ``paths``."""
    chunks = (
        _binary_if_two(chunk).with_columns(file=number)
        for number, path in enumerate(paths)
        for chunk in read_events(path, options, problems)
    )
    return one_table(chunks, problems)


def _binary_if_two(chunk: pl.DataFrame) -> pl.DataFrame:
    """A file's two columns are a binary model. Sent as they are, they would make one of two classes."""
    for name in ("scores", "logits"):
        if chunk.schema.get(name) == pl.Array(pl.Float64, 2):
            scored, logits = chunk[name].is_not_null(), name == "logits"
            columns = chunk[name].drop_nulls().to_numpy()
            positive = as_positive(columns if logits else checked_scores(columns), logits=logits)
            column = pl.repeat(None, chunk.height, dtype=pl.Float64, eager=True)
            return chunk.drop(name).with_columns(column.scatter(scored.arg_true(), positive).alias(name[:-1]))
    return chunk


def as_it_happened(table: pl.DataFrame, problems: Problems) -> pl.DataFrame:
    """The events in the order in which a running service would have received them, each at its timestamp.

    That service would have had versions of its own, so those that the files name are dropped.
    """
    table = without_unfinished_end(
        table.drop("calibrator_version", "offsets_applied", strict=False), problems
    )
    table = in_time_order(_with_outcomes_dated(_in_halves(table)))
    return table.with_columns(pl.selectors.by_name("timestamp", require_all=False).forward_fill())


def _in_halves(table: pl.DataFrame) -> pl.DataFrame:
    """A pair that says when its outcome became known is a prediction, and then an outcome.

    One that has no id gets one from its place and time, which starts with ``MADE_UP_ID``.
    """
    if "outcome_timestamp" not in table.columns or "outcome" not in table.columns:
        return table.drop("outcome_timestamp", strict=False)
    absent = {"id": pl.String, "timestamp": pl.Float64}
    table = table.with_columns(pl.lit(None, kind).alias(n) for n, kind in absent.items() if n not in table)
    known, labelled = pl.col("outcome_timestamp"), pl.col("outcome").is_not_null()
    splits = (IS_SCORED & labelled & (known > pl.col("timestamp"))).fill_null(False)
    made_up = pl.format(MADE_UP_ID + "{} {}", pl.int_range(pl.len()), "timestamp")
    table = table.with_columns(
        id=pl.coalesce("id", pl.when(splits).then(made_up)),
        timestamp=pl.when(IS_SCORED)
        .then(pl.coalesce("timestamp", known))
        .otherwise(pl.coalesce(known, "timestamp")),
    )
    shared = pl.selectors.by_name("file", "line", "model", "id", "outcome", require_all=False)
    halves = (
        table.with_columns(outcome=pl.when(~splits).then("outcome")),
        table.filter(splits).select(shared, timestamp=known),
    )
    return pl.concat(halves, how="diagonal").drop("outcome_timestamp")


def _with_outcomes_dated(table: pl.DataFrame) -> pl.DataFrame:
    """An outcome that has no time gets its prediction's, as if the two shared a row."""
    if not {"id", "timestamp"} <= {*table.columns} or not table["timestamp"].has_nulls():
        return table
    key = [respelled(table["id"]), *({"model"} & {*table.columns})]
    predicted = pl.when(IS_SCORED).then("timestamp").min().over(key)
    return table.with_columns(pl.col("timestamp").fill_null(pl.when(~IS_SCORED).then(predicted)))


def in_time_order(table: pl.DataFrame) -> pl.DataFrame:
    """Oldest first: from a file that runs newest first, the service would learn backwards."""
    if "timestamp" not in table.columns or table["timestamp"].is_sorted(nulls_last=True):
        return table
    return table.sort("timestamp", nulls_last=True, maintain_order=True)


def batches(table: pl.DataFrame, size: int = _BATCH_ROWS) -> Iterator[tuple[pl.DataFrame, bytes]]:
    """Each body, after its rows."""
    for rows in table.iter_slices(size):
        body = _body(rows)
        if len(body) <= _BATCH_BYTES or rows.height == 1:
            yield rows, body
        else:
            yield from batches(rows, max(1, int(0.8 * rows.height * _BATCH_BYTES / len(body))))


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
