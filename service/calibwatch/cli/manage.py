"""Commands that read and steer a running service."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from calibwatch.cli import tables
from calibwatch.cli.remote import DEFAULT_URL, Remote, Token, Url
from calibwatch.connection import model_path
from calibwatch.errors import CalibwatchError

NAMES_LISTED = 20

ModelArgument = Annotated[
    str | None, typer.Argument(help="May be left out when the service has only one model.")
]
ModelVersion = Annotated[str | None, typer.Option(help="Which training of the model, if it has several.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the service's answer as JSON.")]


def status(
    model: Annotated[str | None, typer.Argument(help="Show this model in full.")] = None,
    model_version: ModelVersion = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Show whether each model's calibrator is still right, and why."""
    if model is None and model_version is None:
        with Remote(url, token) as remote:
            _show(remote.request("GET", "/v1/models"), as_json, tables.models)
    else:
        _show(call(url, token, model, model_version, "GET", ""), as_json, tables.status)


def measures(
    model: ModelArgument = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="The first UTC day of predictions.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The UTC day after the last.")
    ] = None,
    window: Annotated[str | None, typer.Option(help="One of the model's windows, in place of dates.")] = None,
    view: Annotated[str, typer.Option(metavar="raw|served", help="The scores, or what was served.")] = "raw",
    segment: Annotated[str | None, typer.Option(metavar="DIMENSION:VALUE", help="Only this segment.")] = None,
    model_version: ModelVersion = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Report on the predictions of some days, or on a window."""
    query = {"from": start, "to": end, "window": window, "view": view, "segment": segment}
    _show(call(url, token, model, model_version, "GET", "/report", query=query), as_json, tables.report)


def _model_command(method: str, path: str, table: Callable[[Any], None], summary: str) -> Callable[..., None]:
    """A command that needs nothing but the model."""

    def command(
        model: ModelArgument = None,
        model_version: ModelVersion = None,
        as_json: AsJson = False,
        url: Url = DEFAULT_URL,
        token: Token = None,
    ) -> None:
        _show(call(url, token, model, model_version, method, path), as_json, table)

    command.__doc__ = summary
    return command


versions = _model_command("GET", "/calibrators", tables.versions, "List a model's calibrators.")
incidents = _model_command("GET", "/incidents", tables.incidents, "List when and how a model drifted.")
decisions = _model_command("GET", "/decisions", tables.decisions, "List why maps were promoted or refused.")
refit = _model_command("POST", "/refit", tables.current, "Refit now; the new map must still prove better.")
unpin = _model_command("POST", "/unpin", tables.current, "Let refits replace the calibrator again.")
approve = _model_command("POST", "/approve", tables.current, "Promote the map that awaits approval.")


def _version_command(path: str, default: str, summary: str) -> Callable[..., None]:
    """A command that may name a calibrator version."""

    def command(
        model: ModelArgument = None,
        to: Annotated[int | None, typer.Option(min=0, help=f"The version; by default {default}.")] = None,
        model_version: ModelVersion = None,
        as_json: AsJson = False,
        url: Url = DEFAULT_URL,
        token: Token = None,
    ) -> None:
        body = {} if to is None else {"version": to}
        _show(call(url, token, model, model_version, "POST", path, body), as_json, tables.current)

    command.__doc__ = summary
    return command


rollback = _version_command(
    "/rollback", "the one before", "Serve an earlier calibrator again, as a new version."
)
pin = _version_command("/pin", "the current one", "Keep one calibrator whatever refits find. Alarms go on.")


def register(
    file: Annotated[Path, typer.Argument(help="A calibrator written by `calibwatch fit`.")],
    model: ModelArgument = None,
    reason: Annotated[str | None, typer.Option(help="Kept with the version.")] = None,
    model_version: ModelVersion = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Serve a calibrator that was fitted elsewhere, as the next version."""
    import msgspec

    try:
        calibrator = msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=dict)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise CalibwatchError(f"cannot read a calibrator from {file}: {error}") from None
    body = calibrator | {"reason": reason or calibrator.get("reason") or f"registered from {file.name}"}
    _show(call(url, token, model, model_version, "PUT", "/calibrator", body), as_json, tables.current)


def delete(
    model: Annotated[str, typer.Argument(help="Always needed here.")],
    model_version: Annotated[str | None, typer.Option(help="Delete only this training of the model.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Forget a model: its windows, waiting predictions, incidents and calibrators."""
    what = (
        f"every version of {model!r}" if model_version is None else f"version {model_version!r} of {model!r}"
    )
    if not yes:
        if not sys.stdin.isatty():
            raise CalibwatchError(f"deleting {what} cannot be undone; confirm it with --yes")
        typer.confirm(f"Delete {what}? Its clients will go back to raw scores.", abort=True, err=True)
    answer = call(url, token, model, model_version, "DELETE", "")
    _show(answer, as_json, lambda _: print(f"Deleted {what}."))


def purge(
    match: Annotated[str, typer.Argument(help="A shell pattern for their names, such as 'tx-*'.")],
    max_events: Annotated[int | None, typer.Option(min=0, help="Spare those that accepted more.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Delete many models at once."""
    query: dict[str, object] = {"match": match}
    if max_events is not None:
        query["max_events"] = max_events
    with Remote(url, token) as remote:
        if not yes:
            names = remote.request("DELETE", "/v1/models", params=query | {"dry_run": True})["matched"]
            if not names:
                raise CalibwatchError(f"no model fits {match!r}")
            what = f"{len(names):,} models ({_listed(names)})"
            if not sys.stdin.isatty():
                raise CalibwatchError(f"deleting {what} cannot be undone; confirm it with --yes")
            typer.confirm(f"Delete {what}?", abort=True, err=True)
        answer = remote.request("DELETE", "/v1/models", params=query)
    print(f"Deleted {len(answer['deleted']):,} models.")
    if not answer["complete"]:
        raise CalibwatchError("some workers did not answer, so others may be left; run it again")


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:NAMES_LISTED])) + (", ..." if len(names) > NAMES_LISTED else "")


def dead_letters(
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 20,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Show the latest rejected events, each with its reason."""
    with Remote(url, token) as remote:
        _show(
            remote.request("GET", "/v1/dead-letters", params={"limit": limit}), as_json, tables.dead_letters
        )


def call(
    url: str,
    token: str | None,
    model: str | None,
    model_version: str | None,
    method: str,
    path: str,
    body: object = None,
    query: dict[str, str | None] | None = None,
) -> Any:
    if model == "":
        raise CalibwatchError("the model's name is empty")
    with Remote(url, token) as remote:
        asked = (query or {}) | {"model_version": model_version}
        given = {name: value for name, value in asked.items() if value is not None}
        return remote.request(
            method, model_path(model or _only_model(remote)) + path, params=given, json=body
        )


def _only_model(remote: Remote) -> str:
    answer = remote.request("GET", "/v1/models")
    if not answer["complete"]:
        raise CalibwatchError("name the model: some workers did not answer, so the service may have others")
    names: list[str] = sorted({each["model"] for each in answer["models"]})
    if not names:
        raise CalibwatchError("the service has no models yet")
    if len(names) > 1:
        raise CalibwatchError(f"name one of the service's {len(names)} models: {_listed(names)}")
    return names[0]


def _show(answer: Any, as_json: bool, table: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(answer, indent=2))
    else:
        table(answer)
