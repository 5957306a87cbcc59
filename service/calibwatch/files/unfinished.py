"""A log of joined pairs that ends before the slow outcomes of its last predictions could come."""

from collections.abc import Iterator

import polars as pl

from calibwatch.files.problems import Problems
from calibwatch.files.reader import IS_SCORED
from calibwatch.files.spool import Spool

SLOWEST_SHARE = 0.95
# A class must fall short at the end by this share and this many standard errors. Lower drops labels from
# more files that are whole.
LEAST_SHORTFALL, LEAST_ERRORS = 0.25, 4
_CLASS = ("model", "outcome")
_IS_PAIR = pl.col("lag").is_not_null()
_AT_END = pl.col("timestamp") > pl.col("last") - pl.col("slowest")


def without_unfinished_end(table: Spool, problems: Problems) -> Iterator[pl.DataFrame]:
    """The pairs at such an end are the quick outcomes alone, so they are left out."""
    if not {"timestamp", "outcome_timestamp", "outcome"} <= {*table.empty.columns}:
        return iter(table)
    lags = Spool(map(_lags, table))
    classes = _slow_lags(lags)
    models = classes.group_by("model").agg(
        pl.col("last").max(), slowest=pl.col("slow").max(), quickest=pl.col("slow").min()
    )
    biased = _biased(lags, classes.drop("last"), models)
    if biased.is_empty():
        return iter(table)
    problems.notes.append(
        f"The last {biased['pairs_at_end'].sum():,} pairs are left out: the file ends before the slower "
        "outcomes of their time could come."
    )
    is_biased = (_IS_PAIR & _AT_END).fill_null(False)
    return (
        part.filter(~_with(own, biased, "model").select(is_biased).to_series())
        for part, own in zip(table, lags, strict=True)
    )


def _lags(part: pl.DataFrame) -> pl.DataFrame:
    model = pl.col("model") if "model" in part.columns else pl.lit(0).alias("model")
    is_labelled = pl.col("outcome").is_not_null()
    lag = pl.when(IS_SCORED & is_labelled).then(pl.col("outcome_timestamp") - pl.col("timestamp"))
    return part.select(model, "timestamp", "outcome", lag=lag, is_alone=IS_SCORED & ~is_labelled)


def _with(rows: pl.DataFrame, facts: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return rows.join(facts, keys, "left", nulls_equal=True, maintain_order="left")


def _slow_lags(lags: Spool) -> pl.DataFrame:
    """Each class's quantile, for which only the lags above it are held, and when its last outcome came."""
    known = pl.col("timestamp") + pl.col("lag")
    parts = (part.filter(_IS_PAIR).group_by(_CLASS).agg(pl.len(), last=known.max()) for part in lags)
    classes = pl.concat(parts).group_by(_CLASS).agg(pl.col("len").cast(pl.Int64).sum(), pl.col("last").max())
    below = ((pl.col("len") - 1) * SLOWEST_SHARE + 0.5).floor().cast(pl.Int64)
    classes = classes.select(*_CLASS, "last", above=pl.col("len") - below)
    longest = lags.empty.select(*_CLASS, "lag")
    for part in lags:
        rows = _with(pl.concat([longest, part.filter(_IS_PAIR).select(longest.columns)]), classes, *_CLASS)
        longest = rows.group_by(_CLASS).agg(pl.col("lag").top_k(pl.col("above").first())).explode("lag")
    return _with(longest.group_by(_CLASS).agg(slow=pl.col("lag").min()), classes.drop("above"), *_CLASS)


def _biased(lags: Spool, classes: pl.DataFrame, models: pl.DataFrame) -> pl.DataFrame:
    """The models whose slowest class falls short at the end."""
    is_slow = _IS_PAIR & (pl.col("slow") == pl.col("slowest"))
    counted = {
        "pairs_at_end": _IS_PAIR & _AT_END,
        "alone_at_end": pl.col("is_alone") & _AT_END,
        "slow_at_end": is_slow & _AT_END,
        "pairs_before": _IS_PAIR & ~_AT_END,
        "slow_before": is_slow & ~_AT_END,
    }
    sums = {name: each.cast(pl.Int64).sum() for name, each in counted.items()}
    parts = (
        _with(_with(part, classes, *_CLASS), models, "model").group_by("model").agg(**sums) for part in lags
    )
    pairs_at_end, alone_at_end, slow_at_end, pairs_before, slow_before = map(pl.col, counted)
    expected = (pairs_at_end + alone_at_end) * slow_before / pairs_before
    shortfall = expected - slow_at_end
    is_short = shortfall > pl.max_horizontal(LEAST_SHORTFALL * expected, LEAST_ERRORS * expected.sqrt())
    is_whole = alone_at_end > shortfall / 2  # it lists those that still wait
    is_uneven = pl.col("slowest") > (1 + LEAST_SHORTFALL) * pl.col("quickest")
    totals = _with(pl.concat(parts).group_by("model").sum(), models, "model")
    return totals.filter(is_uneven, is_short, ~is_whole, expected.is_finite(), pairs_at_end > 0)
