"""Files as the labelled predictions of one model, joined by the rules of the live service."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from calib_core.arrays import Floats, Ints
from calib_core.calibrators.shrinkage import MOST_SEGMENTS
from calib_core.scores import as_positive, checked_scores, to_probabilities
from calibwatch.errors import CalibwatchError
from calibwatch.files import doubts
from calibwatch.files.audit.join import NO_ID, UNLABELLED, Array, join
from calibwatch.files.ids import respelled
from calibwatch.files.layout import PREDICTIONS, SEGMENT, fold
from calibwatch.files.options import ReadOptions
from calibwatch.files.problems import Problems, name_of, printable, repeats_note
from calibwatch.files.reader import read_events

MAX_SEGMENTS = 1000
NO_SEGMENT = "(none)"


@dataclass(frozen=True)
class Pairs:
    """``predictions`` is ``{"scores": ...}`` or ``{"logits": ...}``, as calib_core takes them.

    ``segments`` holds positions in ``segment_names``, and ``unlabelled`` has a count for each of those.
    """

    outcomes: Ints
    predictions: dict[str, Any]
    weights: Floats | None
    segments: Ints | None
    segment_names: list[str]
    models: list[str]
    unlabelled: Ints
    repeated: int
    ids: tuple[Array, Floats] | None = None
    """Each pair's hashed id and its time, if they were asked for."""
    amounts: Floats | None = None
    numbered: tuple[dict[str, int], Ints] | None = None
    """The segments of the dimensions that were asked for, as offsets are fitted to them."""

    def channel(self, rows: slice) -> tuple[Floats, Ints]:
        """Some rows as probabilities of a yes or no: for K classes, that the top class is right."""
        ((kind, values),) = self.predictions.items()
        scores = to_probabilities(values[rows]) if kind == "logits" else values[rows]
        if scores.ndim == 1:
            return scores, self.outcomes[rows]
        return scores.max(axis=1), (scores.argmax(axis=1) == self.outcomes[rows]).astype(np.int8)

    def notes(self) -> list[str]:
        """What the reader of a result should know about the rows behind it."""
        notes = []
        if self.unlabelled.any():
            notes.append(f"Predictions with no outcome, left out: {self.unlabelled.sum():,}.")
        if self.weights is not None:
            notes.append("The rows are weighted. If those are not sampling weights, pass --weight ''.")
        if self.repeated:
            notes.append(repeats_note(self.repeated))
        if len(self.models) > 1:
            notes.append(f"The overall figures pool {len(self.models)} models; each segment holds one.")
        return notes


def read_pairs(
    paths: Sequence[Path],
    options: ReadOptions,
    problems: Problems,
    *,
    by: str | None = None,
    only: str | None = None,
    keep_ids: bool = False,
    dimensions: Sequence[str] = (),
) -> Pairs:
    """``by`` is the column to segment by; ``only`` picks ``MODEL``, ``MODEL@VERSION`` or ``@VERSION``."""
    column = fold(by) if by else None
    if by and column not in ("model", "model_version"):
        column, options = SEGMENT + by, replace(options, segments=(*options.segments, by))
    options = replace(options, segments=(*options.segments, *dimensions))
    table = _Table(column, only, dimensions, keeps_amounts=bool(options.columns.get("amount")))
    for number, path in enumerate(paths):
        for chunk in read_events(path, options, problems):
            table.add(chunk, number)
    try:
        table.check()
        pairs = table.pairs(paths, problems, keep_ids=keep_ids, as_is=options.as_is)
        if not options.as_is:
            doubts.check_unlabelled(pairs.outcomes, int(pairs.unlabelled.sum()))
    except CalibwatchError as error:
        raise CalibwatchError(f"{', '.join(map(name_of, paths[:3]))}: {error}") from None
    return pairs


