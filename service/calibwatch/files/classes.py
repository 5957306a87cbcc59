"""Columns that name their class, such as ``.pred_yes`` or ``P(fraud)``, whatever order they are given in."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import polars as pl

from calibwatch.files.layout import fold
from calibwatch.parsing import cells as read

Labels = tuple[str, ...]
_MARKS = " _.:=()[]'\""
# Between a mark and what follows it, a letter and a digit, or the words of camelCase.
_BOUNDARY = re.compile(r"^|$|(?<=[\W_])|(?=[\W_])|(?<=\D)(?=\d)|(?<=[a-z])(?=[A-Z])")


def readings(names: Sequence[str]) -> list[Labels]:
    """The labels that the names may stand for, shortest first: they lose what they all start and end with."""
    start, end = _shared_length(names), _shared_length([name[::-1] for name in names])
    found = [
        tuple(name[head : len(name) - tail].strip(_MARKS) for name in names)
        for head in range(start, -1, -1)
        for tail in range(end, -1, -1)
        if all(_BOUNDARY.match(name, at) for name in names for at in (head, len(name) - tail))
    ]
    return [labels for labels in dict.fromkeys(found) if all(labels) and len(set(labels)) == len(labels)]


def _shared_length(names: Sequence[str]) -> int:
    return len([*takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))])


def class_order(names: Sequence[str], declared: Iterable[Labels]) -> list[int] | None:
    """For each class in turn, the place of its column; None unless the names say."""
    candidates = readings(names)
    for classes in declared:
        for labels in candidates:
            folded = list(map(fold, labels))
            if sorted(folded) == sorted(map(fold, classes)) and len(set(folded)) == len(folded):
                return [folded.index(fold(name)) for name in classes]
    for labels in candidates:
        indexes = read.whole_number(pl.Series(labels)).to_list()
        if set(indexes) == set(range(len(names))):
            return [indexes.index(index) for index in range(len(names))]
    return None


def classes_named(names: Sequence[str], outcomes: pl.Series) -> Labels:
    """The labels of the columns, if the outcomes are those labels and cannot be class indexes."""
    given = read.text(outcomes).drop_nulls()
    as_indexes = (read.whole_number(given) < len(names)).sum()
    for labels in readings(names):
        if read.class_index(given, labels).count() > max(as_indexes, len(given) / 10):
            return labels
    return ()


def shared_labels(scores: Sequence[str], outcomes: Sequence[str]) -> Labels:
    """The labels of the scores' columns, if one-hot columns have the same."""
    of_outcomes = [sorted(map(fold, labels)) for labels in readings(outcomes)]
    return next((labels for labels in readings(scores) if sorted(map(fold, labels)) in of_outcomes), ())
