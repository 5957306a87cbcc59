"""The command line. Commands import what is slow only when they run, so that ``--help`` is quick."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from calibwatch.cli import (
    audit,
    backup,
    compare,
    demo,
    export,
    fit,
    manage,
    replay,
    report,
    send,
    serve,
    steer,
)
from calibwatch.errors import CalibwatchError

app = typer.Typer(
    name="calibwatch",
    help="Keeps the probabilities of production models honest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PANELS = {
    "Run the service": {"serve": serve, "demo": demo, "backup": backup, "restore": backup},
    "Work with files": {"report": report, "fit": fit, "replay": replay, "send": send},
    "Look at a running service": dict.fromkeys(
        ("status", "measures", "versions", "incidents", "decisions", "prediction", "dead_letters"), manage
    )
    | {"audit": audit, "compare": compare, "export": export},
    "Steer a running service": dict.fromkeys(
        ("refit", "register", "rollback", "pin", "unpin", "approve", "reject", "settings", "delete", "purge"),
        steer,
    ),
}
for _panel, _commands in _PANELS.items():
    for _name, _module in _commands.items():
        app.command(_name.replace("_", "-"), rich_help_panel=_panel)(getattr(_module, _name))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(version("calibwatch"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="calibwatch")
    except CalibwatchError as error:
        sys.exit(f"calibwatch: {error}")
