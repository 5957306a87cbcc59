"""From a path to chunks of events."""

import csv
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl

from calibwatch.errors import CalibwatchError
from calibwatch.files.blocks import Block, Reject
from calibwatch.files.meaning import Interpreter
from calibwatch.files.options import ReadOptions
from calibwatch.files.problems import Problems, name_of
from calibwatch.files.progress import progress_bar
from calibwatch.files.records import json_blocks, parquet_blocks
from calibwatch.files.tables import HEAD_LINES, table_blocks

_PROGRESS_FROM_BYTES = 4_000_000


def read_events(path: Path, options: ReadOptions, problems: Problems) -> Iterator[pl.DataFrame]:
    """The sound rows of a file ("-" is standard input), in non-empty chunks; the others go to ``problems``.

    A chunk has ``line`` and those fields of an event that the file has, typed: ``outcome`` as a class index,
    ``timestamp`` in epoch seconds, ``segments.NAME`` as text. It has at most one of ``score``, ``logit``,
    ``scores`` and ``logits``, null on a row that is only an outcome. Chunks come in file order, except that
    a stretch of the file that mixes those four, or numbers of classes, gives one chunk for each.
    """
    interpreter = Interpreter(options)
    try:
        for block in _blocks(path, options, partial(problems.add, path)):
            chunks, bad_rows = interpreter.events(block)
            problems.add_rows(path, bad_rows)
            yield from chunks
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
        if stream.peek(4)[:4] == b"PAR1":
            for block, share in parquet_blocks(path if size and stream is raw else stream.read(), options):
                yield block
                show(share)
            return
        text = stack.enter_context(io.TextIOWrapper(stream, options.encoding))
        head = [text.readline().removeprefix("\ufeff"), *islice(text, HEAD_LINES)]
        for block in (json_blocks if _is_json_lines(head) else table_blocks)(head, text, options, reject):
            yield block
            show(raw.tell() / size if size else 0)


def _is_json_lines(head: list[str]) -> bool:
    lines = [line.strip() for line in head if line.strip()]
    if not lines:
        raise CalibwatchError("it is empty")
    if re.match(r"\[\s*(\{|$)|\{$", lines[0]):
        raise CalibwatchError("it is one JSON document; write one object on each line (JSON Lines)")
    return lines[0].startswith("{") or any(line[0] + line[-1] == "{}" for line in lines[:3])
