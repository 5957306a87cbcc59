"""One block on its way to being events."""

from collections.abc import Callable

import polars as pl

from calibwatch.errors import CalibwatchError
from calibwatch.files.blocks import Block
from calibwatch.parsing import cells as read


class Rows:
    """``cells`` are as they came, ``fields`` as they were read. A row keeps the first problem found."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.cells = {name: list(map(block.column, columns)) for name, columns in block.layout.fields.items()}
        for name, columns in block.layout.fields.items():
            if (cells := self.cells[name][0]).dtype == pl.Struct:
                parts = ", ".join(f"{columns[0].name}.{part}" for part in cells.struct.fields[:10])
                raise CalibwatchError(
                    f"{columns[0].name!r} has parts; name the one that is the {name}: {parts}"
                )
        if constants := block.layout.options.constants:
            filled = pl.any_horizontal(cells.is_not_null() for cells, *_ in self.cells.values())
            for name, value in constants.items():
                self.cells[name] = [pl.select(pl.when(filled).then(pl.lit(value))).to_series()]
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
