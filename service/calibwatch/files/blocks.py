"""What every format is reduced to before its cells are given meaning."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from calibwatch.files.layout import Layout

BLOCK_CHARACTERS = 1 << 23

Reject = Callable[[int, str], None]


class Block(NamedTuple):
    """``cells`` has ``line``, ``problem`` (null for a sound row), and the layout's columns by position."""

    layout: Layout
    cells: pl.DataFrame
