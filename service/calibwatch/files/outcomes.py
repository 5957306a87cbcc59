"""A file's outcomes as class indexes, and its columns of classes in the order of those indexes."""

import polars as pl

from calib_core.class_names import class_order
from calibwatch.errors import CalibwatchError
from calibwatch.files.classes import classes_named, shared_labels
from calibwatch.files.options import ReadOptions
from calibwatch.files.rows import Rows
from calibwatch.parsing import cells as read

_DECLARE = "declare the labels in class order with --classes, as in --classes ok,fraud"
_LABEL = "0/1, true/false, a class index or a label given in --classes"
_LABELS_SHOWN = 10


class OutcomeReader:
    """Keeps what the start of a file has settled: its classes, and whether ``--predicted`` is binary."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self.classes = options, options.classes
        self._seen = False
        self._is_top_label: bool | None = None
        self.note: str | None = None

    def order_columns(self, rows: Rows) -> None:
        fields = rows.block.layout.fields
        several = {
            name: [column.name for column in fields[name]]
            for name in ("scores", "logits", "outcome")
            if len(fields.get(name, ())) > 1
        }
        scores = several.get("scores") or several.get("logits")
        is_undeclared = not (self.classes or self._options.classes_by_model or self._seen)
        if scores and is_undeclared and "outcome" in rows.cells:
            if "outcome" in several:
                self.classes = shared_labels(scores, several["outcome"])
            elif not read.holds_lists(rows.cells["outcome"][0]):
                self.classes = classes_named(scores, rows.cells["outcome"][0])
        for name, names in several.items():
            order = class_order(names, [self.classes, *self._options.classes_by_model.values()])
            order = order or list(range(len(names)))
            rows.cells[name] = [rows.cells[name][at] for at in order]
            if names is scores and len(names) == 2:
                self.note = f"two columns are a binary model, and {names[order[1]]!r} is its positive class."
                self.note += " --classes NEGATIVE,POSITIVE chooses." * (not self._options.classes)
            elif names is scores and order != sorted(order):
                self.note = (
                    f"by their names, the classes are {', '.join(names[at] for at in order[:_LABELS_SHOWN])}."
                )

    def read(self, rows: Rows, width: pl.Series) -> None:
        if "predicted" in rows.cells:
            self._read_predicted(rows)
        if "outcome" not in rows.cells or self._is_top_label:
            return
        cells, *others = rows.cells["outcome"]
        if others or read.holds_lists(cells):
            _read_one_hot(rows, width, is_first=not self._seen)
        else:
            self._read_labels(rows, width)
        self._seen |= rows.has("outcome").any()

    def _indexes(self, rows: Rows, cells: pl.Series) -> pl.Series:
        values = read.class_index(cells, self.classes)
        models = rows.fields.get("model", pl.repeat("default", len(cells), eager=True))
        for model, classes in self._options.classes_by_model.items():
            if (own := (models == model).arg_true()).len():
                values = values.scatter(own, read.class_index(cells.gather(own), classes))
        return values

    def _read_labels(self, rows: Rows, width: pl.Series) -> None:
        cells = rows.cells["outcome"][0]
        values = rows.parse("outcome", lambda cells: self._indexes(rows, cells), _LABEL)
        beyond = values >= width.clip(2)
        rows.fault(beyond, "outcome {} is not a class from 0 to {}", values, width.clip(2) - 1)
        if not self._seen:
            bad = read.unreadable(cells, values) | beyond.fill_null(False)
            advice = _DECLARE + ", or name the label that each score is for with --predicted" * (
                "score" in rows.cells
            )
            rows.refuse_if_most(bad, bad | values.is_not_null(), advice)
            classes = values.filter(~bad).drop_nulls().unique()
            # Labels such as -1/1 or 1/2/3 parse but for one, and would leave a file that lacks a class.
            lacks_one = len(classes) == 1 or (len(classes) and 0 not in classes)
            if lacks_one and bad.sum() > 1 and cells.filter(bad).n_unique() == 1:
                at = bad.arg_true()[0]
                raise CalibwatchError(f"line {rows.lines[at]}: {rows.problem[at]}; {_DECLARE}")

    def _read_predicted(self, rows: Rows) -> None:
        """Of two classes, gives the positive one's score. Of more, whether the label was right."""
        kind = next((name for name in ("score", "logit") if name in rows.fields), None)
        if kind is None:
            raise CalibwatchError("--predicted needs one column of scores, not one for each class")
        cells, scores = rows.cells["predicted"][0], rows.fields[kind]
        predicted, labels = self._indexes(rows, cells), read.label(cells)
        rows.fault(scores.is_not_null() & labels.is_null(), "it has a score, but no predicted label")
        if self._is_top_label is None and labels.count():
            self._is_top_label = (len(self.classes) or labels.drop_nulls().n_unique()) > 2
            if self._is_top_label and "outcome" not in rows.cells:
                raise CalibwatchError(
                    "with over two classes, --predicted needs each outcome on its score's row"
                )
        if self._is_top_label:
            self.classes = ()
            self.note = "it has over two classes, so the outcome is whether the predicted label was right."
            rows.fields["outcome"] = (read.label(rows.cells["outcome"][0]) == labels).cast(pl.Int32)
            return
        bad = labels.is_not_null() & (predicted > 1).fill_null(True)
        rows.fault(bad, f"predicted label '{{}}' is not {_LABEL}", cells)
        rows.refuse_if_most(bad, labels.is_not_null(), _DECLARE)
        # Rounded, since 1 - 0.9 would fall short of the bin edge 0.1.
        others = (1 - scores).round(15) if kind == "score" else -scores
        rows.fields[kind] = others.zip_with((predicted == 0).fill_null(False), scores)


def _read_one_hot(rows: Rows, width: pl.Series, *, is_first: bool) -> None:
    """A row with no 1 has no outcome."""
    columns = rows.cells["outcome"]
    if len(columns) == 1:
        flags = read.number_lists(columns[0])
        unreadable = flags.list.eval(pl.element().is_null()).list.any()
    else:
        numbers = [read.whole_number(cells).alias(str(at)) for at, cells in enumerate(columns)]
        flags = pl.select(pl.concat_list(numbers)).to_series()
        unreadable = pl.select(pl.any_horizontal(*map(read.unreadable, columns, numbers))).to_series()
    ones = flags.list.count_matches(1)
    mixed = (
        unreadable | (ones > 1) | (ones + flags.list.count_matches(0) < flags.list.drop_nulls().list.len())
    )
    rows.fault(mixed, "the one-hot outcome must be 0 but for one 1")
    misfit = (flags.list.len() != width.clip(2)) & (ones > 0)
    rows.fault(misfit, "the outcome has {} columns for {} classes", flags.list.len(), width.clip(2))
    if is_first:
        advice = "name one column for each class; labels that can be true together are a model each"
        rows.refuse_if_most((mixed | misfit).fill_null(False), (ones > 0) | mixed, advice)
    rows.fields["outcome"] = flags.list.arg_max().cast(pl.Int32).set((ones != 1).fill_null(True), None)
