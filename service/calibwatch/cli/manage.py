"""Commands that read a running service."""

import json
from collections.abc import Callable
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
            show(remote.request("GET", "/v1/models"), as_json, tables.models)
    else:
        show(call(url, token, model, model_version, "GET", ""), as_json, tables.status)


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
    show(call(url, token, model, model_version, "GET", "/report", query=query), as_json, tables.report)


def _model_command(path: str, table: Callable[[Any], None], summary: str) -> Callable[..., None]:
    """A command that needs nothing but the model."""

    def command(
        model: ModelArgument = None,
        model_version: ModelVersion = None,
        as_json: AsJson = False,
        url: Url = DEFAULT_URL,
        token: Token = None,
    ) -> None:
        show(call(url, token, model, model_version, "GET", path), as_json, table)

    command.__doc__ = summary
    return command


versions = _model_command("/calibrators", tables.versions, "List a model's calibrators.")
incidents = _model_command("/incidents", tables.incidents, "List when and how a model drifted.")
decisions = _model_command("/decisions", tables.decisions, "List why maps were promoted or refused.")


def prediction(
    asked: Annotated[str, typer.Argument(metavar="ID", help="The prediction's id.")],
    model: ModelArgument = None,
    model_version: ModelVersion = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Show which version served a prediction, and what it served."""
    answer = call(url, token, model, model_version, "GET", "/prediction", query={"id": asked})
    show(answer, as_json, tables.predictions)


def listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:NAMES_LISTED])) + (", ..." if len(names) > NAMES_LISTED else "")


def dead_letters(
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 20,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Show the latest rejected events, each with its reason."""
    with Remote(url, token) as remote:
        show(remote.request("GET", "/v1/dead-letters", params={"limit": limit}), as_json, tables.dead_letters)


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
        raise CalibwatchError(f"name one of the service's {len(names)} models: {listed(names)}")
    return names[0]


def show(answer: Any, as_json: bool, table: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(answer, indent=2))
    else:
        table(answer)
