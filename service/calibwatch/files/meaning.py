"""Cells become the typed fields of events, and rows that break the rules for an event are set aside."""

import polars as pl

from calib_core.money import MAX_AMOUNT
from calib_core.scores import SUM_TOLERANCE
from calib_core.segments import lookalike_warning
from calibwatch.errors import CalibwatchError
from calibwatch.files import doubts
from calibwatch.files.blocks import Block
from calibwatch.files.ids import has_lost_digits, look_rounded
from calibwatch.files.layout import PREDICTIONS, SEGMENT, Layout
from calibwatch.files.options import ReadOptions
from calibwatch.files.outcomes import OutcomeReader
from calibwatch.files.rows import Rows
from calibwatch.parsing import cells as read
from calibwatch.parsing.times import TimeReader

_NAMES_COMPARED = 10_000


class Interpreter:
    """Reads the blocks of one file, in order: its first scores and outcomes show if a column is misread."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.times = {name: TimeReader(options.day_first) for name in ("timestamp", "outcome_timestamp")}
        self.scores_seen = False
        self._outcomes, self._bad_rows = OutcomeReader(options), doubts.BadRows()
        self._layout: Layout | None = None
        self._names_seen: dict[str, dict[str, None]] = {}
        self._paths_found: dict[str, bool] = {}
        self._doubt: str | None = None
        self._bad_amounts, self._bad_amount = 0, ""

    @property
    def classes(self) -> tuple[str, ...]:
        return self._outcomes.classes

    def events(self, block: Block) -> tuple[list[pl.DataFrame], pl.DataFrame]:
        """Chunks of events, and the bad rows as ``line`` and ``problem``."""
        self._layout, rows = block.layout, Rows(block)
        self._look_for_paths(rows)
        self._names(rows)
        if "id" in rows.cells:
            self._ids(rows)
        self._outcomes.order_columns(rows)
        widths = {kind: self._prediction(rows, kind) for kind in PREDICTIONS if kind in rows.cells}
        width = pl.select(pl.coalesce(*widths.values(), rows.lines.clear(len(rows.lines)))).to_series()
        self._outcomes.read(rows, width)
        self._extras(rows)
        blank = self._check_whole(rows, widths)
        if not self.options.as_is:
            self._bad_rows.add(rows)
            if "score" in rows.fields and "predicted" not in rows.cells and not self.scores_seen:
                self._doubt = doubts.of_predicted_label(rows)
        self.scores_seen |= width.is_not_null().any()

        table = pl.DataFrame({"line": rows.lines} | rows.fields | {"width": width})
        sound = rows.problem.is_null() & ~blank
        bad = pl.DataFrame({"line": rows.lines, "problem": rows.problem}).drop_nulls()
        return _by_shape(table if sound.all() else table.filter(sound), list(widths)), bad

    def finish(self) -> None:
        """Raise if the file as a whole cannot be trusted."""
        lost = [path for path, found in self._paths_found.items() if not found]
        if lost and not self.options.one_of_several:
            raise CalibwatchError(f"no row has a value at {lost[0]!r}")
        self._bad_rows.check()

    def notes(self) -> list[str]:
        if self._layout is None:
            return []
        lookalikes = map(lookalike_warning, self._names_seen.values())
        amounts = self._bad_amount and (
            f"{self._bad_amounts:,} amount(s) are not numbers of 0 or more, such as {self._bad_amount}. "
            "Their rows count, but not as money."
        )
        notes = [self._layout.describe(), self._outcomes.note, self._doubt, amounts, *lookalikes]
        return [*filter(None, notes)]

    def _look_for_paths(self, rows: Rows) -> None:
        for column in rows.block.layout.columns:
            if column.steps and not self._paths_found.get(column.name):
                self._paths_found[column.name] = rows.block.column(column).is_not_null().any()

    def _names(self, rows: Rows) -> None:
        for name, (cells, *_) in rows.cells.items():
            if name in ("model", "model_version") or name.startswith(SEGMENT):
                rows.fields[name] = read.name(cells)
                if len(seen := self._names_seen.setdefault(name, {})) < _NAMES_COMPARED:
                    seen |= dict.fromkeys(
                        rows.fields[name].drop_nulls().unique().sort().head(_NAMES_COMPARED)
                    )
        blank = rows.problem.clear(len(rows.lines))
        if "model" in rows.fields or self.options.model_name:
            rows.fields["model"] = rows.fields.get("model", blank).fill_null(
                self.options.model_name or "default"
            )
        if version := self.options.model_version:
            rows.fields["model_version"] = rows.fields.get("model_version", blank).fill_null(version)

    def _ids(self, rows: Rows) -> None:
        advice = "export the ids as text, or pass --id ''"
        ids = rows.fields["id"] = read.identifier(rows.cells["id"][0])
        rounded = has_lost_digits(rows.cells["id"][0]).fill_null(False)
        rows.fault(rounded, "id {} has lost digits in a float or a spreadsheet", ids)
        rows.refuse_if_most(rounded, ids.is_not_null(), advice)
        if not self.options.as_is and look_rounded(ids):
            cause = "its long ids have all lost digits in a float or a spreadsheet"
            raise CalibwatchError(f"{cause}; {advice}, {doubts.AS_IS}")

    def _prediction(self, rows: Rows, kind: str) -> pl.Series:
        """Reads one of the four kinds, and gives each row's number of columns: 1, K, or null for none."""
        percent = self.options.percent and kind.startswith("score")
        if kind in ("score", "logit"):
            values = rows.parse(kind, read.percentage if percent else read.number, "a number")
            rows.fault(~values.is_finite(), f"{kind} {{}} is not a finite number", values)
            if not self.scores_seen and (cells := rows.cells[kind][0]).dtype == pl.String:
                nested = cells.str.starts_with("{").fill_null(False)
                rows.refuse_if_most(
                    nested, cells.is_not_null(), "name the part that you mean, as in --score out.p"
                )
            width = values.is_not_null().cast(pl.Int64).replace(0, None)
            low = high = values
        else:
            values = self._class_columns(rows, kind, percent)
            width = values.list.len().cast(pl.Int64)
            finite = values.list.eval(pl.element().is_finite().fill_null(False)).list.all()
            rows.fault(~finite, f"one of the {kind} is missing or not a finite number")
            rows.fault(width < 2, f"{kind} needs a number for each of two or more classes")
            if not self.scores_seen:
                advice = f"take a list's only number by its path, as in --{kind[:-1]} out.0"
                rows.refuse_if_most(width == 1, width.is_not_null(), advice)
            low, high = values.list.min(), values.list.max()
            rows.fields[kind] = values
        if kind.startswith("score"):
            outside = (low < 0) | (high > 1)
            rows.fault(outside, "score {} is not between 0 and 1", low.zip_with(low < 0, high))
            if not self.scores_seen:
                advice = "name another column with --score or --logit, or read 0 to 100 with --percent"
                rows.refuse_if_most(outside, width.is_not_null(), advice)
        if kind == "scores":
            total = values.list.sum()
            off = (total - 1).abs() > SUM_TOLERANCE + 1e-13
            rows.fault(off, "the scores sum to {}, not 1", total.round(4))
            if not self.scores_seen:
                advice = "give each row all of its classes; labels that can be true together are a model each"
                rows.refuse_if_most(off, width.is_not_null(), advice)
        return width

    def _class_columns(self, rows: Rows, kind: str, percent: bool) -> pl.Series:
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

    def _extras(self, rows: Rows) -> None:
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
            if not self.scores_seen:
                bad = read.unreadable(cells := rows.cells["weight"][0], weights) | (weights <= 0)
                rows.refuse_if_most(bad, cells.is_not_null(), "if it is a feature, pass --weight ''")
        if "calibrator_version" in rows.cells:
            rows.parse("calibrator_version", read.whole_number, "a version number")
        for name in ("offsets_applied", "expects_outcome"):
            if name in rows.cells:
                rows.fields[name] = rows.parse(name, read.whole_number, "true or false") > 0
        if "amount" in rows.cells:
            self._amounts(rows)

    def _amounts(self, rows: Rows) -> None:
        """A row whose amount is bad still counts, but not as money."""
        cells = rows.cells["amount"][0]
        amounts = read.money(cells, _decimal_mark(rows))
        bad = read.unreadable(cells, amounts) | ~amounts.is_between(0, MAX_AMOUNT).fill_null(True)
        rows.fields["amount"] = amounts.set(bad, None)
        if bad.any():
            at = bad.arg_true()[0]
            example = f"{str(cells[at])[:60]!r} on line {rows.lines[at]}"
            if bad.sum() > max(rows.fields["amount"].count(), 2):
                raise CalibwatchError(f"most amounts are not plain numbers of 0 or more, such as {example}")
            self._bad_amounts += int(bad.sum())
            self._bad_amount = self._bad_amount or example

    def _check_whole(self, rows: Rows, widths: dict[str, pl.Series]) -> pl.Series:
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


def _decimal_mark(rows: Rows) -> str | None:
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
