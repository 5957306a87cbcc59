"""A progress bar on standard error, for long jobs in a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

LONG_ROWS = 100_000
"""Fewer go by too quickly for a bar."""
Part = TypeVar("Part", bound=Sized)


@contextmanager
def progress_bar(label: str, *, wanted: bool) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done."""
    if not wanted or not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(escape(label), total=1)
        yield lambda share: progress.update(task, completed=share)


def tracked(label: str, parts: Iterable[Part], rows: int) -> Iterator[Part]:
    """Shows how many of the rows the caller has been through."""
    done = 0
    with progress_bar(label, wanted=rows > LONG_ROWS) as show:
        for part in parts:
            yield part
            show((done := done + len(part)) / rows)
