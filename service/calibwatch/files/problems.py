"""The rows that could not be used."""

import sys
from collections.abc import Sequence
from pathlib import Path

import polars as pl

SHOWN = 10


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else printable(str(path))


def names_of(paths: Sequence[Path]) -> str:
    """Without their folders, for a title."""
    more = f" and {len(paths) - 2:,} more" * (len(paths) > 2)
    return ", ".join(name_of(Path(path.name or path)) for path in paths[:2]) + more


def repeats_note(count: int) -> str:
    return (
        f"Predictions that repeat an id, counted once: {count:,}. "
        "If the id column is not one of events, pass --id ''."
    )


class Problems:
    """Counts every bad row, and keeps the line number and cause of the first few.

    As a context it prints them on the way out, since they often explain an error that follows.
    """

    def __init__(self) -> None:
        self.count = 0
        self.first: list[tuple[Path, int, str]] = []
        self.notes: list[str] = []
        self.classes: tuple[str, ...] = ()
        """The labels behind the class indexes that were read, as declared or as the columns name them."""

    def __enter__(self) -> "Problems":
        return self

    def __exit__(self, *_: object) -> None:
        self.print()

    def add(self, path: Path, line: int, reason: str) -> None:
        self.count += 1
        if len(self.first) < SHOWN:
            self.first.append((path, line, reason))

    def add_rows(self, path: Path, rows: pl.DataFrame) -> None:
        """Many at once, from the columns ``line`` and ``problem``."""
        for line, reason in rows.select("line", "problem").head(SHOWN).iter_rows():
            self.add(path, line, reason)
        self.count += max(0, rows.height - SHOWN)

    def print(self) -> None:
        for note in self.notes:
            print(printable(note), file=sys.stderr)
        if not self.count:
            return
        print(f"Left out {self.count:,} bad row{'s' * (self.count > 1)}:", file=sys.stderr)
        for path, line, reason in sorted(self.first):
            print(f"  {name_of(path)}, line {line}: {printable(reason)}", file=sys.stderr)
        if self.count > len(self.first):
            print(f"  and {self.count - len(self.first):,} more", file=sys.stderr)
