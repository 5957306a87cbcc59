"""Cells become the typed fields of events, and rows that break the rules for an event are set aside."""

from collections.abc import Callable

import polars as pl

from calib_core.scores import SUM_TOLERANCE
from calibwatch.errors import CalibwatchError
from calibwatch.files.blocks import Block
from calibwatch.files.layout import PREDICTIONS, SEGMENT
from calibwatch.files.options import ReadOptions
from calibwatch.parsing import cells as read
from calibwatch.parsing.times import TimeReader

_DECLARE = "declare the labels in class order with --classes, as in --classes ok,fraud"


class _Rows:
    """One block on its way to being events. A row keeps the first problem found in it."""

    def __init__(self, block: Block) -> None:
        self.cells = {
            name: [block.cells[str(at)] for at in positions]
            for name, positions in block.layout.fields.items()
        }
        for kind in ("score", "logit"):
            if kind in self.cells and kind + "s" not in self.cells and read.holds_lists(self.cells[kind][0]):
                self.cells[kind + "s"] = self.cells.pop(kind)
        self.lines = block.cells["line"]
        self.problem = block.cells["problem"]
        self.is_split_right = self.problem.is_null()
        self.fields: dict[str, pl.Series] = {}

    def fault(self, bad: pl.Series, reason: str, *values: pl.Series) -> None:
        """Each ``{}`` in the reason shows the row's entry in one of ``values``."""
        at = (bad & self.problem.is_null()).arg_true()
        if len(at):
            shown = (
                pl.lit(each.gather(at)).cast(pl.String).str.slice(0, 60).fill_null("") for each in values
            )
            self.problem = self.problem.scatter(at, pl.select(pl.format(reason, *shown)).to_series())

    def parse(self, name: str, reader: Callable[[pl.Series], pl.Series], expected: str) -> pl.Series:
        cells = self.cells[name][0]
        values = self.fields[name] = reader(cells)
        self.fault(read.unreadable(cells, values), f"{name} '{{}}' is not {expected}", cells)
        return values

    def has(self, name: str) -> pl.Series:
        return self.fields[name].is_not_null() if name in self.fields else self.lines.is_null()

    def refuse_if_most(self, bad: pl.Series, among: pl.Series, advice: str) -> None:
        """When a column is misunderstood, the few rows that happen to parse would mislead."""
        bad = bad & self.is_split_right
        if bad.sum() > among.sum() / 2 and (bad.sum() > 2 or bad.sum() == among.sum()):
            at = bad.arg_true()[0]
            raise CalibwatchError(f"line {self.lines[at]}: {self.problem[at]}, as on most lines; {advice}")


