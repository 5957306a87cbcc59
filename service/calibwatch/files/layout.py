"""Which of a file's columns holds which field of an event."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from calib_core.class_names import fold
from calibwatch.errors import CalibwatchError
from calibwatch.files.options import COLUMN_OPTIONS, ReadOptions
from calibwatch.files.problems import printable
from calibwatch.intake.schema import SCORE_FIELDS, SEGMENT
from calibwatch.parsing import near_misses
from calibwatch.parsing.paths import steps_of

__all__ = ["PREDICTIONS", "SEGMENT", "Column", "Layout", "find_layout", "fold"]

MAX_SEGMENT_COLUMNS = 64
PREDICTIONS = SCORE_FIELDS
OTHER_FIELDS = (
    *("model", "model_version", "id", "outcome", "timestamp", "outcome_timestamp"),
    *("weight", "calibrator_version", "offsets_applied", "expects_outcome"),
)
_CLASS_PREFIXES = {"scores": "p", "logits": "logit"}
_LIKE_A_PREDICTED_LABEL = re.compile(r"pred|label|class|y_?hat|decision|guess")
_SUSPECTS = 3
_SHOWN = 6


class Column(NamedTuple):
    """One of the header's, and the steps from its cells to a value nested in them."""

    position: int
    name: str
    steps: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return ".".join((str(self.position), *self.steps))


@dataclass
class Layout:
    """For each field its columns: one for each class, or else one.

    ``suspects`` are unused columns that may hold the predicted label.
    """

    header: Sequence[str]
    options: ReadOptions
    fields: dict[str, list[Column]] = field(default_factory=dict)
    suspects: list[Column] = field(default_factory=list)
    absent: list[tuple[str, str]] = field(default_factory=list)
    repeated: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[Column]:
        return [column for columns in (*self.fields.values(), self.suspects) for column in columns]

    @property
    def positions(self) -> list[int]:
        return sorted({column.position for column in self.columns})

    @property
    def given(self) -> set[str]:
        return {*self.fields, *self.options.constants}

    @property
    def holds_events(self) -> bool:
        return bool(self.fields) and not self.given.isdisjoint({*PREDICTIONS, "outcome"})

    def check_names(self) -> None:
        if self.repeated:
            raise CalibwatchError(f"two columns are called {self.repeated[0]!r}; rename one")
        if sum(name.startswith(SEGMENT) for name in self.fields) > MAX_SEGMENT_COLUMNS:
            raise CalibwatchError(f"it has more than {MAX_SEGMENT_COLUMNS} kinds of segment")

    def check(self) -> None:
        """Raise unless the header has what the options name, once each, and something to measure."""
        self.check_names()
        own_names = "Where files differ, name each one's columns as in --map labels.csv:id=order_id. "
        listing = own_names * self.options.one_of_several + self._listing()
        if self.absent:
            name, option = self.absent[0]
            raise CalibwatchError(f"there is no column {name!r}, which {option} names. {listing}")
        if self.given.isdisjoint(PREDICTIONS) and not {"id", "outcome"} <= self.given:
            raise CalibwatchError(
                "it has neither the model's output, nor an id with its outcome (--id, --outcome). Call the "
                "output score, logit, p0, p1, ... or logit0, logit1, ..., or name it with --score or "
                f"--logit. {listing}"
            )

    def describe(self) -> str:
        """Which column was taken for what. A feature may happen to be called weight, model or id."""
        taken, undo = [], []
        for name, columns in self.fields.items():
            names = ", ".join(repr(each.name) for each in columns[:_SHOWN]) + ", ..." * (
                len(columns) > _SHOWN
            )
            taken.append(f"{name} from {names}")
            if name in OTHER_FIELDS and name != "outcome" and name not in self.options.columns:
                undo.append(f"{COLUMN_OPTIONS[name]} ''" if name in COLUMN_OPTIONS else f"--map {name}=")
        sentences = [f"took {'; '.join(taken)}."]
        if undo:
            sentences.append(f"To ignore a column that means something else: {', '.join(undo)}.")
        unused = [name for at, name in enumerate(self.header) if at not in self.positions]
        settled = self.given | {*self.options.columns} | ({"model"} if self.options.model_name else set())
        for name in near_misses.FIELDS:
            if name not in settled and (like := near_misses.near_miss(name, unused)):
                sentences.append(
                    f"It has no {name}; if {like!r} is that, pass {COLUMN_OPTIONS[name]} {like!r}."
                )
        return " ".join(sentences)

    def _listing(self) -> str:
        names = [printable(name.strip()[:40]) for name in self.header if name.strip()]
        return f"The columns are: {', '.join(names[:30])}{', ...' * (len(names) > 30)}"


