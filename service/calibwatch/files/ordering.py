"""Files as one table, and its rows in the order in which a service would have got them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from calib_core.arrays import Floats
from calib_core.scores import as_positive, checked_scores
from calibwatch.files.ids import respelled
from calibwatch.files.options import ReadOptions
from calibwatch.files.problems import Problems, repeats_note
from calibwatch.files.progress import LONG_ROWS, progress_bar
from calibwatch.files.reader import IS_SCORED, read_events
from calibwatch.files.spool import HASH, Sorted, Spool, by_hash, runs
from calibwatch.files.unfinished import without_unfinished_end

MADE_UP_ID = "\x1f"


def read_table(paths: Sequence[Path], options: ReadOptions, problems: Problems) -> Spool:
    """``file`` is each row's place in ``paths``. Notes the predictions that will be taken for resends."""
    chunks = (
        _binary_if_two(chunk).with_columns(pl.selectors.array().arr.to_list(), file=number)
        for number, path in enumerate(paths)
        for chunk in read_events(path, options, problems)
    )
    table = Spool(runs(chunks))
    if "id" in table.empty.columns:
        names = pl.struct(pl.selectors.by_name("id", "model", "model_version", require_all=False))
        has_id = pl.col("id").is_not_null()
        hashes = Spool(part.filter(IS_SCORED, has_id).select(names.hash().alias(HASH)) for part in table)
        if repeated := sum(part.height - part[HASH].sort().n_unique() for part in by_hash(hashes)):
            problems.notes.append(repeats_note(repeated))
    return table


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


def in_time_order(table: Spool) -> Sorted:
    """Oldest first: from a file that runs newest first, the service would learn backwards."""
    return _by_time(table, ([part] for part in table))


def as_it_happened(table: Spool, problems: Problems) -> Sorted:
    """The events in the order in which a running service would have received them. Read it with ``dated``.

    That service would have had versions of its own, so those that the files name are dropped.
    """

    def halves() -> Iterator[list[pl.DataFrame]]:
        first_row = 0
        for part in without_unfinished_end(table, problems):
            yield _in_halves(part.drop("calibrator_version", "offsets_applied", strict=False), first_row)
            first_row += part.height

    return _by_time(table, _with_outcomes_dated(table, halves()))


def dated(rows: Sorted) -> Iterator[pl.DataFrame]:
    """Events that have no time come last, and get the latest."""
    latest = None
    for part in rows:
        if "timestamp" in part.columns:
            latest = latest if (own := part["timestamp"].max()) is None else own
            part = part.with_columns(pl.col("timestamp").fill_null(pl.lit(latest, pl.Float64)))
        yield part


def _by_time(table: Spool, parts: Iterable[list[pl.DataFrame]]) -> Sorted:
    """Of events at one time, those in a part's first table go before those in any second one."""
    rows, done = Sorted(pl.coalesce(pl.selectors.by_name("timestamp", require_all=False), None)), 0
    with progress_bar("Ordering", wanted=table.height > LONG_ROWS) as show:
        for tables in parts:
            for rank, each in enumerate(tables):
                rows.add(each, rank)
            show((done := done + tables[0].height) / table.height)
    return rows


def _in_halves(table: pl.DataFrame, first_row: int) -> list[pl.DataFrame]:
    """A pair that says when its outcome became known is a prediction, and in a second table an outcome.

    One that has no id gets one from its place and time, which starts with ``MADE_UP_ID``.
    """
    if "outcome_timestamp" not in table.columns or "outcome" not in table.columns:
        return [table.drop("outcome_timestamp", strict=False)]
    absent = {"id": pl.String, "timestamp": pl.Float64}
    table = table.with_columns(pl.lit(None, kind).alias(n) for n, kind in absent.items() if n not in table)
    known, labelled = pl.col("outcome_timestamp"), pl.col("outcome").is_not_null()
    splits = (IS_SCORED & labelled & (known > pl.col("timestamp"))).fill_null(False)
    if table["id"].has_nulls():
        made_up = pl.format(MADE_UP_ID + "{} {}", first_row + pl.int_range(pl.len()), "timestamp")
        table = table.with_columns(id=pl.coalesce("id", pl.when(splits).then(made_up)))
    table = table.with_columns(
        timestamp=pl.when(IS_SCORED)
        .then(pl.coalesce("timestamp", known))
        .otherwise(pl.coalesce(known, "timestamp")),
    )
    shared = pl.selectors.by_name("file", "line", "model", "id", "outcome", require_all=False)
    return [
        table.with_columns(outcome=pl.when(~splits).then("outcome")).drop("outcome_timestamp"),
        table.filter(splits).select(shared, timestamp=known),
    ]


def _with_outcomes_dated(table: Spool, halves: Iterable[list[pl.DataFrame]]) -> Iterator[list[pl.DataFrame]]:
    """An outcome that has no time gets its prediction's, as if the two shared a row."""
    times = {"timestamp", "outcome_timestamp"} & {*table.empty.columns}
    is_undated = ~IS_SCORED & pl.all_horizontal(True, pl.col(times).is_null())
    can_date = times and "id" in table.empty.columns
    if not can_date or not any(part.select(is_undated.any()).item() for part in table):
        yield from halves
        return
    firsts, seconds = Spool(), Spool()
    for first, *second in halves:
        firsts.add(first)
        seconds.add(second[0] if second else first.clear())
    predicted, done = _times_predicted(firsts), 0
    for first, own_seconds in zip(firsts, seconds, strict=True):
        own, done = pl.Series(predicted[done : done + first.height], nan_to_null=True), done + first.height
        yield [first.with_columns(pl.col("timestamp").fill_null(own)), own_seconds]


def _times_predicted(table: Spool) -> Floats:
    """For each row that is an outcome alone, the first time at which its id was predicted. NaN elsewhere."""
    keys, key = Spool(), pl.struct(pl.selectors.by_name("id", "model", require_all=False))
    for part in table:
        named = part.with_columns(respelled(part["id"])).with_row_index("row", keys.height)
        keys.add(
            named.select(key.hash().alias(HASH), "row", "timestamp", other=key.hash(1), scored=IS_SCORED)
        )
    predicted = np.full(table.height, np.nan)
    for part in by_hash(keys):
        earliest = part.filter("scored").group_by(HASH, "other").agg(pl.col("timestamp").min())
        outcomes = part.filter(~pl.col("scored")).drop("timestamp").join(earliest, (HASH, "other"))
        predicted[outcomes["row"].to_numpy()] = outcomes["timestamp"].to_numpy()
    return predicted
