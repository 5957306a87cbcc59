"""``calibwatch send``: files into a running service."""

from typing import TYPE_CHECKING, Annotated

import typer

from calibwatch.cli.file_options import Files, reads_files
from calibwatch.cli.remote import DEFAULT_URL, Remote, Token, Url

if TYPE_CHECKING:
    from calibwatch.files import ReadOptions


@reads_files
def send(
    files: Files,
    options: "ReadOptions",
    history: Annotated[
        bool, typer.Option("--history", help="Load a model's past on its own clock, as replay would.")
    ] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Send events from files to a running service, oldest first."""
    from calibwatch.cli.sending import Sender
    from calibwatch.files import Problems
    from calibwatch.files.ordering import read_table

    with Remote(url, token) as remote, Problems() as problems:
        remote.request("GET", "/healthz")
        sender, table = Sender(remote, files, problems), read_table(files, options, problems)
        summary = sender.send_history(table) if history else sender.send(table)
    typer.echo(summary)