class Interpreter:
    """Reads the blocks of one file, in order: its first scores and outcomes show if a column is misread."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.times = {name: TimeReader(options.day_first) for name in ("timestamp", "outcome_timestamp")}
        self.scores_seen = self.outcomes_seen = False

    def events(self, block: Block) -> tuple[list[pl.DataFrame], pl.DataFrame]:
        """Chunks of events, and the bad rows as ``line`` and ``problem``."""
        rows = _Rows(block)
        self._names(rows)
        widths = {kind: self._prediction(rows, kind) for kind in PREDICTIONS if kind in rows.cells}
        width = pl.select(pl.coalesce(*widths.values(), rows.lines.clear(len(rows.lines)))).to_series()
        if "outcome" in rows.cells:
            self._outcome(rows, width)
        self._extras(rows)
        blank = self._check_whole(rows, widths)
        self.scores_seen |= width.is_not_null().any()
        self.outcomes_seen |= rows.has("outcome").any()

        table = pl.DataFrame({"line": rows.lines} | rows.fields | {"width": width})
        sound = rows.problem.is_null() & ~blank
        bad = pl.DataFrame({"line": rows.lines, "problem": rows.problem}).drop_nulls()
        return _by_shape(table if sound.all() else table.filter(sound), list(widths)), bad

    def _names(self, rows: _Rows) -> None:
        for name, (cells, *_) in rows.cells.items():
            if name in ("model", "model_version") or name.startswith(SEGMENT):
                rows.fields[name] = read.name(cells)
            elif name == "id":
                ids = rows.fields[name] = read.identifier(cells)
                rounded = ids.str.contains(r"^\d[.,]\d+E\+\d\d$")
                rows.fault(rounded, "id {} has been rounded by a spreadsheet", ids)
                rows.refuse_if_most(rounded, ids.is_not_null(), "export the ids as text, or pass --id ''")
        if "model" in rows.fields or self.options.model_name:
            models = rows.fields.get("model", rows.problem.clear(len(rows.lines)))
            rows.fields["model"] = models.fill_null(self.options.model_name or "default")

    def _prediction(self, rows: _Rows, kind: str) -> pl.Series:
        """Reads one of the four kinds, and gives each row's number of columns: 1, K, or null for none."""
        percent = self.options.percent and kind.startswith("score")
        if kind in ("score", "logit"):
            values = rows.parse(kind, read.percentage if percent else read.number, "a number")
            rows.fault(~values.is_finite(), f"{kind} {{}} is not a finite number", values)
            width = values.is_not_null().cast(pl.Int64).replace(0, None)
            low = high = values
        else:
            values = self._class_columns(rows, kind, percent)
            width = values.list.len().cast(pl.Int64)
            finite = values.list.eval(pl.element().is_finite().fill_null(False)).list.all()
            rows.fault(~finite, f"one of the {kind} is missing or not a finite number")
            rows.fault(width < 2, f"{kind} needs a number for each of two or more classes")
            low, high = values.list.min(), values.list.max()
            rows.fields[kind] = values
        if kind.startswith("score"):
            outside = (low < 0) | (high > 1)
            rows.fault(outside, "score {} is not between 0 and 1", low.zip_with(low < 0, high))
            if not self.scores_seen:
                advice = "name a column of logits with --logit, or read scores from 0 to 100 with --percent"
                rows.refuse_if_most(outside, width.is_not_null(), advice)
        if kind == "scores":
            total = values.list.sum()
            off = (total - 1).abs() > SUM_TOLERANCE + 1e-13
            rows.fault(off, "the scores sum to {}, not 1", total.round(4))
        return width

    def _class_columns(self, rows: _Rows, kind: str, percent: bool) -> pl.Series:
        columns = rows.cells[kind]
        if len(columns) == 1:
            lists = rows.parse(kind, read.number_lists, "a list of numbers")
            return lists / pl.Series([100]) if percent else lists
        number = read.percentage if percent else read.number
        numbers = pl.DataFrame([number(cells).alias(str(at)) for at, cells in enumerate(columns)])
        for cells, values in zip(columns, numbers, strict=True):
            if values.has_nulls():
                rows.fault(read.unreadable(cells, values), f"'{{}}' among the {kind} is not a number", cells)
        given = pl.any_horizontal(pl.all().is_not_null())
        return numbers.select(pl.when(given).then(pl.concat_arr(pl.all()).arr.to_list())).to_series()

    def _outcome(self, rows: _Rows, width: pl.Series) -> None:
        def indexes(cells: pl.Series) -> pl.Series:
            values = read.class_index(cells, self.options.classes)
            models = rows.fields.get("model", pl.repeat("default", len(cells), eager=True))
            for model, classes in self.options.classes_by_model.items():
                if (own := (models == model).arg_true()).len():
                    values = values.scatter(own, read.class_index(cells.gather(own), classes))
            return values

        cells = rows.cells["outcome"][0]
        values = rows.parse(
            "outcome", indexes, "0/1, true/false, a class index or a label given in --classes"
        )
        beyond = values >= width.clip(2)
        rows.fault(beyond, "outcome {} is not a class from 0 to {}", values, width.clip(2) - 1)
        if not self.outcomes_seen:
            bad = read.unreadable(cells, values) | beyond.fill_null(False)
            rows.refuse_if_most(bad, bad | values.is_not_null(), _DECLARE)
            classes = values.filter(~bad).drop_nulls().unique()
            if len(classes) == 1 or (len(classes) and 0 not in classes):
                _refuse_lost_class(rows, cells, bad)

    def _extras(self, rows: _Rows) -> None:
        for name, option in (("timestamp", "--time"), ("outcome_timestamp", "--outcome-time")):
            if name in rows.cells:
                times = rows.parse(name, self.times[name].seconds, "a date, a time or an epoch number")
                if not self.scores_seen:
                    bad = read.unreadable(rows.cells[name][0], times)
                    advice = f"write times as 2024-03-25T12:00:00Z, or ignore them with {option} ''"
                    rows.refuse_if_most(bad, bad | times.is_not_null(), advice)
        if "weight" in rows.cells:
            mark = _decimal_mark(rows)
            weights = rows.parse("weight", lambda cells: read.amount(cells, mark), "a plain number")
            rows.fault(~weights.is_finite() | (weights <= 0), "weight {} is not a number above 0", weights)
        if "calibrator_version" in rows.cells:
            rows.parse("calibrator_version", read.whole_number, "a version number")
        if "expects_outcome" in rows.cells:
            flags = rows.parse("expects_outcome", read.whole_number, "true or false")
            rows.fields["expects_outcome"] = flags > 0

    def _check_whole(self, rows: _Rows, widths: dict[str, pl.Series]) -> pl.Series:
        """The rules that span fields. Gives the rows that are blank, which is no fault."""
        kinds = sum((width.is_not_null() for width in widths.values()), rows.lines * 0)
        both = f"it has more than one of {', '.join(widths)}"
        rows.fault(kinds > 1, both)
        if not self.scores_seen:
            rows.refuse_if_most(kinds > 1, kinds > 0, "choose one with --score or --logit")
        unscored = kinds == 0
        if not unscored.any():
            return unscored
        blank = unscored & ~rows.has("outcome") & ~rows.has("id") & ~rows.has("timestamp")
        rows.fault(unscored & ~rows.has("outcome") & ~blank, "it has neither a score nor an outcome")
        rows.fault(unscored & ~rows.has("id") & ~blank, "it has no score, and no id to find one by")
        return blank


