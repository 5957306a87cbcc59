"""Outcomes as they are written, to class indexes."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from calib_core.arrays import Ints
from calibwatch.intake.batch import NO_OUTCOME, factorize, factorize_as_written
from calibwatch.intake.decode import excerpt
from calibwatch.intake.schema import MAX_CLASSES

UNKNOWN_LABEL = NO_OUTCOME - 1
_TRUTH_WORDS = {"false": 0, "true": 1}

Classes = tuple[str, ...]


def class_indexes(column: list[Any], models: Ints, declared: list[Classes]) -> Ints:
    """``models`` has each event's place in ``declared``."""
    by_model, lists = factorize(declared)
    places, labels = _distinct(column, chain.from_iterable(lists))
    outcomes = np.full(len(column), NO_OUTCOME, np.int16)
    for number, classes in enumerate(lists):
        table = np.array([_class_index(label, classes) for label in labels], np.int16)
        own = by_model[models] == number if len(lists) > 1 else np.True_
        outcomes = np.where(own, table.take(places), outcomes)
    return outcomes


def unknown_label_reason(label: object, classes: Classes) -> str:
    if isinstance(label, tuple):
        return f"outcome {excerpt(label)} is not one-hot: it must have one 1, and 0 for each other class"
    if classes:
        return f"outcome {excerpt(label)} is not among the model's classes {excerpt(classes)}"
    return (
        f"outcome {excerpt(label)} is not 0, 1, true, false or a class index; to use names, declare them in "
        'order in the config: [models.NAME] classes = ["ok", "fraud"]'
    )


def contradiction(sent: Classes, declared: Classes) -> str | None:
    """Why indexes into the sender's labels cannot be the model's, if they cannot."""
    if any(label in declared and declared.index(label) != index for index, label in enumerate(sent)):
        return f"the model's classes are {excerpt(declared)}, in that order, not {excerpt(sent)}"
    return None


def _distinct(column: list[Any], classes: Iterable[str]) -> tuple[Ints, Iterable[Any]]:
    if any(name.lower() in _TRUTH_WORDS for name in classes):
        return factorize_as_written(column)
    try:
        indexes = np.frombuffer(bytearray(column), np.uint8)
    except (TypeError, ValueError):  # not all are small class indexes
        return factorize(column)
    return indexes, range(int(indexes.max(initial=0)) + 1)


def _class_index(label: bool | float | str | tuple[float, ...] | None, classes: tuple[str, ...]) -> int:
    """A declared name wins over an index, so that classes "1", "2", "3" mean what they say."""
    if label is None or label == "":
        return NO_OUTCOME
    if isinstance(label, tuple):
        is_one_hot = label.count(1) == 1 and 0 < label.count(0) == len(label) - 1 < MAX_CLASSES
        return label.index(1) if is_one_hot and len(classes) in (0, len(label)) else UNKNOWN_LABEL
    text = label if isinstance(label, str) else f"{label:g}" if abs(label) < 1e6 else str(label)
    if (word := str(label).lower()) in _TRUTH_WORDS and text not in classes:
        text = next((name for name in classes if name.lower() == word), text)
    if text in classes:
        return classes.index(text)
    if any(name.isdigit() for name in classes):
        return UNKNOWN_LABEL
    try:
        number = float(_TRUTH_WORDS.get(text.lower(), label))
    except (ValueError, OverflowError):
        return UNKNOWN_LABEL
    return (
        int(number) if 0 <= number < (len(classes) or MAX_CLASSES) and number.is_integer() else UNKNOWN_LABEL
    )