def find_layout(header: Sequence[str], options: ReadOptions) -> Layout:
    layout, named = Layout(header, options), options.columns
    places: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        places.setdefault(fold(name), []).append(position)

    def locate(name: str) -> Column | None:
        """A column of that very name, or else the one that the longest start of a dotted path names."""
        steps = (name,) if fold(name) in places else steps_of(name)
        for cut in range(len(steps), 0, -1):
            if (start := fold(".".join(steps[:cut]))) and start in places:
                layout.repeated += [name] * (len(places[start]) > 1)
                position = places[start][0]
                return Column(position, name if steps[cut:] else header[position].strip(), steps[cut:])
        return None

    def take(target: str, names: Sequence[str], option: str | None = None) -> None:
        columns = list(map(locate, names))
        if option:
            layout.absent += [(name, option) for name, each in zip(names, columns, strict=True) if not each]
        if columns and all(columns):
            layout.fields[target] = list(filter(None, columns))

    if options.score or options.logit:
        take("score" + "s" * (len(options.score) > 1), options.score, "--score")
        take("logit" + "s" * (len(options.logit) > 1), options.logit, "--logit")
    else:
        for target in PREDICTIONS:
            take(target, [target] * (target not in named))
        for target, prefix in _CLASS_PREFIXES.items():
            count = sum(bool(re.fullmatch(rf"{prefix}\d+", name)) for name in places)
            names = [f"{prefix}{index}" for index in range(count)]
            if count > 1 and names[0] in places and target not in named:
                take(target, names, f"the series {names[0]}..{names[-1]}")

    for name in header:
        if fold(name).startswith(SEGMENT) and (target := SEGMENT + name.strip()[len(SEGMENT) :]) not in named:
            take(target, [name])
    for name in options.segments:
        if SEGMENT + name not in {*named, *options.constants}:
            take(
                SEGMENT + name, [SEGMENT + name if fold(SEGMENT + name) in places else name], "--by/--segment"
            )
    for target in OTHER_FIELDS:
        take(target, [target] * (target not in named and target not in options.constants))
    for target, name in named.items():
        is_one_hot = target == "outcome" and fold(name) not in places
        if name and target not in options.constants:
            names = [each.strip() for each in name.split(",")] if is_one_hot else [name]
            take(target, names, COLUMN_OPTIONS.get(target, "--map"))

    if "score" in layout.fields and "predicted" not in named and not options.as_is:
        unused = (Column(at, name.strip()) for at, name in enumerate(header) if at not in layout.positions)
        layout.suspects = [each for each in unused if _LIKE_A_PREDICTED_LABEL.search(fold(each.name))][
            :_SUSPECTS
        ]
    if options.one_of_several:
        scored = not layout.given.isdisjoint(PREDICTIONS)
        of_predictions = (
            "--score",
            "--logit",
            "--predicted",
            "--time",
            "--weight",
            "--amount",
            "--by/--segment",
        )
        excused = ("--outcome", "--outcome-time") if scored else of_predictions
        layout.absent = [(name, option) for name, option in layout.absent if option not in excused]
    return layout
