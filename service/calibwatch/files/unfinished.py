"""A log of joined pairs that ends before the slow outcomes of its last predictions could come."""

import polars as pl

from calibwatch.files.problems import Problems
from calibwatch.files.reader import IS_SCORED

SLOWEST_SHARE = 0.95
# A class must fall short at the end by this share and this many standard errors. Lower drops labels from
# more files that are whole.
LEAST_SHORTFALL, LEAST_ERRORS = 0.25, 4


def without_unfinished_end(table: pl.DataFrame, problems: Problems) -> pl.DataFrame:
    """The pairs at such an end are the quick outcomes alone, so they are left out."""
    if not {"timestamp", "outcome_timestamp", "outcome"} <= {*table.columns}:
        return table
    model = pl.col("model") if "model" in table.columns else pl.lit(0).alias("model")
    lag = pl.when(IS_SCORED & pl.col("outcome").is_not_null()).then(
        pl.col("outcome_timestamp") - pl.col("timestamp")
    )
    rows = table.select(
        model, "timestamp", "outcome", lag=lag, is_alone=IS_SCORED & pl.col("outcome").is_null()
    )
    rows = rows.with_columns(slow=pl.col("lag").quantile(SLOWEST_SHARE).over("model", "outcome"))
    is_pair, last = pl.col("lag").is_not_null(), (pl.col("timestamp") + pl.col("lag")).max()
    at_end = pl.col("timestamp") > last - pl.col("slow").max()
    is_slow = is_pair & (pl.col("slow") == pl.col("slow").max())
    in_hand = (at_end & (is_pair | pl.col("is_alone"))).sum()
    expected = in_hand * (is_slow & ~at_end).sum() / (is_pair & ~at_end).sum()
    shortfall = expected - (is_slow & at_end).sum()
    is_short = shortfall > pl.max_horizontal(LEAST_SHORTFALL * expected, LEAST_ERRORS * expected.sqrt())
    is_whole = (at_end & pl.col("is_alone")).sum() > shortfall / 2  # it lists those that still wait
    is_uneven = pl.col("slow").max() > (1 + LEAST_SHORTFALL) * pl.col("slow").min()
    is_biased = is_pair & is_uneven & at_end & is_short & ~is_whole & expected.is_finite()
    biased = rows.select(is_biased.over("model").fill_null(False)).to_series()
    if not biased.any():
        return table
    problems.notes.append(
        f"The last {biased.sum():,} pairs are left out: the file ends before the slower outcomes of their "
        "time could come."
    )
    return table.filter(~biased)
