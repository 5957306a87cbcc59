"""Commands that steer a running service. The audit log has each, with its reason."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from calibwatch.cli import tables
from calibwatch.cli.manage import AsJson, ModelArgument, ModelVersion, call, listed, show
from calibwatch.cli.remote import DEFAULT_URL, Remote, Token, Url
from calibwatch.errors import CalibwatchError

Reason = Annotated[str, typer.Option(help="Why, for the audit log.", show_default=False)]


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _plain_command(path: str, summary: str) -> Callable[..., None]:
    def command(
        model: ModelArgument = None,
        reason: Reason = "",
        model_version: ModelVersion = None,
        as_json: AsJson = False,
        url: Url = DEFAULT_URL,
        token: Token = None,
    ) -> None:
        show(
            call(url, token, model, model_version, "POST", path, {"reason": reason}), as_json, tables.current
        )

    command.__doc__ = summary
    return command


def _version_command(path: str, default: str, summary: str) -> Callable[..., None]:
    def command(
        model: ModelArgument = None,
        to: Annotated[int | None, typer.Option(min=0, help=f"The version; by default {default}.")] = None,
        reason: Reason = "",
        model_version: ModelVersion = None,
        as_json: AsJson = False,
        url: Url = DEFAULT_URL,
        token: Token = None,
    ) -> None:
        body = _given(version=to, reason=reason)
        show(call(url, token, model, model_version, "POST", path, body), as_json, tables.current)

    command.__doc__ = summary
    return command


def _proposal_command(path: str, summary: str) -> Callable[..., None]:
    def command(
        model: ModelArgument = None,
        proposal: Annotated[
            str | None, typer.Option(metavar="ID", help="The one that you reviewed, as `status` shows it.")
        ] = None,
        reason: Reason = "",
        model_version: ModelVersion = None,
        as_json: AsJson = False,
        url: Url = DEFAULT_URL,
        token: Token = None,
    ) -> None:
        body = _given(proposal=proposal, reason=reason)
        show(call(url, token, model, model_version, "POST", path, body), as_json, tables.current)

    command.__doc__ = summary
    return command


refit = _plain_command("/refit", "Refit now; the new map must still prove better.")
unpin = _plain_command("/unpin", "Let refits replace the calibrator again.")
rollback = _version_command(
    "/rollback", "the one before", "Serve an earlier calibrator again, as a new version."
)
pin = _version_command("/pin", "the current one", "Keep one calibrator whatever refits find. Alarms go on.")
approve = _proposal_command("/approve", "Promote the map that awaits approval.")
reject = _proposal_command("/reject", "Turn down the map that awaits approval.")


def settings(
    model: ModelArgument = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Lists are written as JSON.")
    ] = None,
    resets: Annotated[
        list[str] | None, typer.Option("--reset", metavar="NAME", help="Go back to what is configured.")
    ] = None,
    reason: Reason = "",
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Show a model's settings in force, or change them with no restart."""
    asked = dict.fromkeys(resets or ()) | dict(map(_setting, changes or ()))
    method, body = ("PATCH", asked | {"reason": reason}) if asked else ("GET", None)
    show(call(url, token, model, None, method, "/settings", body), as_json, tables.settings)


def _setting(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise CalibwatchError(f"--set takes NAME=VALUE, such as tolerance=0.1, and got {text!r}")
    try:
        return name, json.loads(value, parse_constant=str) if value.startswith("[") else value
    except ValueError:
        raise CalibwatchError(f"""a list is written as JSON: --set '{name}=["a","b"]'""") from None


def register(
    file: Annotated[Path, typer.Argument(help="A calibrator written by `calibwatch fit`.")],
    model: ModelArgument = None,
    reason: Reason = "",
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
    show(call(url, token, model, model_version, "PUT", "/calibrator", body), as_json, tables.current)


def _confirm_deleting(what: str, consequence: str = "") -> None:
    if not sys.stdin.isatty():
        raise CalibwatchError(f"deleting {what} cannot be undone; confirm it with --yes")
    typer.confirm(f"Delete {what}?{consequence}", abort=True, err=True)


def delete(
    model: Annotated[str, typer.Argument(help="Always needed here.")],
    model_version: Annotated[str | None, typer.Option(help="Delete only this training of the model.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    reason: Reason = "",
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Forget a model: its windows, waiting predictions, incidents and calibrators. The audit log stays."""
    what = (
        f"every version of {model!r}" if model_version is None else f"version {model_version!r} of {model!r}"
    )
    if not yes:
        _confirm_deleting(what, " Its clients will go back to raw scores.")
    answer = call(url, token, model, model_version, "DELETE", "", {"reason": reason})
    show(answer, as_json, lambda _: print(f"Deleted {what}."))


def purge(
    match: Annotated[str, typer.Argument(help="A shell pattern for their names, such as 'tx-*'.")],
    max_events: Annotated[int | None, typer.Option(min=0, help="Spare those that accepted more.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    reason: Reason = "",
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
            _confirm_deleting(f"{len(names):,} models ({listed(names)})")
        answer = remote.request("DELETE", "/v1/models", params=query, json={"reason": reason})
    print(f"Deleted {len(answer['deleted']):,} models.")
    if not answer["complete"]:
        raise CalibwatchError("some workers did not answer, so others may be left; run it again")
