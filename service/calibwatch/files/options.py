"""What a user can say about a file that the file does not say itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """``score`` to ``weight`` name columns; several in ``score`` or ``logit`` are K classes, in order.

    ``one_of_several`` lets a file of outcomes lack the columns named for predictions, and the reverse.
    """

    score: tuple[str, ...] = ()
    logit: tuple[str, ...] = ()
    outcome: str | None = None
    time: str | None = None
    outcome_time: str | None = None
    id: str | None = None
    model: str | None = None
    weight: str | None = None
    segments: tuple[str, ...] = ()

    model_name: str | None = None
    classes: tuple[str, ...] = ()
    classes_by_model: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    percent: bool = False
    day_first: bool | None = None
    encoding: str = "utf-8"
    one_of_several: bool = False
