"""``calibwatch audit``: the audit log, to read or to hand over."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from calibwatch.cli import tables
from calibwatch.cli.remote import DEFAULT_URL, Remote, Token, Url
from calibwatch.errors import CalibwatchError

Entry = dict[str, Any]
_COLUMNS = ("id", "at", "kind", "action", "model", "model_version", "actor", "reason", "version", "proposal")
_DAY: dict[str, Any] = {"formats": ["%Y-%m-%d"], "metavar": "DAY"}


class Form(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def audit(
    model: Annotated[str | None, typer.Argument(help="Only this model, which may have been deleted.")] = None,
    start: Annotated[datetime | None, typer.Option("--from", help="The first UTC day.", **_DAY)] = None,
    end: Annotated[datetime | None, typer.Option("--to", help="The UTC day after the last.", **_DAY)] = None,
    form: Annotated[
        Form | None, typer.Option("--as", help="By default a table, or what --out's ending says.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write it to this .jsonl or .csv file.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """List every version, proposal, incident, command and change of settings, oldest first."""
    form = form or (Form.table if out is None else Form.csv if out.suffix.lower() == ".csv" else Form.jsonl)
    if out and form == Form.table:
        raise CalibwatchError("a file is written --as jsonl or --as csv")
    first, stop = start.isoformat() if start else "", end.isoformat() if end else "~"
    with Remote(url, token) as remote:
        entries = (entry for entry in _entries(remote, model) if first <= entry["at"] < stop)
        if form == Form.table:
            tables.audit(list(entries))
        elif out is None:
            _write(entries, form, sys.stdout)
        else:
            print(f"Wrote {_save(entries, form, out):,} entries to {out}.", file=sys.stderr)


def _entries(remote: Remote, model: str | None) -> Iterator[Entry]:
    query = {"limit": 10_000} | ({} if model is None else {"model": model})
    after: str | None = ""
    while after is not None:
        page = remote.request("GET", "/v1/audit", params=query | {"after": after})
        yield from page["entries"]
        after = page["next"]


def _save(entries: Iterable[Entry], form: Form, path: Path) -> int:
    """The file gets its name only when it is whole."""
    draft = path.with_name(f"{path.name}.partial")
    try:
        with draft.open("w", encoding="utf-8-sig" if form == Form.csv else "utf-8", newline="") as file:
            count = _write(entries, form, file)
        draft.replace(path)
    except OSError as error:
        raise CalibwatchError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
    return count


def _write(entries: Iterable[Entry], form: Form, file: TextIO) -> int:
    writer, count = csv.writer(file), 0
    if form == Form.csv:
        writer.writerow([*_COLUMNS, "details"])
    for entry in entries:
        count += 1
        if form == Form.csv:
            writer.writerow([*(_cell(entry[name]) for name in _COLUMNS), json.dumps(entry["details"])])
        else:
            print(json.dumps(entry), file=file)
    return count


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
