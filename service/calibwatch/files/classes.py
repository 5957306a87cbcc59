"""The labels of a file that declares none, from the names of its columns for each class."""

from collections.abc import Sequence

import polars as pl

from calib_core.class_names import Labels, class_order, fold, readings
from calibwatch.parsing import cells as read


def classes_named(names: Sequence[str], outcomes: pl.Series) -> Labels:
    """The labels of the columns, if the outcomes are those labels and cannot be class indexes."""
    given = read.text(outcomes).drop_nulls()
    as_indexes = (read.whole_number(given) < len(names)).sum()
    for labels in readings(names):
        if read.class_index(given, labels).count() > max(as_indexes, len(given) / 10):
            return _in_order(labels)
    return ()


def shared_labels(scores: Sequence[str], outcomes: Sequence[str]) -> Labels:
    """The labels of the scores' columns, if one-hot columns have the same."""
    of_outcomes = [sorted(map(fold, labels)) for labels in readings(outcomes)]
    shared = (labels for labels in readings(scores) if sorted(map(fold, labels)) in of_outcomes)
    return next(map(_in_order, shared), ())


def _in_order(labels: Labels) -> Labels:
    return tuple(labels[at] for at in class_order(labels) or range(len(labels)))
