"""Columns that name their class, such as ``.pred_yes`` or ``P(fraud)``, whatever order they are given in."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import takewhile

Labels = tuple[str, ...]
_MARKS = " _.:=()[]'\""
# Between a mark and what follows it, a letter and a digit, or the words of camelCase.
_BOUNDARY = re.compile(r"^|$|(?<=[\W_])|(?=[\W_])|(?<=\D)(?=\d)|(?<=[a-z])(?=[A-Z])")
_OPPOSITES = [
    *(("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t")),
    *(("negative", "positive"), ("neg", "pos"), ("-1", "1")),
]


def fold(name: str) -> str:
    """``" Model Version"`` and ``"model_version"`` are one name. A minus sign stays, as in ``p_-1``."""
    return re.sub(r"([\s_]|-(?!\d))+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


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


def class_order(names: Sequence[str], declared: Iterable[Labels] = ()) -> list[int] | None:
    """For each class in turn, the place of its column; None unless the names say.

    >>> class_order(["p_spam", "p_not_spam"]), class_order(["P(ok)", "P(bad)"])
    ([1, 0], None)
    """
    candidates = [[re.sub(r"\.0$", "", fold(label)) for label in labels] for labels in readings(names)]
    orders = [[re.sub(r"\.0$", "", fold(label)) for label in classes] for classes in declared]
    orders.append([str(index) for index in range(len(names))])
    if len(names) == 2:
        orders += map(list, _OPPOSITES)
        words = (label for labels in candidates for label in labels)
        orders += ([no + word, word] for word in words for no in ("not_", "non_", "no_", "not", "non"))
    for order in orders:
        for labels in candidates:
            if sorted(labels) == sorted(order) and len(set(labels)) == len(labels):
                return [labels.index(label) for label in order]
    return None
