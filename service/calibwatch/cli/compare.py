"""``calibwatch compare``: which of two model versions is better."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibwatch.cli import tables
from calibwatch.cli.file_options import reads_files
from calibwatch.cli.manage import AsJson, call
from calibwatch.cli.remote import DEFAULT_URL, Token, Url

if TYPE_CHECKING:
    from calibwatch.files import ReadOptions


@reads_files
def compare(
    name: Annotated[str, typer.Argument(metavar="MODEL")],
    old: Annotated[str, typer.Argument(help="A model version; '' is the unversioned one.")],
    new: str,
    options: "ReadOptions",
    files: Annotated[
        list[Path], typer.Option("--file", default_factory=list, help="Read this, not the service; repeat.")
    ],
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Say which of two model versions is better on the ids that both scored, or that it cannot tell yet."""
    if files:
        from calibwatch.files import Problems
        from calibwatch.files.audit.comparison import compare_files

        with Problems() as problems:
            answer = compare_files(files, options, problems, name, (old, new))
    else:
        answer = call(url, token, name, None, "GET", "/compare", query={"a": old, "b": new})
    if as_json:
        print(json.dumps(answer, indent=2))
    else:
        tables.comparison(answer)
