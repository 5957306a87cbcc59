"""Which of a file's columns holds which field of an event."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from calibwatch.errors import CalibwatchError
from calibwatch.files.options import ReadOptions
from calibwatch.files.problems import printable

SEGMENT = "segments."
MAX_SEGMENT_COLUMNS = 64
PREDICTIONS = ("score", "logit", "scores", "logits")
_OTHER_FIELDS = (
    *("model", "model_version", "id", "outcome", "timestamp", "outcome_timestamp"),
    *("weight", "calibrator_version", "expects_outcome"),
)
_CLASS_PREFIXES = {"scores": "p", "logits": "logit"}


def fold(name: str) -> str:
    """``" Model Version"`` and ``"model_version"`` are one name."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@dataclass
class Layout:
    """For each field, the positions of its columns: K of them for ``p0..pK-1``, else one."""

    header: Sequence[str]
    fields: dict[str, list[int]] = field(default_factory=dict)
    absent: list[tuple[str, str]] = field(default_factory=list)
    repeated: list[str] = field(default_factory=list)

    @property
    def positions(self) -> list[int]:
        return sorted({position for positions in self.fields.values() for position in positions})

    @property
    def holds_events(self) -> bool:
        return any(name in self.fields for name in (*PREDICTIONS, "outcome"))

    def check_names(self) -> None:
        if self.repeated:
            raise CalibwatchError(f"two columns are called {self.repeated[0]!r}; rename one")
        if sum(name.startswith(SEGMENT) for name in self.fields) > MAX_SEGMENT_COLUMNS:
            raise CalibwatchError(f"it has more than {MAX_SEGMENT_COLUMNS} kinds of segment")

    def check(self) -> None:
        """Raise unless the header has what the options name, once each, and something to measure."""
        self.check_names()
        if self.absent:
            name, option = self.absent[0]
            raise CalibwatchError(f"there is no column {name!r}, which {option} names. {self._listing()}")
        if not any(name in self.fields for name in PREDICTIONS) and not {"id", "outcome"} <= {*self.fields}:
            raise CalibwatchError(
                "no column holds the model's output: call it score, logit, p0, p1, ... or logit0, logit1, "
                f"..., or name it with --score or --logit. {self._listing()}"
            )

    def _listing(self) -> str:
        names = [printable(name.strip()[:40]) for name in self.header if name.strip()]
        return f"The columns are: {', '.join(names[:30])}{', ...' * (len(names) > 30)}"


def find_layout(header: Sequence[str], options: ReadOptions) -> Layout:
    layout = Layout(header)
    places: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        places.setdefault(fold(name), []).append(position)

    def take(target: str, names: Sequence[str], option: str | None = None) -> None:
        lacking = [name for name in names if fold(name) not in places]
        if option:
            layout.absent += [(name, option) for name in lacking]
        if names and not lacking:
            layout.fields[target] = [places[fold(name)][0] for name in names]
            layout.repeated += [name for name in names if len(places[fold(name)]) > 1]

    if options.score or options.logit:
        take("score" + "s" * (len(options.score) > 1), options.score, "--score")
        take("logit" + "s" * (len(options.logit) > 1), options.logit, "--logit")
    else:
        for target in PREDICTIONS:
            take(target, [target])
        for target, prefix in _CLASS_PREFIXES.items():
            count = sum(bool(re.fullmatch(rf"{prefix}\d+", name)) for name in places)
            names = [f"{prefix}{index}" for index in range(count)]
            if count > 1 and names[0] in places:
                take(target, names, f"the series {names[0]}..{names[-1]}")

    named = {
        "outcome": (options.outcome, "--outcome"),
        "timestamp": (options.time, "--time"),
        "outcome_timestamp": (options.outcome_time, "--outcome-time"),
        "id": (options.id, "--id"),
        "model": (options.model, "--model"),
        "weight": (options.weight, "--weight"),
    }
    for target in _OTHER_FIELDS:
        column, option = named.get(target, (None, None))
        if column != "":
            take(target, [column or target], option if column else None)

    for name in header:
        if fold(name).startswith(SEGMENT):
            take(SEGMENT + name.strip()[len(SEGMENT) :], [name])
    for name in options.segments:
        take(SEGMENT + name, [SEGMENT + name if fold(SEGMENT + name) in places else name], "--by/--segment")
    if options.one_of_several:
        scored = any(name in layout.fields for name in PREDICTIONS)
        of_predictions = ("--score", "--logit", "--time", "--weight", "--by/--segment")
        excused = ("--outcome", "--outcome-time") if scored else of_predictions
        layout.absent = [(name, option) for name, option in layout.absent if option not in excused]
    return layout
