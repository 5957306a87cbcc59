"""A progress bar on standard error, for long jobs in a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
