"""What every format is reduced to before its cells are given meaning."""

import json
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from calibwatch.files.layout import Column, Layout

BLOCK_CHARACTERS = 1 << 23

Reject = Callable[[int, str], None]


class Block(NamedTuple):
    """``cells`` has ``line``, ``problem`` (null for a sound row), and the layout's columns by position."""

    layout: Layout
    cells: pl.DataFrame

    def column(self, column: Column) -> pl.Series:
        """A path goes through structs, lists and JSON held as text, and gives null where it leads nowhere."""
        if column.key in self.cells.columns:
            return self.cells[column.key]
        cells = self.cells[str(column.position)]
        for at, step in enumerate(column.steps):
            if cells.dtype == pl.String:
                rest = (each if each.isdecimal() else json.dumps(each) for each in column.steps[at:])
                return cells.str.json_path_match("$" + "".join(f"[{each}]" for each in rest))
            if cells.dtype == pl.Struct and step in cells.struct.fields:
                cells = cells.struct.field(step)
            elif isinstance(cells.dtype, pl.List | pl.Array) and step.isdecimal():
                cells = cells.cast(pl.List(cells.dtype.inner)).list.get(int(step), null_on_oob=True)
            else:
                return pl.repeat(None, len(cells), dtype=pl.String, eager=True)
        return cells
