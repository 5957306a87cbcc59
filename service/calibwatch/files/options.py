"""What a user can say about a file that the file does not say itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

COLUMN_OPTIONS = {
    "outcome": "--outcome",
    "timestamp": "--time",
    "outcome_timestamp": "--outcome-time",
    "id": "--id",
    "model": "--model",
    "weight": "--weight",
    "amount": "--amount",
    "predicted": "--predicted",
}


class Assignment(NamedTuple):
    """A field's column, or its constant value, in the files that a name or pattern matches."""

    files: str
    field: str
    value: str
    is_constant: bool

    def applies_to(self, path: Path) -> bool:
        return Path(self.files) == path or any(
            fnmatchcase(name, self.files) for name in (path.name, str(path))
        )


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """``score`` to ``segments`` name columns; several in ``score`` or ``logit`` are K classes.

    ``one_of_several`` lets a file of outcomes lack the columns named for predictions, and the reverse.
    ``as_is`` reads on where the file as a whole looks misleading.
    """

    score: tuple[str, ...] = ()
    logit: tuple[str, ...] = ()
    outcome: str | None = None
    time: str | None = None
    outcome_time: str | None = None
    id: str | None = None
    model: str | None = None
    weight: str | None = None
    amount: str | None = None
    predicted: str | None = None
    segments: tuple[str, ...] = ()
    assignments: tuple[Assignment, ...] = ()

    model_name: str | None = None
    model_version: str | None = None
    classes: tuple[str, ...] = ()
    classes_by_model: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    percent: bool = False
    day_first: bool | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    one_of_several: bool = False
    as_is: bool = False

    def for_file(self, path: Path) -> "ReadOptions":
        """With only the assignments that apply to it, which ``columns`` and ``constants`` rely on."""
        own = [each for each in self.assignments if each.applies_to(path)]
        changes: dict[str, Any] = {}
        for each in sorted(own, key=lambda each: each.files != "*"):
            if each.field.removesuffix("s") in ("score", "logit"):
                changes |= {"score": (), "logit": (), each.field.removesuffix("s"): listed(each.value)}
        own = [each for each in own if each.field.removesuffix("s") not in changes or not each.value]
        return replace(self, **changes, assignments=tuple(sorted(own, key=lambda each: each.files != "*")))

    @property
    def columns(self) -> dict[str, str]:
        """For the fields beside the score whose column is named, that name; "" ignores the field."""
        flags = {name: getattr(self, flag[2:].replace("-", "_")) for name, flag in COLUMN_OPTIONS.items()}
        mapped = {each.field: each.value for each in self.assignments if not each.is_constant}
        return {name: column for name, column in flags.items() if column is not None} | mapped

    @property
    def constants(self) -> dict[str, str]:
        latest = {each.field: each for each in self.assignments}
        return {name: each.value for name, each in latest.items() if each.is_constant}


def listed(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",")) if text else ()
