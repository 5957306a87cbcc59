"""From a path to chunks of events."""

import csv
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import polars as pl

from calibwatch.errors import CalibwatchError
from calibwatch.files import workbooks
from calibwatch.files.blocks import Block, Reject
from calibwatch.files.layout import OTHER_FIELDS, PREDICTIONS, fold
from calibwatch.files.meaning import Interpreter
from calibwatch.files.options import ReadOptions
from calibwatch.files.problems import Problems, name_of
from calibwatch.files.progress import progress_bar
from calibwatch.files.records import array_blocks, json_blocks, parquet_blocks
from calibwatch.files.tables import HEAD_LINES, table_blocks

IS_SCORED = pl.any_horizontal(False, pl.selectors.by_name(PREDICTIONS, require_all=False).is_not_null())
_PROGRESS_FROM_BYTES = 4_000_000
_PARQUET = b"PAR1"


def read_events(path: Path, options: ReadOptions, problems: Problems) -> Iterator[pl.DataFrame]:
    """The sound rows of a file or folder ("-" is standard input), in non-empty chunks.

    The others go to ``problems``, as does how the file was read. A file may be refused at its very end, so
    act on none of it before.

    A chunk has ``line`` and those fields of an event that the file has, typed: ``outcome`` as a class index,
    ``timestamp`` in epoch seconds, ``segments.NAME`` as text. It has at most one of ``score``, ``logit``,
    ``scores`` and ``logits``, null on a row that is only an outcome. Chunks come in file order, except that
    a stretch of the file that mixes those four, or numbers of classes, gives one chunk for each.
    """
    options = options.for_file(path)
    interpreter = Interpreter(options)
    try:
        for part, block in _parts(path, options, problems):
            with _blaming(part, options):
                chunks, bad_rows = interpreter.events(block)
            problems.add_rows(part, bad_rows)
            yield from chunks
        with _blaming(path, options):
            interpreter.finish()
    finally:
        problems.notes += [f"{name_of(path)}: {note}" for note in interpreter.notes()]
    problems.classes = problems.classes or interpreter.classes


@contextmanager
def _blaming(path: Path, options: ReadOptions) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise CalibwatchError(
            f"{name_of(path)} is not {options.encoding} text. Name its encoding with --encoding (Windows "
            "programs often save cp1252 or utf-16), or save it as UTF-8 CSV, JSON Lines or Parquet"
        ) from None
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise CalibwatchError(f"cannot read {name_of(path)}: {cause}") from None
    except CalibwatchError as error:
        raise CalibwatchError(f"{name_of(path)}: {error}") from None


def _parts(path: Path, options: ReadOptions, problems: Problems) -> Iterator[tuple[Path, Block]]:
    """Each block, with the file that it is from. A folder of Parquet is one table."""
    with _blaming(path, options):
        files = _files_in(path) if path.is_dir() else [path]
        if files != [path] and all(map(_is_parquet, files)):
            yield from ((path, block) for block, _ in parquet_blocks(files, options))
            return
        named = {fold(name.partition("=")[0]) for each in files for name in each.relative_to(path).parts[:-1]}
        if lost := named.intersection(OTHER_FIELDS):
            raise CalibwatchError(f"its folders' names hold the {lost.pop()}, which is read only for Parquet")
    for file in files:
        with _blaming(file, options):
            yield from ((file, block) for block in _blocks(file, options, partial(problems.add, file)))


def _files_in(folder: Path) -> list[Path]:
    """Writers keep their markers, checksums and unfinished parts under names that start with _ or a dot."""
    if (folder / "_delta_log").exists():
        raise CalibwatchError("it is a Delta table, whose folder also holds deleted rows; export it")
    files = [
        each
        for each in sorted(folder.rglob("*"))
        if each.is_file() and each.stat().st_size
        if not any(name.startswith(("_", ".")) for name in each.relative_to(folder).parts)
    ]
    if not files:
        raise CalibwatchError("the folder holds no data")
    return files


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == _PARQUET


def _blocks(path: Path, options: ReadOptions, reject: Reject) -> Iterator[Block]:
    """The format is told by the content, since standard input has no name."""
    with ExitStack() as stack:
        piped = str(path) == "-"
        raw = stack.enter_context(open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped))
        size = path.stat().st_size if not piped and path.is_file() else 0
        show = stack.enter_context(
            progress_bar(f"Reading {name_of(path)}", wanted=size > _PROGRESS_FROM_BYTES)
        )
        stream = stack.enter_context(gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        magic = stream.peek(4)[:4]
        if magic == _PARQUET:
            for block, share in parquet_blocks(path if size and stream is raw else stream.read(), options):
                yield block
                show(share)
            return
        text: TextIO
        if magic in workbooks.MAGIC:
            text = workbooks.sheet_text(stream.read(), options)
        else:
            text = stack.enter_context(io.TextIOWrapper(stream, options.encoding))
        for block in _text_blocks(text, options, reject):
            yield block
            show(raw.tell() / size if size else 0)


def _text_blocks(text: TextIO, options: ReadOptions, reject: Reject) -> Iterator[Block]:
    head = [text.readline().removeprefix("\ufeff"), *islice(text, HEAD_LINES)]
    lines = [line.strip() for line in head if line.strip()]
    if not lines:
        raise CalibwatchError("it is empty")
    if re.match(r"\[\s*(\{|\]?$)|\{$", lines[0]):
        return array_blocks("".join(head) + text.read(), options, reject)
    if lines[0].startswith(("```", "//", "#")) and re.match(r"\[\s*(\{|$)", "".join(lines[1:2])):
        raise CalibwatchError(f"JSON has no comments or fences; remove the line {lines[0][:40]!r}")
    is_json = lines[0].startswith("{") or any(line[0] + line[-1] == "{}" for line in lines[:3])
    return (json_blocks if is_json else table_blocks)(head, text, options, reject)