class _Table:
    """Keeps only numbers for each row, so that ten million fit in memory.

    An id is kept as a 64-bit hash: among ten million, two share one in about 1 file in 400,000.
    """

    def __init__(
        self, segment_column: str | None, only: str | None, dimensions: Sequence[str], *, keeps_amounts: bool
    ) -> None:
        self.segment_column = segment_column
        self.dimensions, self.keeps_amounts = dimensions, keeps_amounts
        self.numbers = {"": 0}
        self.only = only
        self.parts: defaultdict[str, list[Array]] = defaultdict(list)
        self.values = bytearray()  # grows in place, where joining arrays would hold K columns twice
        self.stretches: list[tuple[str, int]] = []
        self.shapes: set[tuple[int, ...]] = set()
        self.models: dict[str, int] = {}
        self.segments: dict[str, int] = {}
        self.files: list[tuple[int, int]] = []
        self.examples: dict[bool, str] = {}
        """The id of a prediction, and of an outcome."""
        self.models_in_file: set[str] = set()
        self.models_of_segment: defaultdict[int, set[int]] = defaultdict(set)

    def add(self, chunk: pl.DataFrame, file: int) -> None:
        def field(name: str, default: object, dtype: type[pl.DataType]) -> pl.Expr:
            fallback = pl.lit(default, dtype)
            return pl.col(name).fill_null(fallback) if name in chunk.columns else fallback

        kind = next((name for name in PREDICTIONS if name in chunk.columns), None)
        model, version = field("model", "default", pl.String), field("model_version", None, pl.String)
        chunk = chunk.with_columns(
            name=pl.concat_str(model, version, separator="@", ignore_nulls=True),
            scored=pl.col(kind).is_not_null() if kind else False,
        )
        self.models_in_file.update(chunk.filter("scored")["name"].unique())
        if self.only:
            chosen = (pl.col("name") == self.only) | (model == self.only) | ("@" + version == self.only)
            chunk = chunk.with_columns(scored=pl.col("scored") & chosen.fill_null(False))
        if "id" in chunk.columns:
            for is_scored in {True, False} - self.examples.keys():
                own = chunk.filter(pl.col("scored") == is_scored, pl.col("id").is_not_null()).head(1)
                for id, name in own.select("id", model).rows():
                    self.examples[is_scored] = f"{id!r} of the model {name!r}"
            chunk = chunk.with_columns(id=respelled(chunk["id"]))
        named_id = pl.concat_str(model, field("id", None, pl.String), separator="\0")
        columns = chunk.select(
            "scored",
            line=pl.col("line").cast(pl.UInt32),
            key=pl.when(named_id.is_null()).then(NO_ID).otherwise(named_id.hash()),
            outcome=field("outcome", UNLABELLED, pl.Int32),
            time=field("timestamp", np.inf, pl.Float64),
        )
        self.files.append((file, chunk.height))
        for series in columns:
            self.parts[series.name].append(series.to_numpy(writable=True))
        weights = chunk.with_columns(weight=field("weight", 1, pl.Float64))["weight"].to_numpy(writable=True)
        self.parts["weight"].append(np.broadcast_to(1.0, len(weights)) if (weights == 1).all() else weights)
        scored = chunk.filter("scored")
        if kind and scored.height:
            self._add_predictions(scored, kind)

    def _add_predictions(self, scored: pl.DataFrame, kind: str) -> None:
        values = scored[kind].to_numpy()
        if values.shape[1:] == (2,):
            values = as_positive(
                values if kind == "logits" else checked_scores(values), logits=kind == "logits"
            )
        self.values += values.tobytes()
        self.stretches.append((kind.removesuffix("s"), len(values)))
        self.shapes.add(values.shape[1:])
        models = _numbered(scored["name"], self.models)
        self.parts["model"].append(models.to_numpy(writable=True))
        blank = scored["name"].clear(scored.height)
        if self.keeps_amounts:
            amounts = scored.get_column("amount", default=blank).cast(pl.Float64).fill_null(0)
            self.parts["amount"].append(amounts.to_numpy(writable=True))
        for dimension in self.dimensions:
            names = (f"{dimension}:" + scored.get_column(SEGMENT + dimension, default=blank)).fill_null("")
            self.parts[SEGMENT + dimension].append(_numbered(names, self.numbers).to_numpy(writable=True))
            if len(self.numbers) > MOST_SEGMENTS + 1:
                raise CalibwatchError(f"--calibrate-by gives more than {MOST_SEGMENTS:,} different values")
        if self.segment_column:
            names = scored.get_column(self.segment_column, default=blank)
            segments = _numbered(names.fill_null(NO_SEGMENT), self.segments)
            if len(self.segments) > MAX_SEGMENTS:
                raise CalibwatchError(f"the --by column has more than {MAX_SEGMENTS:,} different values")
            self.parts["segment"].append(segments.to_numpy(writable=True))
            for segment, model in pl.DataFrame({"segment": segments, "model": models}).unique().iter_rows():
                self.models_of_segment[segment].add(model)

    def check(self) -> None:
        names = sorted(self.models or self.models_in_file)
        listing = ", ".join(map(printable, names[:10])) + ", ..." * (len(names) > 10)
        if self.models_in_file and not self.models:
            raise CalibwatchError(f"--only {self.only!r} is not among its models: {listing}")
        if not self.models:
            raise CalibwatchError("no row has a usable score")
        kept_apart = self.segment_column and all(len(each) == 1 for each in self.models_of_segment.values())
        if len(self.models) > 1 and not kept_apart:
            raise CalibwatchError(
                f"it holds {len(names)} models or model versions ({listing}), whose errors could cancel out. "
                "Choose one with --only, or compare them in a report with --by model or --by model_version"
            )
        if len(self.shapes) > 1:
            raise CalibwatchError("its predictions differ in their number of classes")

    def pairs(self, paths: Sequence[Path], problems: Problems, *, keep_ids: bool, as_is: bool) -> Pairs:
        scored, outcomes, models = self._take("scored"), self._take("outcome"), self._take("model")
        lines, (files, sizes) = self._take("line"), zip(*self.files, strict=True)

        def leave_out(rows: Array, reason: str) -> None:
            of_rows = np.take(files, np.cumsum(sizes).searchsorted(rows, side="right"))
            for file in np.unique(of_rows).tolist():
                own = pl.DataFrame({"line": lines[rows[of_rows == file]]})
                problems.add_rows(paths[file], own.with_columns(problem=pl.lit(reason)))

        weights = None if all((part == 1).all() for part in self.parts["weight"]) else self._take("weight")
        ids = [np.concatenate(self.parts[name])[scored] for name in ("key", "time") if keep_ids]
        is_log_of_pairs = len(paths) == 1 and (outcomes[scored] != UNLABELLED).any()
        first, orphans = join(self._take("key"), self._take("time"), scored, outcomes, weights, models)
        if not self.only:
            # Other orphans are of predictions that the files do not cover, and may well differ.
            lost_their_scores = is_log_of_pairs or orphans.sum() <= problems.count
            leave_out(np.flatnonzero(orphans), "it has no score, and no prediction has its id")
            if lost_their_scores and orphans.any() and not as_is:
                doubts.check_unscored(outcomes[scored & (outcomes != UNLABELLED)], outcomes[orphans])
        classes = max((2, *min(self.shapes)))
        outcomes = outcomes[scored]
        beyond = first & (outcomes >= classes)
        if beyond.any():
            leave_out(np.flatnonzero(scored)[beyond], f"its outcome is not a class from 0 to {classes - 1}")
        unlabelled = first & (outcomes == UNLABELLED)
        used = first & ~beyond & ~unlabelled
        if not used.any() and orphans.any():
            raise CalibwatchError(
                f"{orphans.sum():,} outcomes found no prediction. An outcome has the id "
                f"{self.examples.get(False)}, and a prediction {self.examples.get(True, 'has none')}; "
                "see --id, --map and --model-name"
            )
        if not used.any():
            raise CalibwatchError("no prediction has an outcome; name the column of outcomes with --outcome")
        segments = self._take("segment") if self.segment_column else np.broadcast_to(0, len(used))
        columns = [self._take(SEGMENT + dimension)[used] for dimension in self.dimensions]
        del self.numbers[""]
        return Pairs(
            outcomes=outcomes[used],
            predictions=self._predictions(used),
            weights=None if weights is None else weights[scored][used],
            segments=segments[used] if self.segment_column else None,
            segment_names=list(self.segments),
            models=list(self.models),
            unlabelled=np.bincount(segments[unlabelled], minlength=len(self.segments)),
            repeated=int((~first).sum()),
            ids=(ids[0][used], ids[1][used]) if ids else None,
            amounts=self._take("amount")[used] if self.keeps_amounts else None,
            numbered=(self.numbers, np.column_stack(columns)) if columns else None,
        )

    def _take(self, name: str) -> Array:
        return np.concatenate(self.parts.pop(name))

    def _predictions(self, used: Array) -> dict[str, Floats]:
        """Drops the unused rows in place."""
        logits = all(kind == "logit" for kind, _ in self.stretches)
        values = np.frombuffer(self.values).reshape(-1, *min(self.shapes))
        read = written = 0
        for kind, rows in self.stretches:
            kept = values[read : read + rows][used[read : read + rows]]
            if not logits:
                kept = to_probabilities(kept) if kind == "logit" else checked_scores(kept)
            values[written : written + len(kept)] = kept
            read, written = read + rows, written + len(kept)
        return {"logits" if logits else "scores": values[:written]}


def _numbered(names: pl.Series, numbers: dict[str, int]) -> pl.Series:
    different = names.unique(maintain_order=True)
    codes = [numbers.setdefault(name, len(numbers)) for name in different]
    return names.replace_strict(different, codes, return_dtype=pl.Int32)