def _refuse_lost_class(rows: _Rows, cells: pl.Series, bad: pl.Series) -> None:
    """Labels such as -1/1 or 1/2/3 parse but for one, and would leave a file that lacks a class."""
    if bad.sum() > 1 and cells.filter(bad).n_unique() == 1:
        at = bad.arg_true()[0]
        raise CalibwatchError(f"line {rows.lines[at]}: {rows.problem[at]}; {_DECLARE}")


def _decimal_mark(rows: _Rows) -> str | None:
    """As the scores write it."""
    scores = [rows.cells[kind][0] for kind in PREDICTIONS if kind in rows.cells]
    texts = [cells for cells in scores if cells.dtype == pl.String]
    return next(
        (mark for mark in ".," for each in texts if each.str.contains(mark, literal=True).any()), None
    )


def _by_shape(table: pl.DataFrame, kinds: list[str]) -> list[pl.DataFrame]:
    """One chunk for each kind of prediction and number of classes; bare outcomes go with their neighbours."""
    if table.is_empty():
        return []
    if table["width"].is_null().all():
        return [table.drop("width", *kinds)]
    if len(kinds) == 1 and table["width"].min() == table["width"].max():
        parts = {(kinds[0], table["width"].drop_nulls()[0]): table}
    else:
        kind = pl.coalesce(pl.when(pl.col(each).is_not_null()).then(pl.lit(each)) for each in kinds)
        shapes = table.with_columns(kind=kind).with_columns(
            pl.col("kind", "width").forward_fill().backward_fill()
        )
        parts = shapes.partition_by("kind", "width", as_dict=True)
    chunks = []
    for (name, width), part in parts.items():
        part = part.drop("width", "kind", *(each for each in kinds if each != name), strict=False)
        chunks.append(part if width == 1 else part.with_columns(pl.col(name).list.to_array(width)))
    return chunks
